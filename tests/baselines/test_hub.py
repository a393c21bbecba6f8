import keras
import numpy as np
import pytest
from helpers import assert_close, draw_normal, to_numpy
from keras import layers

import baselines
from caps_keras.layers.folding import fold_normalizations


@pytest.mark.one_backend
def test_the_hub_s_weights_classify_as_in_timm():
    """With timm's own classifier on Keras's features, a sample photo gets the class that timm gives it."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from sklearn.datasets import load_sample_image

    top = load_file(
        hf_hub_download(baselines.hub.REPOSITORY, "model.safetensors", revision=baselines.hub.REVISION)
    )
    photo = load_sample_image("flower.jpg")[:, 100:527]
    features = baselines.create_extractor("mobilenet_v2", photo.shape, "imagenet").predict_on_batch(
        photo[None]
    )
    assert np.argmax(features @ top["classifier.weight"].T + top["classifier.bias"]) == 599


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
