import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from keras import ops
from PIL import Image

import caps_keras
from caps_keras.models import get_spec
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.storage.run_directory import RunDirectory

ROOT = Path(__file__).parents[2]
BACKEND = keras.backend.backend()
NARROW = {"filters": 8, "primary_filters": 16}


def draw_normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype("float32")


def draw_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype="uint8")


def to_numpy(x):
    return ops.convert_to_numpy(ops.cast(x, "float32"))


def assert_close(actual, expected, tolerance=1e-4):
    """The error relative to the largest expected value."""
    actual, expected = to_numpy(actual), expected if isinstance(expected, np.ndarray) else to_numpy(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def compile_function(function, hide_batch_of=None, xla=True):
    """`function` as `fit` would run it. TensorFlow can also be denied the first input's batch size."""
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        signature = hide_batch_of and [
            tf.TensorSpec((None, *x.shape[1:]) if n == 0 else x.shape) for n, x in enumerate(hide_batch_of)
        ]
        return tf.function(function, signature, jit_compile=xla, autograph=False)
    return function


def compute_output_and_gradients(function, inputs, upstream, hide_batch=False):
    def compute_results(*inputs):
        weighted = lambda *inputs: ops.sum(function(*inputs) * ops.convert_to_tensor(upstream))  # noqa: E731
        return function(*inputs), ops.grad(weighted, tuple(range(len(inputs))))(*inputs)

    def run(xla):
        return compile_function(compute_results, inputs if hide_batch else None, xla)(
            *map(ops.convert_to_tensor, inputs)
        )

    results = run(xla=True)
    if BACKEND == "tensorflow":  # which takes other paths without XLA
        keras.tree.map_structure(assert_close, run(xla=False), results)
    return results


def create_narrow_model(name="capsnet", shape=(28, 28, 1), classes=10, **options):
    """For `backbone_capsnet`, use the fixture `tiny_backbone` too."""
    narrow = {
        "backbone_capsnet": {"weights": None, "fine_tune": 1},
        "deepcaps": {"filters": 8, "capsule_types": 2},
        **{name: {"filters": 4} for name in ("lite_capsnet", "efficient_capsnet")},
    }
    return caps_keras.create_model(name, shape, classes, **{**narrow.get(name, NARROW), **options})


def count_sizes(name, *arguments, **options):
    return get_spec(name).count_sizes(*arguments, **options)


def create_run_config(name, images, labels, recipe, split, directory, **options):
    setup = ModelSetup(get_spec(name), caps_keras.datasets.stream((images, labels)), options)
    return RunConfig(setup, split, recipe, 0, RunDirectory(directory), name)


def run_python(*arguments, check=True, cwd=None, **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests" / "support")])}
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", **variables}  # as in the workflow tests
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment, cwd=cwd, capture_output=True, text=True, encoding="utf-8", timeout=400
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def write_photos(root, data, classes, count=20, size=(28, 28)):
    """A directory for each of `classes`, which maps a directory's name to a label of `data`."""
    for name, label in classes.items():
        (root / name).mkdir(parents=True)
        for n, image in enumerate(data.images[data.labels == label][:count]):
            Image.fromarray(image[..., 0]).resize(size, Image.Resampling.NEAREST).save(
                root / name / f"{n}.png"
            )
    return root
