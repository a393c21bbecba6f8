"""Which device the backend computes on, in words."""

import sys

import keras

from caps_keras import machine
from caps_keras.backend import runtime
from caps_keras.ops.dispatch import select_implementation

INSTALL_ADVICE = {
    "tensorflow": 'Run `pip install ".[cuda]"` in the clone.',
    "jax": 'Run `pip install ".[jax-cuda]"` in the clone.',
    "torch": 'Run `pip install ".[torch]"` in the clone, in place of a CPU-only build of PyTorch.',
}
WINDOWS_ADVICE = "Use WSL2, or install a CUDA build of PyTorch from pytorch.org and set KERAS_BACKEND=torch."


def describe_devices(count: int | None = None) -> str:
    """The first `count` devices, or all: `gpu:0 (NVIDIA L4) with the gpu implementation`."""
    devices = ", ".join(keras.distribution.list_devices()[:count])
    names = ", ".join(machine.list_nvidia_gpus()) if runtime.get_device_type() == "gpu" else ""
    return f"{devices}{f' ({names})' if names else ''} with the {select_implementation()} implementation"


def format_device_message(count: int = 1) -> str:
    """The devices in use, and what to install if the backend cannot see this machine's GPU."""
    backend = keras.backend.backend()
    message = f"Device: {describe_devices(count)}, on {backend}."
    if runtime.get_device_type() != "cpu" or not machine.has_visible_gpu():
        return message
    advice = WINDOWS_ADVICE if sys.platform == "win32" else INSTALL_ADVICE[backend]
    names = ", ".join(machine.list_nvidia_gpus())
    return f"{message}\nnvidia-smi shows {names}, which {backend} cannot see. {advice}"
