"""`train(distribute=True)` on two virtual devices, and in two processes on loopback."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from helpers import BACKEND, run_python, write_photos

import caps_keras

OPTIONS = {
    "size": 12,
    "epochs": 2,
    "batch_size": 16,
    "verbose": False,
    "mixed_precision": False,  # which some CPUs select
    "model_options": {
        "filters": 2,
        "extra_convs": 0,
        "routings": 1,
        "decoder": None,
        "tuned": BACKEND == "jax",
    },
}
TRAIN = """
import sys, caps_keras
from caps_keras.training.engine.devices import get_all_devices
caps_keras.train(sys.argv[1], sys.argv[2], distribute=True, **eval(sys.argv[3]))
assert get_all_devices().count == 2
"""
TWO_DEVICES = {
    "jax": "import jax; jax.config.update('jax_num_cpu_devices', 2)",
    "tensorflow": """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
""",
}


def create_host_environments():
    """The environment of each of two processes."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
    return [
        {
            "TF_CONFIG": json.dumps(
                {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": n}}
            ),
            "KERAS_DISTRIBUTION_JOB_ADDRESSES": ",".join(addresses),
            "KERAS_DISTRIBUTION_NUM_PROCESSES": "2",
            "KERAS_DISTRIBUTION_PROCESS_ID": str(n),
        }
        for n in range(2)
    ]


@pytest.mark.skipif(BACKEND == "torch", reason="needs TensorFlow's or JAX's engine")
def test_two_devices_and_two_hosts_take_the_steps_of_one(tmp_path, fashion):
    photos = write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 1})
    single = caps_keras.train(photos, tmp_path / "single", **OPTIONS)

    def train(directory, setup="", **variables):
        run_python("-c", setup + TRAIN, photos, tmp_path / directory, OPTIONS, **variables)

    train("devices", TWO_DEVICES[BACKEND])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda variables: train("hosts", **variables), create_host_environments()))
    for directory in ("devices", "hosts"):
        history = json.loads((tmp_path / directory / "history.json").read_text())
        np.testing.assert_allclose([epoch["loss"] for epoch in history], single.history.loss, rtol=1e-4)
        weights = keras.saving.load_model(tmp_path / directory / "model.keras").get_weights()
        for actual, expected in zip(weights, single.model.get_weights(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.skipif(BACKEND != "torch", reason="about PyTorch")
def test_pytorch_names_the_backends_that_distribute(tmp_path):
    with pytest.raises(caps_keras.InputError, match="TensorFlow or the JAX"):
        caps_keras.train("sample", tmp_path, distribute=True)
