"""Run as a script: one SGD step on one device and on two. Fails unless they move the weights alike."""

import os
import subprocess
import sys

import numpy as np

BACKEND = os.environ["KERAS_BACKEND"]
if BACKEND == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
elif BACKEND == "tensorflow":
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import keras  # noqa: E402
from helpers import assert_close, create_narrow_model, draw_pixels  # noqa: E402

IMAGES, LABELS = draw_pixels(24, 23, 23, 1), np.arange(24) % 3


def step(initial=None, share=slice(None)):
    """The initial weights, and how one step changes them."""
    keras.utils.set_random_seed(0)
    # PyTorch's processes keep their batch statistics apart, as with any Keras batch normalisation.
    decoder = "dense" if BACKEND == "torch" else "deconv"
    model = create_narrow_model("cfc_capsnet", (23, 23, 1), 3, decoder=decoder, routings=2)
    initial = initial or model.get_weights()
    model.set_weights(initial)
    model.compile(keras.optimizers.SGD(1.0))
    model.fit(IMAGES[share], LABELS[share], shuffle=False, verbose=0)
    return initial, np.concatenate(
        [(w - i).ravel() for w, i in zip(model.get_weights(), initial, strict=True)]
    )


def step_on_two_devices(initial):
    if BACKEND == "tensorflow":
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            return step(initial)[1]
    if BACKEND == "jax":
        with keras.distribution.DataParallel().scope():
            return step(initial)[1]
    import torch.distributed

    rank = int(os.environ.get("RANK", 0))
    other = None if rank else subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "RANK": "1"})
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    with keras.distribution.DataParallel(auto_shard_dataset=False).scope():
        change = step(initial, slice(rank, None, 2))[1]
    torch.distributed.destroy_process_group()
    assert other is None or other.wait() == 0
    return change


if __name__ == "__main__":
    initial, on_one = step()
    # tests/test_distributed.py covers the cpu implementation.
    os.environ["CAPS_KERAS_IMPLEMENTATION"] = "gpu"
    assert_close(step_on_two_devices(initial), on_one)
    print("same step")
