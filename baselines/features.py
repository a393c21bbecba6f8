"""A backbone's features, computed once and kept in the cache on disk."""

import dataclasses
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np

from caps_keras.backend import runtime
from caps_keras.datasets.decoding.cache import open_entry

# Increment whenever preprocessing changes.
VERSION = 1
# A CPU is fastest while a batch's feature maps stay in its cache.
CPU_BATCH, ACCELERATOR_BATCH = 8, 128
# The images of one cache entry.
CHUNK_SIZE = 128


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """The features of a list of images. Indexing it returns those rows of `values`.

    Attributes:
        values: (n, channels) float32, mapped from a temporary file.
        fingerprint: Of the backbone, its weights and the images.
        seconds_per_image: The time that computing them took, in this process or an earlier one.
    """

    values: np.ndarray
    fingerprint: str
    seconds_per_image: float

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: Any) -> np.ndarray:
        return np.array(self.values[list(indices)])


def compute_fingerprint(extractor: keras.Model) -> str:
    """A hash of the name, the dtype policy and the weights of `extractor`."""
    digest = hashlib.sha256(f"{VERSION} {extractor.dtype_policy.name}".encode())
    for weight in extractor.get_weights():
        digest.update(weight.tobytes())
    return f"{extractor.name}-{digest.hexdigest()[:24]}"


def get_batch_size() -> int:
    return CPU_BATCH if runtime.get_device_type() == "cpu" else ACCELERATOR_BATCH


def extract_features(
    extractor: keras.Model,
    images: Any,
    cache: str | os.PathLike[str],
    on_progress: Callable[[float], None] = lambda _: None,
) -> Features:
    """Run `extractor` on each chunk of 128 images that is not yet in the directory `cache`.

    Args:
        extractor: A baseline's `extractor`.
        images: uint8 (n, height, width, channels), or any sequence that returns such images for an array
            of indices. The next chunk is read while one is computed.
        cache: The directory of the cache, which is created if it is missing.
        on_progress: Called with the fraction of the images that is done.

    Returns:
        The features, whose rows an array of indices selects.

    Raises:
        OSError: If `cache` is not writable.

    Example:
        `model.head.fit(extract_features(model.extractor, images, "features").values, labels)`
    """
    name, seconds = compute_fingerprint(extractor), []
    digest = hashlib.sha256(name.encode())
    with tempfile.TemporaryFile() as file:
        values = np.memmap(file, "float32", "w+", shape=(len(images), extractor.output_shape[-1]))
    for start, chunk in _prefetch_chunks(images):
        key = b"".join(
            hashlib.sha256(f"{x.shape}{x.dtype}".encode() + x.tobytes()).digest()[:16] for x in chunk
        )
        digest.update(key)
        write = functools.partial(_write_features, extractor, chunk)
        values[start : start + len(chunk)], chunk_seconds = open_entry(
            (name, key), (), write, _read_features, Path(cache)
        )
        seconds.append(chunk_seconds)
        on_progress((start + len(chunk)) / len(images))
    return Features(values, digest.hexdigest()[:16], float(np.mean(seconds)))


def _prefetch_chunks(images: Any) -> Iterator[tuple[int, np.ndarray]]:
    def read_chunk(start: int) -> tuple[int, np.ndarray]:
        return start, np.asarray(images[np.arange(start, min(start + CHUNK_SIZE, len(images)))])

    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(read_chunk, 0)
        for start in range(CHUNK_SIZE, len(images), CHUNK_SIZE):
            chunk, pending = pending.result(), reader.submit(read_chunk, start)
            yield chunk
        yield pending.result()


def _write_features(extractor: keras.Model, images: np.ndarray, directory: Path) -> None:
    """Also stores the median seconds of an image, which leaves compiling out."""
    size, features, seconds = get_batch_size(), [], []
    # Repeating images fills the last batch, so that only one size is compiled.
    for batch in np.resize(np.arange(len(images)), (-(-len(images) // size), size)):
        start = time.perf_counter()
        features.append(extractor.predict_on_batch(images[batch]))
        seconds.append(time.perf_counter() - start)
    np.save(directory / "features.npy", np.concatenate(features)[: len(images)].astype("float32"))
    np.save(directory / "seconds.npy", np.median(seconds) / size)


def _read_features(directory: Path) -> tuple[np.ndarray, float]:
    return np.load(directory / "features.npy"), float(np.load(directory / "seconds.npy"))
