"""Which device the backend computes on, in words."""

import functools
import os
import subprocess
import sys
from typing import Any

import cpuinfo
import keras

from caps_keras.backend import runtime
from caps_keras.ops.dispatch import select_implementation

NVIDIA_SMI_TIMEOUT = 10
INSTALL_ADVICE = {
    "tensorflow": 'Run `pip install ".[cuda]"` in the clone.',
    "jax": 'Run `pip install ".[jax-cuda]"` in the clone.',
    "torch": 'Run `pip install ".[torch]"` in the clone, in place of a CPU-only build of PyTorch.',
}
WINDOWS_ADVICE = "Use WSL2, or install a CUDA build of PyTorch from pytorch.org and set KERAS_BACKEND=torch."


@functools.cache
def get_cpu_info() -> dict[str, Any]:
    return dict(cpuinfo.get_cpu_info())


@functools.cache
def list_nvidia_gpus() -> tuple[str, ...]:
    """The model names that nvidia-smi shows, without repeats."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=NVIDIA_SMI_TIMEOUT
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(dict.fromkeys(names.strip().splitlines()))


def describe_devices(count: int | None = None) -> str:
    """The first `count` devices, or all: `gpu:0 (NVIDIA L4) with the gpu implementation`."""
    devices = ", ".join(keras.distribution.list_devices()[:count])
    names = ", ".join(list_nvidia_gpus()) if runtime.get_device_type() == "gpu" else ""
    return f"{devices}{f' ({names})' if names else ''} with the {select_implementation()} implementation"


def format_device_message(count: int = 1) -> str:
    """The devices in use, and what to install if the backend cannot see this machine's GPU."""
    backend = keras.backend.backend()
    message = f"Device: {describe_devices(count)}, on {backend}."
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if runtime.get_device_type() != "cpu" or hidden or not list_nvidia_gpus():
        return message
    advice = WINDOWS_ADVICE if sys.platform == "win32" else INSTALL_ADVICE[backend]
    names = ", ".join(list_nvidia_gpus())
    return f"{message}\nnvidia-smi shows {names}, which {backend} cannot see. {advice}"
