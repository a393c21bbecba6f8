"""Labelling images and the frames of videos."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from caps_keras import checks, datasets
from caps_keras.datasets import ImageData, Preprocessor
from caps_keras.datasets.decoding import lazy, video
from caps_keras.datasets.decoding.images import is_image_list
from caps_keras.datasets.options import PixelRange, ReadOptions
from caps_keras.datasets.readers.listing import find_images
from caps_keras.errors import InputError, format_names
from caps_keras.inference.model_files import Model
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.segments import Row, Segment, merge_segments
from caps_keras.progress import create_console

if TYPE_CHECKING:
    import pandas as pd

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type Inputs = Paths | np.ndarray | Image.Image | Iterable[np.ndarray | Image.Image] | ImageData
# An image's name, its time if it is a video's frame, and the model's input for it.
type Item = tuple[str, float | None, np.ndarray]
CHUNK_SIZE, MAX_CHANNELS = 256, 4
# For selecting the runtime, a video counts as this many images.
ASSUMED_FRAME_COUNT = 1000
COLUMN_TYPES = {"score": "float32", "is_known": "boolean", "time": float, "start": float, "end": float}


def predict(
    model: Model,
    paths: Inputs,
    top_k: int = 1,
    pixel_range: PixelRange | None = None,
    fps: float | None = None,
    segments: bool = False,
    known_threshold: float = 1,
) -> "pd.DataFrame":
    """Label images and the frames of videos.

    Args:
        model: A model, its `.keras` file, or its run directory.
        paths: Images of any size, videos, and directories to search for them. Or images in memory: an array,
            a PIL image, a list of either, or an `ImageData`.
        top_k: The rows for each image, the best class first. With 1, a multi-label model gives a row for each
            class that is present, or else one with an empty label.
        pixel_range: The raw values of deep images that become 0 and 255. By default the model's.
        fps: Take this many frames a second, instead of all.
        segments: Give a row for each run of frames of one label, with its `start` and `end`.
        known_threshold: Multiplies the limit of `is_known`. Below 1, fewer images are known.

    Returns:
        Rows of `path`, `label`, `score` and `is_known`, and of `time` in seconds if there is a video. For a
        model that `train` has not calibrated, `score` is its own output and `is_known` is missing. A hand
        model gives the label `no hand` where it finds none.

    Raises:
        InputError: If the model or an image cannot be read, or there is no image.

    Examples:
        >>> predict("sample", np.zeros((3, 28, 28), "uint8"), top_k=2).shape
        (6, 4)
    """
    import pandas as pd  # which takes the command as long to import as all else

    columns, rows = predict_rows(model, paths, top_k, pixel_range, fps, segments, known_threshold)
    table = pd.DataFrame(list(rows), columns=list(columns), dtype=object)
    return table.astype({name: COLUMN_TYPES.get(name, object) for name in columns})


def predict_rows(
    model: Model,
    inputs: Inputs,
    top_k: int,
    pixel_range: PixelRange | None,
    fps: float | None,
    segments: bool,
    known_threshold: float,
    on_unreadable: Callable[[InputError], None] | None = None,
) -> tuple[Sequence[str], Iterator[tuple[Any, ...]]]:
    """The columns of `predict`, and a stream of its rows. With `on_unreadable`, it skips unreadable files."""
    checks.validate_integer("top_k", top_k)
    if segments and top_k > 1:
        raise InputError(f"`segments` gives one label a run, so `top_k` cannot be {top_k}.")
    pixel_range, given = ReadOptions(pixel_range=pixel_range, fps=fps).pixel_range, _list_inputs(inputs)
    is_in_memory = not isinstance(given, list) or is_image_list(given)
    files = [] if is_in_memory else [(file, video.is_video(file)) for file in _list_files(given)]
    predictor = Predictor(model, known_threshold)
    predictor.select_runtime(len(given) + ASSUMED_FRAME_COUNT * sum(is_video for _, is_video in files))
    preprocessor = predictor.model.preprocessor
    preprocessor = dataclasses.replace(preprocessor, pixel_range=pixel_range or preprocessor.pixel_range)
    items = (
        _read_memory(preprocessor, given)
        if is_in_memory
        else _read_files(preprocessor, files, fps, on_unreadable)
    )
    rows: Iterator[Any] = _label_items(predictor, items, top_k, join_labels=segments)
    columns = Segment._fields if segments else Row._fields[: None if any(x for _, x in files) else -1]
    return columns, (row[: len(columns)] for row in (merge_segments(rows) if segments else rows))


def _label_items(predictor: Predictor, items: Iterator[Item], top_k: int, join_labels: bool) -> Iterator[Row]:
    for chunk in lazy.prefetch_items(itertools.batched(items, CHUNK_SIZE)):
        scores, distances = predictor.predict_inputs(np.stack([image for *_, image in chunk]))
        for index, ((name, time, _), pairs) in enumerate(
            zip(chunk, predictor.rank_classes(scores, top_k), strict=True)
        ):
            is_known = None if distances is None else bool(distances[index] <= 1)
            if join_labels:
                pairs = [(" + ".join(sorted(label for label, _ in pairs)), pairs[-1][1])]
            yield from (Row(name, label, score, is_known, time) for label, score in pairs)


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
