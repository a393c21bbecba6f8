"""Scoring a model on labelled images."""

import os
from typing import Any

import numpy as np

from caps_keras import metrics
from caps_keras.datasets.decoding import cache, lazy
from caps_keras.datasets.sources import Source, validate_output_directory
from caps_keras.inference.model_files import Model
from caps_keras.inference.predictor import Predictor
from caps_keras.reports.evaluation import Evaluation
from caps_keras.training.storage.output_directory import lock_output_directory
from caps_keras.training.storage.split_file import hash_images, read_trained_hashes


def evaluate(
    model: Model,
    source: Source,
    out: str | os.PathLike[str] | None = None,
    part: str | None = None,
    **options: Any,
) -> Evaluation:
    """Score `model` on `source`, whose classes are matched to the model's by name.

    Args:
        model: A model, its `.keras` file, or its run directory.
        source: Labelled images, as `datasets.load` takes them.
        out: A directory for `report.html` and the tables.
        part: `"train"`, `"validation"`, `"test"` or `"all"`. By default the source's test images, or else
            its validation images, or else all.
        **options: The fields of `datasets.ReadOptions`. `resize` and `pixel_range` default to the model's.

    Returns:
        The scores (n, classes) with their metrics. Printing it shows all of them.

    Raises:
        InputError: If the model or the source cannot be read, or the source has a class that the model lacks.

    Example:
        >>> evaluate("sample", "sample").scores.shape
        (1000, 10)
    """
    directory = None if out is None else validate_output_directory(out, source)
    predictor = Predictor(model)
    scanned, data = predictor.scan_source(source, **options)
    part = part or next((name for name in ("test", "validation") if name in data.parts), "all")
    indices = np.arange(len(data)) if part == "all" else data.indices(part)
    (task, labels), images = predictor.match_labels(data, indices), lazy.take_images(data.images, indices)
    scores, _ = predictor.predict_images(images, task)
    notes = [*data.notes, *([] if part == "all" else [f"These are the source's {part} images."])]
    if hashes := read_trained_hashes(model):
        is_trained = np.isin(hash_images(scanned.thumbnails), hashes)[indices]
        notes += [_describe_leak(is_trained, task.is_correct(labels, scores))] if is_trained.any() else []
    evaluation = Evaluation(scores, labels, task, data.list_image_names()[indices], images, tuple(notes))
    if directory:
        fingerprint = cache.compute_fingerprint(
            (task.class_names, labels.tolist(), task.predict_labels(scores).tolist())
        )
        with lock_output_directory(directory, {"command": "evaluate", "model or data": fingerprint}):
            evaluation.write_report(directory, f"{predictor.model.name} on {scanned.name}")
    return evaluation


def _describe_leak(is_trained: np.ndarray, is_correct: np.ndarray) -> str:
    if is_trained.all():
        return "The model was trained on all of these images, so this says nothing about new ones."
    others = metrics.format_accuracy(is_correct[~is_trained].mean(), (~is_trained).sum())
    return (
        f"The model was trained on {is_trained.sum():,} of these images, which biases the figure. "
        f"On the other {(~is_trained).sum():,}, its accuracy is {others}."
    )
