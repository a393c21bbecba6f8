"""Scoring a model on labelled images."""

import dataclasses
import os
from typing import Any

import numpy as np

from caps_keras import __version__, metrics
from caps_keras.datasets.decoding import cache, lazy
from caps_keras.datasets.sources import Source, validate_output_directory
from caps_keras.datasets.splitting.splitter import label_units
from caps_keras.inference.lineage import find_seen_images
from caps_keras.inference.model_files import Model, open_model
from caps_keras.inference.predictor import Predictor
from caps_keras.reports.evaluation import Evaluation
from caps_keras.training.storage.output_directory import lock_output_directory
from caps_keras.training.storage.split_file import read_lineage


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

    Examples:
        >>> evaluate("sample", "sample").scores.shape
        (1000, 10)
    """
    directory = None if out is None else validate_output_directory(out, source)
    predictor = Predictor(model)
    scanned, data = predictor.scan_source(source, **options)
    part = part or next((name for name in ("test", "validation") if name in data.parts), "all")
    indices = np.arange(len(data)) if part == "all" else data.indices(part)
    predictor.select_runtime(len(indices))
    (task, labels), images = predictor.match_labels(data, indices), lazy.take_images(data.images, indices)
    scores, _ = predictor.predict_images(images, task)
    notes = [*data.notes, *([] if part == "all" else [f"These are the source's {part} images."])]
    if count := (~scores.any(1)).sum():
        notes.append(f"No hand was found in {count:,} images, which count as wrong.")
    thumbnails = (scanned.thumbnails if part == "all" else scanned.open_thumbnails()).take(indices)
    thumbnails = dataclasses.replace(thumbnails, images=thumbnails.images[:])
    units = label_units(thumbnails)
    is_seen = find_seen_images(
        read_lineage(predictor.model, model),
        thumbnails,
        lambda rule: scanned.open_thumbnails(rule).take(indices),
    )
    if is_seen.any():
        notes.append(_describe_leak(is_seen, task.is_correct(labels, scores), units))
    evaluation = Evaluation(
        scores, labels, task, data.list_image_names()[indices], images, tuple(notes), units
    )
    if directory:
        fingerprint = cache.compute_fingerprint(
            (task.class_names, labels.tolist(), task.predict_labels(scores).tolist())
        )
        with lock_output_directory(directory, {"command": "evaluate", "model or data": fingerprint}):
            if not evaluation.is_correct.all():  # gradients need Keras
                evaluation = evaluation.explain_mistakes(
                    Predictor(open_model(model)) if predictor.is_compiled else predictor
                )
            method = [f"Scored with caps_keras {__version__}."]
            evaluation.write_report(directory, f"{predictor.model.name} on {scanned.describe()}", method)
    return evaluation


def _describe_leak(is_seen: np.ndarray, is_correct: np.ndarray, units: np.ndarray) -> str:
    if is_seen.all():
        return "The model was trained on all of these images or their groups, so new ones may score lower."
    is_correct, units = is_correct[~is_seen], units[~is_seen]
    accuracy = metrics.format_accuracy(is_correct.mean(), metrics.count_effective_images(is_correct, units))
    return (
        f"The model was trained on {is_seen.sum():,} of these images or their groups, which biases the "
        f"figure. On the other {len(units):,}, its accuracy is {accuracy}."
    )
