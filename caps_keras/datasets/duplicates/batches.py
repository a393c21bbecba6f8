"""Array computations in batches, on all cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from caps_keras.datasets.decoding.lazy import WORKER_COUNT


def map_batches(
    function: Callable[[slice], tuple[np.ndarray, ...]], item_count: int, batch_size: int
) -> list[np.ndarray]:
    """Call `function` on consecutive slices of `item_count` (at least 1) items; concatenate each output."""
    batches = [slice(start, start + batch_size) for start in range(0, item_count, batch_size)]
    with ThreadPoolExecutor(min(8, WORKER_COUNT)) as pool:
        return [np.concatenate(outputs) for outputs in zip(*pool.map(function, batches), strict=True)]
