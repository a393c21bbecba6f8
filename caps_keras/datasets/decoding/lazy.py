"""Images that are read when they are asked for, so that memory does not grow with their number."""

import dataclasses
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

CHUNK_BYTES = 2**23
WORKER_COUNT = os.cpu_count() or 1


@dataclasses.dataclass(frozen=True, eq=False)
class LazyImages:
    """Proxy for a uint8 array of `shape`, indexed by a slice or an array of indices.

    Attributes:
        get_cache_key: For images that are slow to read: returns the request and the state of its files.
        map_array: For images that are exactly one `.npy` file: returns a read-only memory map of it.
    """

    shape: tuple[int, ...]
    read: Callable[[np.ndarray], np.ndarray]
    get_cache_key: Callable[[], tuple[object, object]] | None = None
    map_array: Callable[[], np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: slice | np.ndarray) -> np.ndarray:
        return self.read(np.arange(*indices.indices(len(self))) if isinstance(indices, slice) else indices)


type Images = np.ndarray | LazyImages


def iterate_chunks(images: Images) -> Iterator[np.ndarray]:
    step = max(1, CHUNK_BYTES // int(np.prod(images.shape[1:])))
    return (images[start : start + step] for start in range(0, len(images), step))


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """`items`, none of which is None. A thread computes each one while the one before it is used."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(lambda: next(items, None))
        while (item := pending.result()) is not None:
            pending = thread.submit(lambda: next(items, None))
            yield item


def as_array(images: Images) -> np.ndarray:
    """All the images: mapped from their file if they have one, or else in memory."""
    return images.map_array() if isinstance(images, LazyImages) and images.map_array else images[:]


def from_npy(file: Path) -> LazyImages:
    """The images in `file`. They hold it open, so they stay readable if it is deleted or replaced."""
    array = np.load(file, mmap_mode="r")
    shape, dtype, offset, descriptor = array.shape, array.dtype, array.offset, os.open(file, os.O_RDONLY)

    def map_array() -> np.ndarray:
        return np.ndarray(shape, dtype, mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), offset)

    weakref.finalize(map_array, os.close, descriptor)
    # Remapped on each read: pages that stayed mapped would count as the process's memory.
    return LazyImages(shape, lambda indices: np.array(map_array()[indices]), map_array=map_array)


def get_file_states(paths: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    # The change time also moves when a tool restores the old modification time.
    return [(str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]


def take_images(images: Images, indices: np.ndarray) -> Images:
    if isinstance(images, np.ndarray):
        return np.asarray(images[indices])
    if np.array_equal(indices, np.arange(len(images))):  # which keeps its key in the cache
        return images
    return LazyImages((len(indices), *images.shape[1:]), lambda selected: images[indices[selected]])


def map_in_parallel(
    function: Callable[[Any], np.ndarray], items: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """`function` of each item, on all cores."""
    output = np.empty((len(items), *shape), "uint8")
    step = min(16, len(items) // WORKER_COUNT + 1)

    def fill_batch(start: int) -> None:
        for index in range(start, min(start + step, len(items))):
            output[index] = function(items[index])

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        list(pool.map(fill_batch, range(0, len(items), step)))
    return output
