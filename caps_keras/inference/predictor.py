"""A trained model with the preprocessing, batching and decisions that it was trained for."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.console import Console

import baselines
from caps_keras import datasets, tasks
from caps_keras.datasets import ImageData, lazy
from caps_keras.datasets.images import convert_channels, read_image
from caps_keras.datasets.sources import Source
from caps_keras.datasets.splits import sample_fraction
from caps_keras.errors import InputError, format_names
from caps_keras.inference import calibration
from caps_keras.inference.calibration import Calibration
from caps_keras.inference.model_files import Model, open_model
from caps_keras.models import CapsuleNetwork
from caps_keras.models.custom import adapt_model
from caps_keras.training.batches import compute_scores, split_batches
from caps_keras.training.features import load_features
from caps_keras.training.run_config import Split

# The most training images, and the most held-out images, that a calibration takes.
CALIBRATION_SAMPLE_SIZE = 2000


class Predictor:
    """With a `cache_console` for the progress, a baseline's features go through the cache on disk."""

    def __init__(self, model: Model, cache_console: Console | None = None) -> None:
        self.model, self._cache_console = adapt_model(open_model(model)), cache_console
        self.task, self.calibration = tasks.create_task(self.model), calibration.read_calibration(self.model)
        self._batch_size = 128 if max(self.model.image_shape) <= 40 else 32
        if isinstance(self.model, baselines.Baseline):
            self._batch_size = baselines.get_batch_size()

    @property
    def read_options(self) -> dict[str, Any]:
        """The resize rule and the pixel range of the model's training data."""
        pixel_range = self.model.pixel_range and tuple(self.model.pixel_range)
        return {"resize": self.model.resize, "pixel_range": pixel_range}

    def stream_source(self, source: Source, **options: Any) -> ImageData:
        return datasets.stream(
            source, self.model.image_shape[:2], min_classes=1, **self.read_options | options
        )

    def read_image(self, path: Path, **options: Any) -> np.ndarray:
        return read_image(path, self.model.image_shape[:2], **self.read_options | options)

    def compute_scores(self, images: lazy.Images, task: tasks.Task | None = None) -> np.ndarray:
        """(n, classes) for grey or RGB images of the model's size: probabilities, if it is calibrated."""
        model, indices = self.model, np.arange(len(images))
        if isinstance(model, baselines.Baseline) and self._cache_console:
            features = load_features(model.extractor, images, self._cache_console)
            scores = compute_scores(model.head, features.__getitem__, indices)
        else:
            scores = compute_scores(
                model, lambda x: self._convert_channels(images[x]), indices, self._batch_size
            )
        return self._calibrate_scores(scores, task or self.task)

    def compute_outputs(self, images: lazy.Images) -> tuple[np.ndarray, np.ndarray]:
        """The model's own scores, and its features."""
        batches = split_batches(np.arange(len(images)), self._batch_size)
        outputs = np.concatenate(
            [self.model.predict_with_features(self._convert_channels(images[x])) for x in batches]
        )
        scores, features = np.hsplit(outputs[: len(images)], [self.model.num_classes])
        return scores, features

    def predict_images(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """`compute_scores` and, if calibrated, the distances from the training images: known up to 1."""
        if not self.calibration:
            return self.compute_scores(images), None
        scores, features = self.compute_outputs(images)
        distances = self.calibration.compute_relative_distances(features)
        return self._calibrate_scores(scores, self.task), distances

    def rank_classes(self, scores: np.ndarray, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Each image's class names and scores, the best first. An image of no class has an empty name."""
        for row, count in zip(scores, self.task.count_reported_classes(scores, top_k), strict=True):
            best = np.argsort(-row, kind="stable")[:count]
            yield [(self.task.class_names[n], row[n]) for n in best] or [("", np.nan)]

    def calibrate(self, data: ImageData, split: Split, others: Sequence[Calibration] = ()) -> None:
        """Set the model's calibration, on the held-out images or else from the medians of `others`."""
        train, held_out = (data.take(self._sample_indices(data, x)) for x in (split.train, split.held_out))
        prototypes, empty_prototypes = (
            calibration.fit_prototypes(self.compute_outputs(images)[1])
            for images in (train.images, calibration.create_empty_images(data.image_shape))
        )
        result = Calibration(1, 0, prototypes, calibration.compute_checksum(self.model), empty_prototypes)
        if others:
            temperature, max_distance = np.median(
                [(x.temperature, x.max_distance) for x in others], 0
            ).tolist()
        else:
            scores, features = self.compute_outputs(held_out.images)
            temperature = calibration.fit_temperature(
                self.task, self._compute_logits(scores), held_out.labels
            )
            max_distance = calibration.fit_max_distance(result.compute_distances(features))
        self.calibration = dataclasses.replace(result, temperature=temperature, max_distance=max_distance)
        self.model.calibration = self.calibration.get_config()

    @property
    def score_activation(self) -> str:
        """The function whose inverse gives the scores' logits. Capsules' lengths are independent."""
        return (
            tasks.MultiLabelTask.activation
            if isinstance(self.model, CapsuleNetwork)
            else self.task.activation
        )

    def _compute_logits(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype("float64").clip(1e-30, 1 - 1e-8)
        return np.asarray(np.log(scores if self.score_activation == "softmax" else scores / (1 - scores)))

    def _calibrate_scores(self, scores: np.ndarray, task: tasks.Task) -> np.ndarray:
        if not self.calibration:
            return scores
        logits = self._compute_logits(scores) / self.calibration.temperature
        return task.compute_probabilities(logits).astype("float32")

    def _convert_channels(self, images: np.ndarray) -> np.ndarray:
        return convert_channels(images, self.model.image_shape[-1])

    @staticmethod
    def _sample_indices(data: ImageData, indices: np.ndarray) -> np.ndarray:
        if len(indices) <= CALIBRATION_SAMPLE_SIZE:
            return indices
        return np.asarray(
            indices[sample_fraction(data.strata[indices], CALIBRATION_SAMPLE_SIZE / len(indices))]
        )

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
        if not (self.task.multi_label or isinstance(self.model, CapsuleNetwork)):
            raise InputError(
                f"The labels are multi-hot, but the softmax of {self.model.name} gives one class."
            )
        labels = np.zeros((len(indices), len(names)), "uint8")
        labels[rows, matches[classes]] = 1
        return tasks.MultiLabelTask(names), labels

    def create_export_model(self) -> keras.Model:
        """A copy in float32 on stock operations, which the runtimes have their own fast forms of."""
        overrides = {"tuned": False, "dtype": "float32", "decoder": None}

        def override_config(config: Any) -> Any:
            if isinstance(config, dict):
                return {key: overrides.get(key, override_config(value)) for key, value in config.items()}
            return list(map(override_config, config)) if isinstance(config, list) else config

        copy = type(self.model).from_config(override_config(self.model.get_config()))
        for layer, trained in zip(copy.layers, self.model.layers, strict=False):  # a decoder comes last
            layer.set_weights(trained.get_weights())
        return copy
