"""Training and predicting with the `gpu` implementation, forced on any device."""

import dataclasses
import threading

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    assert_close,
    create_narrow_model,
    create_run_config,
    draw_pixels,
)

import caps_keras
from caps_keras import machine
from caps_keras.backend import runtime
from caps_keras.inference.scoring import compute_outputs
from caps_keras.ops import hardware
from caps_keras.tasks import SingleLabelTask
from caps_keras.training.config.recipe import STRONG, Recipe
from caps_keras.training.config.run_config import Split
from caps_keras.training.engine import inputs
from caps_keras.training.engine.batches import TrainingBatches
from caps_keras.training.engine.callbacks import ProgressCallback
from caps_keras.training.engine.devices import Devices
from caps_keras.training.engine.trainer import Trainer

IMAGES, LABELS = draw_pixels(22, 8, 8, 3), np.arange(22) % 3


def create_tiny_model():
    encoder = [caps_keras.layers.PixelScaling(), caps_keras.layers.PrimaryCapsules(3)]
    return caps_keras.CapsuleNetwork((8, 8, 3), [*encoder, caps_keras.layers.CapsuleLayer(3, 4, routings=1)])


# The backends that compile take one model of each kind.
@pytest.mark.parametrize(
    "name", caps_keras.list_models() if BACKEND == "torch" else ["cfc_capsnet", "dw_capsnet_mini"]
)
def test_a_training_step_matches_the_reference(name, force_implementation, tiny_backbone):
    shape = (64, 64, 3) if name.endswith("max") else (24, 24, 3)
    options = {"capsule_dim": 2, "routings": 2} | ({} if name == "cfc_capsnet" else {"decoder": None})
    model, results = create_narrow_model(name, shape, 3, **options), []
    initial = model.get_weights()
    for implementation in ("gpu", "reference"):
        force_implementation(implementation)
        model.set_weights(initial)
        model.compile(keras.optimizers.SGD(1.0))
        loss, _ = model.train_on_batch(draw_pixels(4, *shape), LABELS[:4])
        changes = [np.ravel(new - old) for new, old in zip(model.get_weights(), initial, strict=True)]
        results.append((np.float32([loss]), np.concatenate(changes)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
@pytest.mark.parametrize("name", caps_keras.list_models())
def test_the_steps_lower_for_cuda(name, force_implementation, tiny_backbone):
    import jax

    force_implementation("gpu")
    shape = (64, 64, 3) if name.endswith("max") else (24, 24, 3)
    model, images = create_narrow_model(name, shape, 3, routings=2), draw_pixels(32, *shape)
    model.compile(Recipe(1, 32, 0.01, muon=True).create_optimizer(1))
    model._symbolic_build(data_batch=(batch := (images, np.zeros(32, "int32"))))
    variables = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple([x.value for x in group] for group in variables)
    for step, arguments in [(model.train_step, (state, batch)), (model.predict_step, (state[:2], (images,)))]:
        exported = jax.export.export(jax.jit(step), platforms=["cuda"])(*arguments)
        assert exported.platforms == ("cuda",) and "stablehlo.dot_general" in exported.mlir_module()
    assert exported.out_avals[0].shape == (32, 3)


def test_keras_calls_behave_as_on_a_stock_model(force_implementation):
    force_implementation("gpu")
    model = create_tiny_model()
    model.compile("sgd")
    model.fit(IMAGES, LABELS, batch_size=2, steps_per_epoch=3, verbose=0)
    model.train_on_batch(IMAGES[:2], LABELS[:2])
    assert int(model.optimizer.iterations) == 4
    expected = model(IMAGES)
    assert_close(model.predict(IMAGES, batch_size=2, verbose=0), expected)
    assert_close(model.predict(IMAGES, batch_size=2, steps=3, verbose=0), expected[:6])
    assert_close(model.predict_on_batch(IMAGES[:2]), expected[:2])
    assert_close(compute_outputs(model, IMAGES.__getitem__, np.arange(22)).scores, expected)


def test_resident_images_train_as_streamed_ones_do(force_implementation, monkeypatch, tmp_path):
    force_implementation("gpu")
    recipe = Recipe(2, 4, 0.1, mirror=True, distortion=dataclasses.replace(STRONG, erase=0.4))
    split, reads = Split(np.arange(6, 22), np.arange(6)), []

    class RecordedRows:
        def __len__(self):
            return len(IMAGES)

        def __getitem__(self, indices):
            reads.append(len(indices))
            return IMAGES[indices]

    def train(name):
        keras.utils.set_random_seed(0)
        model = create_tiny_model()
        config = create_run_config("capsnet", IMAGES, LABELS, recipe, split, tmp_path / name)
        Trainer(model, recipe, 0, Devices()).train(config, RecordedRows(), lambda _: None, lambda _: None)
        return model.get_weights()[-1]

    resident = train("resident")
    assert reads == [1, 22]
    monkeypatch.setattr(inputs, "MAX_RESIDENT_BYTES", IMAGES.nbytes - 1)
    assert_close(train("streamed"), resident)
    assert reads.count(4) >= 8 and reads.count(22) == 1


@pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
def test_no_image_crosses_from_the_host_in_a_step(force_implementation):
    force_implementation("gpu")
    step_inputs = inputs.StepInputs(IMAGES, LABELS, Recipe(1, 4, 0.1, max_shift=1), Devices())
    batch = TrainingBatches(step_inputs, np.arange(22), SingleLabelTask(tuple("abc")), 0)[0]
    host_arrays = [x for x in keras.tree.flatten(batch) if isinstance(x, np.ndarray)]
    assert sum(x.nbytes for x in host_arrays) < IMAGES[0].nbytes
    assert batch[0]["rows"] is step_inputs.resident_rows


@pytest.mark.skipif(BACKEND == "tensorflow", reason="Keras has no asynchronous callbacks on TensorFlow")
def test_progress_is_reported_in_order_without_blocking_the_steps():
    model, reports = create_tiny_model(), []
    model.compile()
    callback = ProgressCallback(lambda count: reports.append((count, threading.current_thread())))
    model.fit(IMAGES, LABELS, batch_size=2, callbacks=[callback], verbose=0)
    counts, threads = zip(*reports, strict=True)
    assert list(counts) == sorted(counts) and counts[-1] == 11
    assert threading.current_thread() not in threads


class TestDeviceMessage:
    @pytest.fixture(autouse=True)
    def _mock_nvidia_smi(self, monkeypatch):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CAPS_KERAS_IMPLEMENTATION", raising=False)
        monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["cpu:0"])
        monkeypatch.setattr(machine, "list_nvidia_gpus", lambda: ("NVIDIA L4",))
        monkeypatch.setattr(hardware.sys, "platform", "linux")

    def test_an_invisible_gpu_names_the_extra(self, monkeypatch):
        extra = {"tensorflow": "[cuda]", "jax": "[jax-cuda]", "torch": "[torch]"}[BACKEND]
        assert "NVIDIA L4" in (message := hardware.format_device_message()) and extra in message
        monkeypatch.setattr(hardware.sys, "platform", "win32")
        assert "WSL2" in hardware.format_device_message()

    def test_a_gpu_that_the_user_hid_gets_no_advice(self, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        assert hardware.format_device_message() == f"Device: cpu:0 with the cpu implementation, on {BACKEND}."

    def test_a_visible_gpu_is_named(self, monkeypatch):
        monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0", "gpu:1"])
        assert runtime.get_device_type() == "gpu"
        expected = f"Device: gpu:0 (NVIDIA L4) with the gpu implementation, on {BACKEND}."
        assert hardware.format_device_message() == expected
