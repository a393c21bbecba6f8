"""The time and the memory of a training step."""

import ctypes
import platform
import threading
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import keras
import numpy as np
import psutil

# A timing repeats the step for about `TIMING_SECONDS`, within these counts.
MIN_STEPS, MAX_STEPS, TIMING_SECONDS = 2, 15, 3
SAMPLING_SECONDS = 0.001


class StepTime(NamedTuple):
    """In seconds. The first call includes compiling."""

    first_call: float
    later_call: float


def time_step(run_step: Callable[[], object]) -> StepTime:
    first_call, *later_calls = timeit.repeat(run_step, repeat=1 + MIN_STEPS, number=1)
    while len(later_calls) < MAX_STEPS and sum(later_calls) < TIMING_SECONDS:
        later_calls.append(timeit.timeit(run_step, number=1))
    return StepTime(first_call, float(np.median(later_calls)))


def measure_training_step(model: keras.Model, images: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The median seconds of a compiled `model` on this batch, and the main memory that a step takes.

    The memory is the growth of the process, so it leaves out the weights, the optimiser's state and a GPU's.
    """

    def run_step() -> None:
        model.train_on_batch(images, labels)

    seconds = time_step(run_step).later_call
    # A backend may free a step's memory after it returns, which hides the next step's growth.
    return {"step_seconds": seconds, "step_bytes": max(_measure_memory_growth(run_step) for _ in range(3))}


def _measure_memory_growth(function: Callable[[], None]) -> int:
    if platform.libc_ver()[0] == "glibc":  # which keeps freed memory in the process
        ctypes.CDLL(None).malloc_trim(0)
    process, is_finished = psutil.Process(), threading.Event()
    baseline = process.memory_info().rss

    def sample_peak() -> int:
        peak = baseline
        while not is_finished.wait(SAMPLING_SECONDS):
            peak = max(peak, process.memory_info().rss)
        return int(peak)

    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(sample_peak)
        try:
            function()
        finally:
            is_finished.set()
    return int(peak.result() - baseline)
