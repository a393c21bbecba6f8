"""This machine's processors, without loading a backend."""

import functools
import os
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

NVIDIA_SMI_TIMEOUT = 10


@functools.cache
def request_cpu_info() -> Future[dict[str, Any]]:
    """Starts the query, which waits for over a second, in the background."""
    import cpuinfo

    return ThreadPoolExecutor(1).submit(cpuinfo.get_cpu_info)


def get_cpu_info() -> dict[str, Any]:
    return request_cpu_info().result()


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


def has_visible_gpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and bool(list_nvidia_gpus())
