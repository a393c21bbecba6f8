"""The compiled LiteRT form, which the commands run by default."""

import shutil

import keras
import pandas as pd
import pytest
from helpers import BACKEND, create_narrow_model, draw_pixels, run_python, write_photos

import caps_keras
from caps_keras import machine
from caps_keras.inference import compiled, runtimes
from caps_keras.inference.conversion import compiler
from caps_keras.inference.model_files import SHIPPED_MODELS, list_examples
from caps_keras.inference.predictor import Predictor
from caps_keras.workflows import catalogue

pytestmark = pytest.mark.usefixtures("default_runtime")
COMMANDS_WITHOUT_BACKEND = """
import sys
from caps_keras.cli.main import app
from caps_keras.app import project, server
for command in ["--help", "models", "inspect photos", "predict sample photos", "evaluate sample photos"]:
    app(command.split(), standalone_mode=False)
server.create_app("sign_digits", project.Project(__import__("pathlib").Path("project")))
print({"keras", "tensorflow", "jax", "torch"} & sys.modules.keys())
"""


@pytest.mark.one_backend
@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_models_come_compiled_and_agree_with_keras(name, fashion, hand_networks):
    """If it fails, run scripts/update_shipped_files.py."""
    images = (
        [*list_examples(name), *list_examples("asl_alphabet")] if name != "sample" else fashion.images[:300]
    )
    actual, expected = (caps_keras.predict(x, images) for x in (name, caps_keras.open_model(name)))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-4)
    assert Predictor(name, needs_views=True).is_compiled and not list(
        compiled.get_cache_file("", False).parent.glob("*")
    )


@pytest.mark.one_backend
def test_the_shipped_table_of_sizes_is_current(monkeypatch):
    """If it fails, run scripts/update_shipped_files.py. The large backbones are slow to build."""
    monkeypatch.setattr("baselines.list_baselines", lambda: ["mobilenet_v2_mlp"])
    expected, actual = catalogue.count_model_sizes(10, None), caps_keras.describe_models()
    assert actual[actual.model.isin(expected.model)].to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.one_backend
def test_commands_import_no_backend(fashion, tmp_path):
    write_photos(tmp_path / "photos", fashion, {"Trouser": 1, "Bag": 8})
    output = run_python("-c", COMMANDS_WITHOUT_BACKEND).stdout
    assert "lite_capsnet" in output and "Accuracy" in output and output.endswith("set()\n")


@pytest.mark.one_backend
def test_a_form_follows_the_files_content_and_survives_damage(tmp_path, monkeypatch):
    images, calls = draw_pixels(3, 28, 28), []
    compile_model = compiler.compile_model
    monkeypatch.setattr(compiler, "compile_model", lambda *x: calls.append(1) or compile_model(*x))
    for _ in range(2):
        (model := create_narrow_model("cfc_capsnet", routings=1, decoder=None)).save("model.keras")
        expected = caps_keras.predict(model, images)
        pd.testing.assert_frame_equal(caps_keras.predict("model.keras", images), expected, rtol=0, atol=1e-6)
    assert Predictor(shutil.copy("model.keras", "copy.keras")).is_compiled and len(calls) == 2
    file = compiled.get_cache_file(compiled.compute_digest(tmp_path / "model.keras"), False)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert Predictor("model.keras").is_compiled and len(calls) == 3


def test_keras_runs_where_no_form_can_be_made(monkeypatch):
    monkeypatch.setattr(compiler, "TOLERANCE", -1)
    layers = [caps_keras.layers.PrimaryCapsules(4), caps_keras.layers.CapsuleLayer(2, 4, routings=1)]
    caps_keras.CapsuleNetwork((2, 2, 4), layers).save("model.keras")
    assert isinstance(Predictor("model.keras").model, keras.Model)
    monkeypatch.delattr(compiler, "compile_model")  # a failure is not tried again
    assert len(caps_keras.predict("model.keras", draw_pixels(3, 2, 2, 4))) == 3
    assert len(list(compiled.get_cache_file("", False).parent.glob("*"))) == (BACKEND == "tensorflow")


@pytest.mark.one_backend
def test_a_gpu_takes_only_large_jobs(monkeypatch):
    model = Predictor("sample").model
    monkeypatch.setattr(machine, "has_visible_gpu", lambda: True)
    assert [runtimes.is_faster_in_keras(model, count) for count in (1, 10**8)] == [False, True]
    monkeypatch.setattr(machine, "has_visible_gpu", lambda: False)
    assert not runtimes.is_faster_in_keras(model, 10**8)
