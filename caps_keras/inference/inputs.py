"""The unlabelled images that `predict` and `explain` take: files, directories, videos or arrays."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from caps_keras import datasets
from caps_keras.datasets import ImageData, Preprocessor
from caps_keras.datasets.decoding import lazy, video
from caps_keras.datasets.decoding.images import is_image_list
from caps_keras.datasets.readers.listing import find_images
from caps_keras.errors import InputError, format_names
from caps_keras.progress import create_console

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type Inputs = Paths | np.ndarray | Image.Image | Iterable[np.ndarray | Image.Image] | ImageData
# An image's name, its time if it is a video's frame, and the model's input for it.
type Item = tuple[str, float | None, np.ndarray]
CHUNK_SIZE, MAX_CHANNELS = 256, 4


class InputList:
    """Lists `inputs` at once, which raises `InputError` for a missing file. A video counts as one."""

    def __init__(self, inputs: Inputs) -> None:
        self._given = _list_inputs(inputs)
        is_in_memory = not isinstance(self._given, list) or is_image_list(self._given)
        self._files = [] if is_in_memory else [(x, video.is_video(x)) for x in _list_files(self._given)]
        self.videos = [file for file, is_video in self._files if is_video]

    def __len__(self) -> int:
        return len(self._files or self._given)

    def read_items(
        self,
        preprocessor: Preprocessor,
        fps: float | None = None,
        on_unreadable: Callable[[InputError], None] | None = None,
    ) -> Iterator[Item]:
        """With `on_unreadable`, it skips unreadable files."""
        if self._files:
            return _read_files(preprocessor, self._files, fps, on_unreadable)
        return _read_memory(preprocessor, self._given)


def _list_inputs(inputs: Inputs) -> Any:
    """A list of paths or of images, a batch as an array, or an `ImageData`."""
    if isinstance(inputs, str | os.PathLike | Image.Image):
        return [inputs]
    if isinstance(inputs, ImageData):
        return inputs
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind in "uifb":
        is_single = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= MAX_CHANNELS)
        return array[None] if is_single else array
    if not isinstance(inputs, Iterable):
        raise InputError(f"Expected paths or images, not an object of type {type(inputs).__name__}.")
    items = list(inputs)
    if not (is_image_list(items) or all(isinstance(x, str | os.PathLike) for x in items)):
        kinds = format_names(sorted({type(x).__name__ for x in items}))
        raise InputError(f"Expected either paths or images, not a list of {kinds}.")
    return items


def _read_memory(preprocessor: Preprocessor, images: Any) -> Iterator[Item]:
    from caps_keras.datasets.readers.memory import reopen_data

    source = (
        reopen_data(images, preprocessor)
        if isinstance(images, ImageData)
        else (images, np.zeros(len(images), int))
    )
    data = datasets.stream(source, preprocessor.size, min_classes=1, **preprocessor.get_read_options())
    pixels = itertools.chain.from_iterable(
        preprocessor.convert_images(x)[:] for x in lazy.iterate_chunks(data.images)
    )
    return zip(data.list_image_names(), itertools.repeat(None), pixels)


def _read_files(
    preprocessor: Preprocessor,
    files: list[tuple[Path, bool]],
    fps: float | None,
    on_unreadable: Callable[[InputError], None] | None,
) -> Iterator[Item]:
    """`files` are paths, each with whether it is a video."""
    with ThreadPoolExecutor(lazy.WORKER_COUNT) as pool:
        for chunk in itertools.batched(files, CHUNK_SIZE):
            futures = [None if is_video else pool.submit(preprocessor.read_file, x) for x, is_video in chunk]
            for (file, _), future in zip(chunk, futures, strict=True):
                try:
                    frames = [(None, future.result())] if future else preprocessor.read_video(file, fps)
                    yield from ((str(file), time, image) for time, image in frames)
                except InputError as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(error)


def _list_files(paths: list[str | os.PathLike[str]]) -> list[Path]:
    found = []
    for path in map(Path, paths):
        if not (path := path.expanduser()).exists():
            raise InputError(f"There is no file or directory {path}.")
        images, notes = find_images(path, str(path)) if path.is_dir() else ([path], [])
        if not images:
            raise InputError(f"There are no images in {path}.")
        for note in notes:
            create_console(stderr=True).print(note)
        found += images
    if not found:
        raise InputError("No images were given.")
    return found
