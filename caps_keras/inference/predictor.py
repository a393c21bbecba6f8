"""A trained model with the preprocessing, calibration and decisions that it was trained for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from caps_keras import datasets, tasks
from caps_keras.datasets import ImageData
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.hands import networks
from caps_keras.datasets.readers.memory import reopen_data
from caps_keras.datasets.sources import ScannedSource, Source
from caps_keras.errors import InputError, format_names
from caps_keras.inference.calibration import compute_logits, read_calibration
from caps_keras.inference.model_files import Model, open_model
from caps_keras.inference.scoring import iterate_outputs
from caps_keras.models.custom import adapt_model
from caps_keras.skeleton import NO_HAND


class Predictor:
    def __init__(self, model: Model, known_threshold: float = 1) -> None:
        if not (isinstance(known_threshold, int | float) and 0 < known_threshold < np.inf):
            raise InputError(f"`known_threshold` must be a number above 0, not {known_threshold!r}.")
        self.known_threshold = known_threshold
        self.model = adapt_model(open_model(model))
        if self.model.has_hand_stage:
            networks.load_networks()
        self.task, self.calibration = tasks.create_task(self.model), read_calibration(self.model)

    def scan_source(self, source: Source, **options: Any) -> tuple[ScannedSource, ImageData]:
        """`source`, and its data at the model's size. `options` default to the model's preprocessor."""
        preprocessor = self.model.preprocessor
        source = reopen_data(source, preprocessor) if isinstance(source, ImageData) else source
        scanned = ScannedSource(source, min_classes=1, **preprocessor.get_read_options() | options)
        return scanned, scanned.open_images(preprocessor.size)

    def predict_images(
        self, images: lazy.Images, task: tasks.Task | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`calibrate_scores` for uint8 `images` of one size, and their relative distances if calibrated."""
        return self.predict_inputs(self.model.preprocessor.convert_images(images), task)

    def predict_inputs(
        self, inputs: lazy.Images, task: tasks.Task | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`predict_images` for what the model's preprocessor returned."""
        scores, distances = [], []
        for outputs in iterate_outputs(self.model, inputs.__getitem__, np.arange(len(inputs))):
            scores.append(outputs.scores)
            if self.calibration:
                distances.append(
                    self.calibration.compute_relative_distances(outputs.features) / self.known_threshold
                )
        return self.calibrate_scores(np.concatenate(scores), task), np.concatenate(
            distances
        ) if distances else None

    def calibrate_scores(self, scores: np.ndarray, task: tasks.Task | None = None) -> np.ndarray:
        """The model's own `scores` as probabilities under `task`, or unchanged if it is not calibrated."""
        if not self.calibration:
            return scores
        logits = compute_logits(self.model, scores) / self.calibration.temperature
        probabilities = (task or self.task).compute_probabilities(logits) * scores.any(1, keepdims=True)
        return np.asarray(probabilities, "float32")

    def rank_classes(self, scores: np.ndarray, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Each image's class names and scores, the best first. An image of no class has an empty name."""
        for row, count in zip(scores, self.task.count_reported_classes(scores, top_k), strict=True):
            if self.model.has_hand_stage and not row.any():
                yield [(NO_HAND, np.nan)]
                continue
            best = np.argsort(-row, kind="stable")[:count]
            yield [(self.task.class_names[n], row[n]) for n in best] or [("", np.nan)]

    def match_labels(self, data: ImageData, indices: np.ndarray) -> tuple[tasks.Task, np.ndarray]:
        """The task to evaluate `data` by, and its labels at `indices` in terms of the model's classes."""
        names, indicators = self.task.class_names, tasks.create_task(data).to_indicators(data.labels[indices])
        matches = np.array(datasets.match_class_names(data.class_names, names))
        if unknown := [data.class_names[n] for n in np.flatnonzero((matches < 0) & indicators.any(0))]:
            absent, present = (format_names(list(map(repr, x))) for x in (unknown, names))
            raise InputError(f"The model has no class {absent}. It has {present}.")
        rows, classes = indicators.nonzero()
        if not (data.multi_label or self.task.multi_label):
            return self.task, matches[classes]
        if self.model.score_activation == "softmax":
            raise InputError(
                f"The labels are multi-hot, but the softmax of {self.model.name} gives one class."
            )
        labels = np.zeros((len(indices), len(names)), "uint8")
        labels[rows, matches[classes]] = 1
        return tasks.MultiLabelTask(names), labels
