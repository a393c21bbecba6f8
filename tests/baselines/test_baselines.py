import keras
import numpy as np
import pytest
from helpers import BACKEND, assert_close, count_sizes, draw_normal, draw_pixels, run_python
from keras import applications

import baselines
import caps_keras
from baselines import depthwise
from baselines.preprocessing import Preprocessing
from caps_keras.datasets.decoding.images import resize
from caps_keras.models import cost

MODULES = {
    "inception_v3": applications.inception_v3,
    "mobilenet_v1": applications.mobilenet,
    "mobilenet_v2": applications.mobilenet_v2,
    "densenet201": applications.densenet,
    "nasnet_mobile": applications.nasnet,
}


@pytest.mark.parametrize("name", MODULES)
def test_preprocessing_is_that_of_keras_applications(name):
    _, size, mean, std, _ = baselines.BACKBONES[name]
    images = draw_pixels(2, size, size, 3)
    expected = MODULES[name].preprocess_input(images.astype("float32"))
    for given in (images, images / 255):
        assert_close(Preprocessing(size, mean, std)(given), expected, 1e-5)


@pytest.mark.one_backend
@pytest.mark.parametrize("name", MODULES)
def test_the_input_size_is_that_of_keras_applications(name):
    build, size, *_ = baselines.BACKBONES[name]
    stock = cost.build_without_weights(lambda: build(weights=None))
    assert stock.input_shape == (None, size, size, 3)


@pytest.mark.parametrize("shape", [(9, 13, 1), (50, 31, 3)])
def test_other_sizes_are_stretched_as_files_are(shape):
    images, layer = draw_pixels(1, *shape), Preprocessing(20, (0, 0, 0), (1, 1, 1))
    assert_close(layer(images), np.broadcast_to(resize(images[0], (20, 20)) / 255, (1, 20, 20, 3)), 0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": "same", "use_bias": False},
        {"kernel_size": (5, 2), "strides": 2, "padding": "same", "activation": "tanh"},
        {"kernel_size": 3, "strides": 2},
    ],
)
def test_the_replaced_depthwise_layers_match_the_stock_ones(options, monkeypatch):
    layers = [keras.layers.DepthwiseConv2D(**options), keras.layers.SeparableConv2D(4, **options)]
    stock, x = keras.Sequential([keras.Input((14, 19, 3)), *layers]), draw_normal(2, 14, 19, 3)
    stock.set_weights([draw_normal(*weight.shape, scale=0.3) for weight in stock.weights])
    expected, replaced = stock(x), depthwise.replace_depthwise_layers(stock)
    for layer in layers:
        monkeypatch.setattr(type(layer), "call", lambda self, x: pytest.fail("The stock layer ran."))
    assert_close(replaced(x), expected)


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
@pytest.mark.parametrize("options", [{"depth_multiplier": 2}, {"dilation_rate": 2}])
def test_unsupported_depthwise_options_run_the_stock_layer(options):
    stock = keras.Sequential([keras.Input((9, 9, 3)), keras.layers.DepthwiseConv2D(3, **options)])
    assert_close(depthwise.replace_depthwise_layers(stock)(x := draw_normal(2, 9, 9, 3)), stock(x))


@pytest.mark.one_backend
def test_the_heads_have_the_papers_sizes():
    assert count_sizes("mobilenet_v1_mlp", (224, 224, 3), 29).head_weights == 802_333
    sizes = count_sizes("mobilenet_v1_lstm", (224, 224, 3), 29)
    assert (sizes.head_weights, sizes.weights - sizes.head_weights) == (26_237_981, 3_228_864)
    assert sizes.multiply_adds == pytest.approx(569e6 + 26e6, rel=0.01)


def test_the_lstms_recurrent_kernel_has_no_effect():
    head, x = baselines.Head("lstm", 4, 3), draw_normal(2, 4)
    before = head(x)
    (frozen,) = head.non_trainable_weights
    frozen.assign(np.ones(frozen.shape, "float32"))
    assert_close(head(x), before, 0)


