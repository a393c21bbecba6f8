"""A trained model with the preprocessing, calibration and decisions that it was trained for."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from caps_keras import datasets, tasks
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.hands import networks
from caps_keras.errors import InputError, format_names
from caps_keras.inference import runtimes
from caps_keras.inference.calibration import read_calibration
from caps_keras.inference.compiled import CompiledModel
from caps_keras.inference.model_files import Model
from caps_keras.skeleton import NO_HAND

if TYPE_CHECKING:
    from caps_keras.datasets import ImageData
    from caps_keras.datasets.sources import ScannedSource, Source

logger = logging.getLogger(__name__)


def rescale_maps(maps: np.ndarray) -> np.ndarray:
    """Each of `maps`, from 0 to 1."""
    return np.stack([(x - x.min()) / max(np.ptp(x), 1e-9) for x in maps])


class Predictor:
    """`model` is a `CompiledModel` or a Keras model. With `needs_views`, `compute_views` can be called."""

    def __init__(self, model: Model, known_threshold: float = 1, needs_views: bool = False) -> None:
        if not (isinstance(known_threshold, int | float) and 0 < known_threshold < np.inf):
            raise InputError(f"`known_threshold` must be a number above 0, not {known_threshold!r}.")
        self.known_threshold, self._origin = known_threshold, model
        self.model = runtimes.open_fastest_model(model, needs_views)
        if self.model.has_hand_stage:
            networks.load_networks()
        self.task = tasks.create_task(self.model)
        self.calibration = self.model.calibration if self.is_compiled else read_calibration(self.model)

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.model, CompiledModel)

    def select_runtime(self, image_count: int) -> None:
        """Change to Keras if it is faster for this many images, and log the device."""
        if self.is_compiled and runtimes.is_faster_in_keras(self.model, image_count):
            self.model = runtimes.open_keras_model(self._origin)
        if self.is_compiled:
            logger.info("Device: cpu, on LiteRT.")
        elif logger.isEnabledFor(logging.INFO):
            from caps_keras.ops.hardware import format_device_message

            logger.info(format_device_message())

    def scan_source(self, source: "Source", **options: Any) -> tuple["ScannedSource", "ImageData"]:
        """`source`, and its data at the model's size. `options` default to the model's preprocessor."""
        from caps_keras.datasets.readers.memory import reopen_data  # the readers are slow to import
        from caps_keras.datasets.sources import ScannedSource

        preprocessor = self.model.preprocessor
        source = reopen_data(source, preprocessor) if isinstance(source, datasets.ImageData) else source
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
        for batch_scores, features in self._iterate_outputs(inputs):
            scores.append(self.calibrate_scores(batch_scores, task))
            if self.calibration:
                distances.append(self.calibration.compute_relative_distances(features) / self.known_threshold)
        return np.concatenate(scores), np.concatenate(distances) if distances else None

    def _iterate_outputs(self, inputs: lazy.Images) -> Iterator[Sequence[np.ndarray]]:
        if self.is_compiled:
            return CompiledModel.iterate_outputs(self.model, inputs)
        from caps_keras.inference import scoring

        return scoring.iterate_outputs(self.model, inputs.__getitem__, np.arange(len(inputs)))

    def compute_views(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The model's `compute_capsule_views` for a few inputs, with each input's couplings from 0 to 1."""
        if self.is_compiled:
            views = {name: x for name, x in self.model.run_graph(inputs).items() if name != "outputs"}
        else:
            from caps_keras.inference import scoring

            views = scoring.compute_views(self.model, inputs)
        return {name: rescale_maps(x) if name == "couplings" else x for name, x in views.items()}

    def calibrate_scores(self, scores: np.ndarray, task: tasks.Task | None = None) -> np.ndarray:
        """The model's own `scores` as probabilities under `task`, or unchanged if it is not calibrated."""
        if not self.calibration:
            return scores
        probabilities = self.calibration.compute_probabilities(
            scores.astype("float64"), self.model.score_activation, task or self.task
        )
        return np.asarray(probabilities, "float32")

    def rank_classes(self, scores: np.ndarray, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Each image's class names and scores, the best first. An image of no class has an empty name."""
        for row, count in zip(scores, self.task.count_reported_classes(scores, top_k), strict=True):
            if self.model.has_hand_stage and not row.any():
                yield [(NO_HAND, np.nan)]
                continue
            best = np.argsort(-row, kind="stable")[:count]
            yield [(self.task.class_names[n], row[n]) for n in best] or [("", np.nan)]

    def match_labels(self, data: "ImageData", indices: np.ndarray) -> tuple[tasks.Task, np.ndarray]:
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
