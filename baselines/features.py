"""A backbone's features, computed once for each image and kept on disk."""

import hashlib
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np

from baselines.depthwise import is_on_cpu

# Raise it whenever preprocessing changes.
VERSION = 1
# A CPU is fastest while a batch's feature maps stay in its cache.
CPU_BATCH, ACCELERATOR_BATCH = 8, 128
CHUNK_SIZE = 128


class Features:
    """The features of a list of images. Indexing with an array reads those rows from the cache.

    Attributes:
        fingerprint: Of the backbone, its weights and the images.
        seconds_per_image: What computing them took, whenever that was.
    """

    def __init__(self, store: "_FeatureStore", keys: list[bytes]) -> None:
        self._store, self._keys = store, keys
        self.fingerprint = hashlib.sha256(b"".join([store.name.encode(), *keys])).hexdigest()[:16]
        self.seconds_per_image = float(np.mean([store.get_value("seconds", key) for key in keys]))

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, indices: Iterable[int]) -> np.ndarray:
        return np.stack(
            [np.frombuffer(self._store.get_value("features", self._keys[n]), "<f4") for n in indices]
        )


class _FeatureStore:
    """One database for each backbone and weights. Its keys are hashes of the images' pixels."""

    def __init__(self, directory: Path, extractor: keras.Model) -> None:
        self.name = compute_fingerprint(extractor)
        directory.mkdir(parents=True, exist_ok=True)
        self._file = directory / f"{self.name}.sqlite"
        self._database = sqlite3.connect(self._file, timeout=600, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS images (key BLOB PRIMARY KEY, seconds REAL, features BLOB)"
        )

    def get_value(self, column: str, key: bytes) -> Any:
        rows = self._database.execute(f"SELECT {column} FROM images WHERE key = ?", (key,)).fetchall()
        return rows[0][0] if rows else None

    def add_features(self, keys: Iterable[bytes], features: np.ndarray, seconds_per_image: float) -> None:
        rows = [
            (key, seconds_per_image, x.astype("<f4").tobytes()) for key, x in zip(keys, features, strict=True)
        ]
        if not self._file.exists():  # the cache was deleted, so the open database cannot have a journal file
            self._database.execute("PRAGMA journal_mode = MEMORY")
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", rows)


def compute_fingerprint(extractor: keras.Model) -> str:
    """Differs whenever the features would."""
    digest = hashlib.sha256(f"{VERSION} {extractor.dtype_policy.name}".encode())
    for weight in extractor.get_weights():
        digest.update(weight.tobytes())
    return f"{extractor.name}-{digest.hexdigest()[:24]}"


def get_batch_size() -> int:
    return CPU_BATCH if is_on_cpu() else ACCELERATOR_BATCH


def extract_features(
    extractor: keras.Model, images: Any, cache: Path, on_progress: Callable[[float], None] = lambda _: None
) -> Features:
    """Run `extractor` on those images that are not in the directory `cache`.

    Args:
        images: Anything with a length that gives uint8 images when indexed with an array. It is read
            a chunk at a time, the next while the last is computed.
        on_progress: Is given the share of the images done so far.
    """
    store, keys = _FeatureStore(cache, extractor), []
    for chunk in _prefetch_chunks(images):
        hashed = [hashlib.sha256(f"{x.shape}{x.dtype}".encode() + x.tobytes()).digest()[:16] for x in chunk]
        new = {
            key: x for key, x in zip(hashed, chunk, strict=True) if store.get_value("seconds", key) is None
        }
        if new:
            store.add_features(new, *_compute_features(extractor, np.stack(list(new.values()))))
        keys += hashed
        on_progress(len(keys) / len(images))
    return Features(store, keys)


def _prefetch_chunks(images: Any) -> Iterator[np.ndarray]:
    def read_chunk(start: int) -> np.ndarray:
        return np.asarray(images[np.arange(start, min(start + CHUNK_SIZE, len(images)))])

    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(read_chunk, 0)
        for start in range(CHUNK_SIZE, len(images), CHUNK_SIZE):
            chunk, pending = pending.result(), reader.submit(read_chunk, start)
            yield chunk
        yield pending.result()


def _compute_features(extractor: keras.Model, images: np.ndarray) -> tuple[np.ndarray, float]:
    """The features, and the median seconds that an image took, which leaves compiling out."""
    size, features, seconds = get_batch_size(), [], []
    # Repeating images fills the last batch, so that only one size is compiled.
    for batch in np.resize(np.arange(len(images)), (-(-len(images) // size), size)):
        start = time.perf_counter()
        features.append(extractor.predict_on_batch(images[batch]))
        seconds.append(time.perf_counter() - start)
    return np.concatenate(features)[: len(images)], float(np.median(seconds)) / size
