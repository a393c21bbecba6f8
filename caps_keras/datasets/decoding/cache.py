"""Decoded images, kept on disk until their source changes."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import numpy as np
import platformdirs

from caps_keras.datasets.decoding.lazy import Images, LazyImages, from_npy, iterate_chunks
from caps_keras.errors import InputError

# Increment whenever decoding or resizing changes.
VERSION = 3
READ_ERRORS = (OSError, ValueError, EOFError)


def get_cache_directory() -> Path:
    return Path(os.environ.get("CAPS_KERAS_CACHE") or platformdirs.user_cache_dir("caps_keras"))


def open_entry[T](
    request: object,
    state: object,
    write: Callable[[Path], None],
    read: Callable[[Path], T],
    root: Path | None = None,
) -> T:
    """`read` of the directory that `write` filled for `request`, in `root` or else in the user's cache.

    It is rebuilt if `state` changed or its files are damaged. The result of `read` must not need the
    directory, which can be deleted at any time.
    """
    request_directory = (root or get_cache_directory()) / compute_fingerprint((VERSION, request))
    entry = request_directory / compute_fingerprint(state)

    def read_or_rebuild() -> T:
        request_directory.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(request_directory.with_suffix(".lock")):
            with contextlib.suppress(*READ_ERRORS):
                return read(entry)
            shutil.rmtree(request_directory, ignore_errors=True)
            (partial := request_directory / "partial").mkdir(parents=True, exist_ok=True)
            write(partial)
            return read(partial.rename(entry))

    with contextlib.suppress(*READ_ERRORS):
        return read(entry)
    with contextlib.suppress(FileNotFoundError):  # the cache was deleted while it was written
        return read_or_rebuild()
    return read_or_rebuild()


def cache_images(images: Images) -> Images:
    """The same images, decoded once if they are slow to read."""
    if not isinstance(images, LazyImages) or images.get_cache_key is None:
        return images
    request, state = images.get_cache_key()
    return open_entry(
        request, state, lambda path: write_images(path, images.shape, iterate_chunks(images)), open_images
    )


def write_images(directory: Path, shape: tuple[int, ...], batches: Iterable[np.ndarray]) -> None:
    required, free = int(np.prod(shape)), shutil.disk_usage(directory).free
    if required > free:
        raise InputError(
            f"The decoded images need {required / 2**30:.1f} GiB, but {get_cache_directory()} has "
            f"{free / 2**30:.1f} GiB free. Use a smaller size, or set CAPS_KERAS_CACHE to another directory."
        )
    with (directory / "images.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for batch in batches:
            file.write(batch.tobytes())


def open_images(directory: Path) -> LazyImages:
    return from_npy(directory / "images.npy")


def compute_fingerprint(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
