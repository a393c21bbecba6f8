import keras
import numpy as np
import pytest
from helpers import ROOT, assert_close, draw_normal, to_numpy
from keras import layers

import baselines
from caps_keras.layers.folding import fold_normalizations


@pytest.mark.one_backend
# Keras and timm pad the image for MobileNetV2 with slightly different greys.
@pytest.mark.parametrize(("name", "tolerance"), [("mobilenet_v2", 0.03), ("efficientnet_b0", 1e-3)])
def test_the_hub_s_weights_give_timm_s_features(name, tolerance):
    """The file has timm's pooled features of these two crops, from `scripts/record_timm_features.py`."""
    from sklearn.datasets import load_sample_image

    images = np.stack([load_sample_image(name)[100:324, 200:424] for name in ("china.jpg", "flower.jpg")])
    actual = baselines.create_extractor(name, (224, 224, 3), "imagenet").predict_on_batch(images)
    expected = np.load(ROOT / f"tests/baselines/timm_{name}.npy")
    assert (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() < tolerance


def test_the_default_backbone_builds_on_each_backend():
    network = baselines.backbones.load_backbone("efficientnet_b0", None, 32, pooling=None)
    assert network.output_shape == (None, 1, 1, 1280) and network.count_params() == 4_049_564


@pytest.mark.parametrize(
    "convolution",
    [
        lambda: layers.Conv2D(4, 3, activation="relu", use_bias=False),
        lambda: layers.Conv2D(4, 3, dilation_rate=2, use_bias=False),
        lambda: layers.DepthwiseConv2D(3, depth_multiplier=2, use_bias=False),
    ],
)
def test_only_a_plain_linear_convolution_is_folded(convolution):
    images = keras.Input((9, 9, 3))
    network = keras.Model(
        images, layers.BatchNormalization(gamma_initializer="random_normal")(convolution()(images))
    )
    batch = keras.ops.convert_to_tensor(draw_normal(2, 9, 9, 3))
    assert_close(fold_normalizations(network)(batch), to_numpy(network(batch, training=False)))


def test_folding_keeps_the_outputs_and_follows_the_weights():
    x = images = keras.Input((9, 9, 3))
    for convolution in (
        layers.Conv2D(8, 3, 2, "same", use_bias=False),
        layers.DepthwiseConv2D(3, 2, "same", use_bias=False),
        layers.Conv2D(4, 1, use_bias=False),
    ):
        x = layers.ReLU()(layers.BatchNormalization()(convolution(x)))
    network = keras.Model(images, keras.layers.BatchNormalization()(x))
    folded, batch = fold_normalizations(network), keras.ops.convert_to_tensor(draw_normal(2, 9, 9, 3))
    for weight in network.weights:
        values = draw_normal(*weight.shape, scale=0.5)
        weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    assert_close(folded(batch), to_numpy(network(batch, training=False)))
    assert sum(isinstance(x, keras.layers.BatchNormalization) for x in folded.operations) == 1