def test_a_baseline_fits_and_saves_as_one_file(tmp_path, tiny_backbone, fashion):
    model = caps_keras.create_model("mobilenet_v2_mlp", (28, 28, 1), 10, weights=tiny_backbone)
    images, labels, backbone = fashion.images[:320], fashion.labels[:320], model.extractor.get_weights()
    model.compile("adam")
    assert model.fit(images, labels, epochs=4, verbose=0).history["accuracy"][-1] > 0.5
    assert all(map(np.array_equal, backbone, model.extractor.get_weights()))
    model.class_names = fashion.class_names
    model.save(tmp_path / "model.keras")
    (tiny_backbone / "mobilenet_v2.weights.h5").unlink()
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(images[:3]), model(images[:3]), 1e-6)
    assert tuple(loaded.class_names) == fashion.class_names


@pytest.mark.one_backend
def test_a_real_backbone_loads_from_a_file_and_on_another_backend(tmp_path):
    stock = applications.MobileNet((224, 224, 3), include_top=False, weights=None, pooling="avg")
    for layer in stock.layers:  # at Keras's initial scale the features would vanish
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.beta.assign(draw_normal(*layer.beta.shape))
    stock.save_weights(file := tmp_path / "own.weights.h5")
    model = baselines.create_baseline("mobilenet_v1_mlp", (224, 224, 3), 3, file)
    images = draw_pixels(1, 224, 224, 3)
    assert_close(
        model.extractor(images), stock(applications.mobilenet.preprocess_input(images.astype("float32")))
    )
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "expected.npz", images=images, scores=model(images))
    code = """
import baselines, keras, numpy as np
expected = np.load("expected.npz")
model = keras.saving.load_model("model.keras")
assert type(model.extractor.layers[-1].get_layer("conv_dw_1")) is baselines.depthwise.DepthwiseConv2D
scores = model.predict_on_batch(expected["images"])
np.testing.assert_allclose(scores, expected["scores"], atol=1e-4)
"""
    run_python("-c", code, cwd=tmp_path, KERAS_BACKEND="jax")


@pytest.mark.one_backend
def test_missing_weights_are_an_error(tmp_path, tiny_backbone, monkeypatch):
    (tmp_path / "broken.weights.h5").write_text("no")
    (tmp_path / "weights.pkl").touch()
    for weights, message in [
        (None, "random"),
        (tmp_path, "mobilenet_v2.weights.h5 does not exist"),
        (tmp_path / "broken.weights.h5", "broken.weights.h5"),
        (tmp_path / "weights.pkl", "must be an .h5 file"),
    ]:
        with pytest.raises(baselines.WeightsError, match=message):
            baselines.create_baseline("mobilenet_v2_mlp", (16, 16, 3), 2, weights)
    with pytest.raises(baselines.WeightsError, match="Could not load the weights of mobilenet_v1"):
        baselines.create_baseline(
            "mobilenet_v1_mlp", (16, 16, 3), 2, tiny_backbone / "mobilenet_v2.weights.h5"
        )

    def fail_download(*_, **__):
        raise Exception("URL fetch failure")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", fail_download)
    with pytest.raises(baselines.WeightsError, match=r"(?s)URL fetch failure.*`weights`"):
        baselines.create_baseline("mobilenet_v1_mlp", (16, 16, 3), 2)


def test_features_are_computed_once_for_each_chunk_and_weights(tmp_path, tiny_backbone, monkeypatch):
    extractor = baselines.create_extractor("mobilenet_v2", (16, 16, 3), tiny_backbone)
    images = draw_pixels(200, 16, 16, 3)
    computed, predict = [], extractor.predict_on_batch
    monkeypatch.setattr(extractor, "predict_on_batch", lambda x: computed.extend(x) or predict(x))

    def count_computed(images):
        computed.clear()
        features = baselines.extract_features(extractor, images, tmp_path / "features")
        assert_close(features[np.arange(len(images))], extractor(images))
        return len({image.tobytes() for image in computed})

    assert [count_computed(images[:135]), count_computed(images), count_computed(images)] == [135, 72, 0]
    extractor.set_weights([weight + 0.1 for weight in extractor.get_weights()])
    assert count_computed(images) == 200
