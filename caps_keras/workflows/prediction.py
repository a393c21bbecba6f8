"""Labelling images and the frames of videos."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from caps_keras import checks
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.options import PixelRange, ReadOptions
from caps_keras.errors import InputError
from caps_keras.inference.inputs import CHUNK_SIZE, InputList, Inputs, Item
from caps_keras.inference.model_files import Model
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.segments import Row, Segment, merge_segments

if TYPE_CHECKING:
    import pandas as pd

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
    pixel_range, given = ReadOptions(pixel_range=pixel_range, fps=fps).pixel_range, InputList(inputs)
    predictor = Predictor(model, known_threshold)
    predictor.select_runtime(len(given) + ASSUMED_FRAME_COUNT * len(given.videos))
    preprocessor = predictor.model.preprocessor
    preprocessor = dataclasses.replace(preprocessor, pixel_range=pixel_range or preprocessor.pixel_range)
    items = given.read_items(preprocessor, fps, on_unreadable)
    rows: Iterator[Any] = _label_items(predictor, items, top_k, join_labels=segments)
    columns = Segment._fields if segments else Row._fields[: None if given.videos else -1]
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
