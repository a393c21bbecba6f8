"""A model is its functional graph, so ordinary Keras code works on it."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, assert_close, create_narrow_model, draw_pixels

import caps_keras
from caps_keras import layers
from caps_keras.layers.routing import Routing
from caps_keras.models import registry
from caps_keras.models.spec import ModelSpec
from caps_keras.models.zoo import heads
from caps_keras.ops import squash

IMAGES, LABELS = draw_pixels(18, 22, 22, 3), np.arange(18) % 3
CASES = [("dw_capsnet", {"kernel_size": 3, "scaling": "unit", "routings": 1})]
if BACKEND == "torch":  # the others spend their time compiling
    CASES += [(name, {}) for name in ("capsnet", "lite_capsnet", "backbone_capsnet")]
    CASES += [("lite_capsnet", {"head": "softmax"})]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_the_graph_gives_the_models_scores_and_features(name, options, tiny_backbone):
    model = create_narrow_model(name, IMAGES.shape[1:], 3, **options)
    expected = model.predict_on_batch(IMAGES)
    assert np.ptp(expected, axis=0).min() > 0
    graph = keras.Model(model.input, [model.output, model.encoder[-1].output])
    for images in (IMAGES.astype("float32"), IMAGES / np.float32(255)):
        scores, features = graph.predict_on_batch(images)
        assert_close(scores, expected)
        assert_close(model.predict_on_batch(images), expected)
    assert_close(model.get_layer("scores")(features), expected)


def test_a_feature_extractor_fine_tunes_and_saves(tmp_path):
    model = create_narrow_model("capsnet", IMAGES.shape[1:], 3, kernel_size=3, decoder=None)
    pooled = keras.layers.GlobalAveragePooling2D()(model.get_layer("conv").output)
    extractor, before = keras.Model(model.input, pooled), model.get_layer("conv").get_weights()[0]
    extractor.compile("sgd", "mse")
    extractor.train_on_batch(IMAGES, np.zeros((18, 8)))
    assert not np.array_equal(model.get_layer("conv").get_weights()[0], before)
    extractor.save(tmp_path / "features.keras")
    assert_close(keras.saving.load_model(tmp_path / "features.keras")(IMAGES / 255), extractor(IMAGES))


def test_a_step_runs_the_encoder_once_and_a_custom_loop_gets_the_same_loss():
    calls = []

    class CountedCapsules(layers.PrimaryCapsules):
        def call(self, inputs):
            calls.append(inputs.shape[0])
            return super().call(inputs)

    encoder = [layers.PixelScaling(), CountedCapsules(3), layers.CapsuleLayer(3, 4, routings=1)]
    model = caps_keras.CapsuleNetwork((22, 22, 3), encoder, layers.DenseDecoder((22, 22, 3), (4,)))
    model.compile(keras.optimizers.SGD(0.0))
    expected = model.compute_loss(IMAGES, keras.ops.array(LABELS), model(IMAGES, training=True))
    model.train_on_batch(IMAGES[:5], LABELS[:5])
    calls.clear()
    model.reset_metrics()
    assert_close(np.float32(model.train_on_batch(IMAGES, LABELS)[0]), expected)
    assert len(calls) == 1


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
def test_a_new_routing_and_a_new_model_take_one_registration_each(monkeypatch, tmp_path):
    monkeypatch.setattr(Routing, "algorithms", dict(Routing.algorithms))
    monkeypatch.setattr(registry, "_SPECS", {})

    class MeanRouting(Routing, name="mean"):
        def route_votes(self, votes):
            return squash(votes.compute_sum() / 16), 1.0

    def build_model(config, primary_dim=3):
        return heads.attach_routing(config, [layers.PixelScaling(), layers.PrimaryCapsules(primary_dim)])

    registry.register_model(ModelSpec("tiny", build_model, {"routing": "mean", "decoder": None}, size=4))
    model = caps_keras.train((IMAGES, LABELS), tmp_path / "run", "tiny", verbose=False, epochs=1).model
    images, loaded = draw_pixels(2, 4, 4, 3), caps_keras.open_model(tmp_path / "run")
    kernel = model.get_layer("class_capsules").kernel.numpy()
    inputs = keras.ops.convert_to_numpy(squash(images.reshape(2, 16, 3) / np.float32(255)))
    assert_close(loaded.encode(images), squash(np.einsum("bid,ijde->bje", inputs, kernel) / 16))
    assert np.array_equal(loaded.couplings(images), np.ones((2, 16, 3)))
