"""Exported files, in the runtimes themselves."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import BACKEND, assert_close, create_narrow_model, draw_pixels, run_python, to_numpy
from PIL import Image

import caps_keras
from caps_keras import InputError, layers
from caps_keras.datasets.decoding.images import resize
from caps_keras.inference.conversion.graph import preprocess_images
from caps_keras.inference.model_files import list_examples
from caps_keras.layers.routing import Routing

NAMES = ("bottines été", "two\nlines", "=1")


def run_litert(file, images):
    from ai_edge_litert.interpreter import Interpreter

    # Without TensorFlow's own operators, which this runtime does not have.
    run = Interpreter(str(file)).get_signature_runner()
    return np.concatenate([next(iter(run(images=image[None]).values())) for image in images])


def read_litert_outputs(file, image):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
    interpreter.invoke()
    return {x["name"]: interpreter.get_tensor(x["index"])[0] for x in interpreter.get_output_details()}


def open_onnx_session(file):
    import onnxruntime

    return onnxruntime.InferenceSession(file)


@pytest.mark.one_backend
@pytest.mark.parametrize("name", ["capsnet", "dw_capsnet_mini", "backbone_capsnet", "mobilenet_v2_mlp"])
def test_float32_files_give_keras_scores(name, tiny_backbone, tmp_path):
    if name == "mobilenet_v2_mlp":
        model = caps_keras.create_model(name, (28, 40, 1), 3, weights=tiny_backbone)
    else:
        model = create_narrow_model(name, (28, 40, 1), 3, dropout=0.5)
    model.class_names, images = NAMES, draw_pixels(3, 28, 40, 1)
    expected = keras.ops.convert_to_numpy(model(images))
    assert np.ptp(expected) > 5e-4
    litert = caps_keras.export(model, tmp_path / "model.tflite")
    np.testing.assert_allclose(run_litert(litert, images), expected, atol=1e-5)
    quantised = caps_keras.export(model, tmp_path / "small.tflite", quantize=True)
    np.testing.assert_allclose(run_litert(quantised, images), expected, atol=0.02)
    session = open_onnx_session(caps_keras.export(model, tmp_path / "model.onnx", "onnx"))
    np.testing.assert_allclose(session.run(["scores"], {"images": images})[0], expected, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == list(NAMES)
    assert (tmp_path / "model.labels.txt").read_text(encoding="utf-8") == "bottines été\ntwo lines\n=1\n"
    if name == "capsnet":
        assert litert.stat().st_size < model.decoder.count_params()


@pytest.mark.one_backend
@pytest.mark.parametrize("routing", Routing.algorithms)
def test_each_routing_exports(routing, tmp_path):
    encoder = [
        layers.PixelScaling("standardize"),
        layers.PrimaryCapsules(3, keep_positions=True),
        layers.ConvCapsule2D(2, 4, 2, padding="same", routings=2, routing=routing),
        layers.CapsuleLayer(3, 4, routings=2, routing=routing, share_weights=True),
    ]
    model, images = caps_keras.CapsuleNetwork((3, 4, 3), encoder), draw_pixels(3, 3, 4, 3)
    expected = model(images)
    assert_close(run_litert(caps_keras.export(model, tmp_path / "model.tflite"), images), expected)
    session = open_onnx_session(caps_keras.export(model, tmp_path / "model.onnx", "onnx"))
    assert_close(session.run(["scores"], {"images": images})[0], expected)


@pytest.mark.one_backend
def test_the_shipped_model_keeps_its_accuracy_when_quantised_by_the_command(tmp_path):
    done = run_python("-m", "caps_keras", "export", "sample", "--quantize", cwd=tmp_path, KERAS_BACKEND="jax")
    (file,) = tmp_path.glob("*.int8.tflite")
    assert file.name in done.stdout and done.stderr == "" and file.stat().st_size < 1e6
    exact = caps_keras.evaluate("sample", "sample")
    quantised = np.mean(run_litert(file, exact.images[:]).argmax(-1) == exact.labels)
    assert exact.accuracy > 0.93 and abs(quantised - exact.accuracy) <= 0.01


@pytest.mark.one_backend
@pytest.mark.parametrize("name", ["sign_digits", "asl_alphabet"])
def test_exports_give_what_predict_gives(name, hand_networks):
    Image.new("RGB", (200, 200), "beige").save("wall.png")
    model, photos = caps_keras.open_model(name), [list_examples(name)[0], Path("wall.png")]
    expected, inputs = (
        caps_keras.predict(model, photos),
        np.stack(list(map(model.preprocessor.read_file, photos))),
    )
    rows = [
        read_litert_outputs(file, x) for file in [caps_keras.export(model, "model.tflite")] for x in inputs
    ]
    session = open_onnx_session(caps_keras.export(model, "model.onnx", "onnx"))
    assert list(rows[0]) == [x.name for x in session.get_outputs()] == ["scores", "probabilities", "is_known"]
    for _, probabilities, is_known in (
        zip(*(x.values() for x in rows), strict=True),
        session.run(None, {"images": inputs}),
    ):
        np.testing.assert_allclose(np.max(probabilities, 1), expected.score.fillna(0), atol=1e-4)
        assert np.ravel(is_known).tolist() == expected.is_known.tolist() == [True, False]
    assert zipfile.ZipFile("model.tflite").read("probabilities.txt").decode().split() == list(
        model.class_names
    )
    assert b"TFLITE_METADATA" in Path("model.tflite").read_bytes()


@pytest.mark.one_backend
def test_mediapipe_gets_all_outputs_in_the_signature():
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(caps_keras.export("asl_alphabet", format="mediapipe")))
    assert set(interpreter.get_signature_runner().get_output_details()) == {
        "scores",
        "probabilities",
        "is_known",
    }


@pytest.mark.one_backend
def test_invalid_arguments_are_named_and_write_nothing(tmp_path):
    for options, message in [
        ({"out": tmp_path / "model.keras"}, "ends in .tflite"),
        ({"out": tmp_path / "a.onnx", "format": "onnx", "quantize": True}, "Only LiteRT"),
        ({"model": tmp_path / "missing.keras"}, "no model file"),
    ]:
        with pytest.raises(InputError, match=message):
            caps_keras.export(**{"model": "sample", **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(BACKEND == "tensorflow", reason="about the other backends")
def test_other_backends_say_which_one_exports(tmp_path):
    with pytest.raises(InputError, match="KERAS_BACKEND=tensorflow"):
        caps_keras.export("sample", tmp_path / "model.tflite")


@pytest.mark.one_backend
def test_exports_apply_the_models_pixel_range_and_resize_rule(tmp_path):
    encoder = [layers.PixelScaling(), layers.PrimaryCapsules(3), layers.CapsuleLayer(3, 4, routings=1)]
    model = caps_keras.CapsuleNetwork((8, 8, 3), encoder, resize="pad", pixel_range=(0, 4095))
    values = draw_pixels(2, 9, 16, 3).astype("uint16") * 16
    expected = caps_keras.evaluate(model, (values, [0, 1])).scores
    litert = caps_keras.export(model, tmp_path / "model.tflite", input_size=(9, 16))
    assert_close(run_litert(litert, values.astype("float32")), expected, 0.01)
    session = open_onnx_session(caps_keras.export(model, tmp_path / "model.onnx", "onnx", input_size=(9, 16)))
    assert_close(session.run(["scores"], {"images": values.astype("float32")})[0], expected, 0.01)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["resize"], metadata["pixel_range"]) == ('"pad"', "[0, 4095]")


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
@pytest.mark.parametrize("rule", ["pad", "crop", "stretch"])
@pytest.mark.parametrize("size", [(36, 64), (47, 13), (5, 6), (20, 24)])
def test_resizing_in_the_graph_gives_the_readers_pixels(rule, size):
    images = draw_pixels(1, *size, 3)
    actual = to_numpy(preprocess_images(images, caps_keras.datasets.Preprocessor((10, 12), rule)))
    assert np.abs(actual[0] - resize(images[0], (10, 12), rule)).max() <= 2  # each axis is rounded
