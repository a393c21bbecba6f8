import json

import keras
import numpy as np
import pytest
from helpers import BACKEND, ROOT, assert_close, create_narrow_model, run_python

from caps_keras import ConvolutionMuon, HardTraining

STORED = ROOT / "tests" / "stored"
NEXT_BACKEND = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[BACKEND]
LOAD = """
import json, sys
import caps_keras, keras
model = keras.saving.load_model(sys.argv[1])
images = caps_keras.datasets.load("sample").images[:14]
print(json.dumps({
    "scores": model.predict(images, verbose=0).tolist(),
    "decoded": model.reconstruct(images[:1]).tolist(),
    "margins": model.margins,
    "steps": int(model.optimizer.iterations.numpy()),
    "default_loss": model.uses_margin_loss,
    "jit": model.jit_compile,
    "routings": model.get_layer("class_capsules").routings,
    "dropout": model.get_layer("dropout").rate,
}))
"""


def test_a_fresh_process_on_another_backend_loads_everything(tmp_path, fashion):
    images, path = fashion.images[:14], tmp_path / "model.keras"
    model = create_narrow_model("cfc_capsnet", routings=2, dropout=0.25)
    model.compile(ConvolutionMuon())
    callbacks = [HardTraining(1), keras.callbacks.ModelCheckpoint(path)]
    model.fit(images, fashion.labels[:14], epochs=2, callbacks=callbacks, verbose=0)
    loaded = json.loads(run_python("-c", LOAD, path, KERAS_BACKEND=NEXT_BACKEND).stdout.splitlines()[-1])
    assert_close(np.float32(loaded.pop("scores")), model.predict(images, verbose=0))
    assert_close(np.float32(loaded.pop("decoded")), model.reconstruct(images[:1]))
    assert loaded == {
        "margins": [0.95, 0.05, 0.5],
        "steps": 2,
        "default_loss": True,
        "jit": NEXT_BACKEND == "jax",
        "routings": 2,
        "dropout": 0.25,
    }


def test_settings_and_frozen_layers_are_saved(tmp_path):
    model = create_narrow_model("dw_capsnet_mini", reconstruction_weight=0.01, softmax_over="inputs")
    model.get_layer("conv").trainable = False
    model.compile("sgd", "mse", metrics=["mae"])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.name, loaded.reconstruction_weight) == ("dw_capsnet_mini", 0.01)
    assert [json.dumps(layer.get_config()) for layer in loaded.layers[1:]] == [
        json.dumps(layer.get_config()) for layer in model.layers[1:]
    ]
    assert loaded.get_compile_config() == model.get_compile_config()
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


@pytest.mark.parametrize("name", ["cfc-0.1.0", "dw-0.1.0"])
def test_files_from_released_versions_still_open(name, fashion):
    model, expected = keras.saving.load_model(STORED / f"{name}.keras"), np.load(STORED / f"{name}.npz")
    assert_close(model.encode(fashion.images[:2]), expected["capsules"])
    assert_close(model.decode(expected["capsules"]), expected["drawn"])
    assert (model.margins, model.resize) == ((0.95, 0.05, 0.5), "stretch")
