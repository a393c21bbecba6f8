"""From a model's scores to probabilities, and from its features to whether an image is of a known class."""

import base64
import dataclasses
import io
import math
import zlib
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from caps_keras import tasks
from caps_keras.inference.scoring import Outputs, compute_outputs
from caps_keras.tasks import Task

# The limit of `is_known` is this multiple of the validation images' median distance, and admits from
# MIN_KNOWN_FRACTION to KNOWN_FRACTION of them.
MEDIAN_RATIO, MIN_KNOWN_FRACTION, KNOWN_FRACTION = 1.9, 0.9, 0.98
MAX_PROTOTYPES = 512
TEMPERATURE_RANGE = (0.02, 100)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """What `train` stores in `model.calibration`.

    Attributes:
        temperature: Divides the logits of the scores.
        max_distance: An image further than this from every prototype is unknown.
        prototypes: (n, features) int8, the directions of training images' features.
        checksum: Of the model's weights, which further training changes.
        empty_prototypes: As `prototypes`, of blank and noise images. An image nearest to one is unknown.
    """

    temperature: float
    max_distance: float
    prototypes: np.ndarray
    checksum: int
    empty_prototypes: np.ndarray | None = None

    def compute_relative_distances(self, features: np.ndarray) -> np.ndarray:
        """(n,) the cosine distance to the nearest prototype over `max_distance`: at most 1 if known."""
        distances = _compute_nearest_distances(features, self.prototypes)
        if self.empty_prototypes is not None:
            distances[_compute_nearest_distances(features, self.empty_prototypes) < distances] = np.inf
        return np.asarray(distances / self.max_distance)

    def get_config(self) -> dict[str, Any]:
        return {name: _encode_array(x) if isinstance(x, np.ndarray) else x for name, x in vars(self).items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {k: _decode_array(x) if isinstance(x, str) else x for k, x in config.items()}
        return cls(**fields)


def read_calibration(model: keras.Model) -> Calibration | None:
    """The model's calibration, if it has one for its current weights."""
    if model.calibration and model.calibration["checksum"] == compute_checksum(model):
        return Calibration.from_config(model.calibration)
    return None


def fit_calibration(
    model: keras.Model,
    train_features: np.ndarray,
    held_out: tuple[Outputs, np.ndarray] | None,
    others: Sequence[Calibration] = (),
) -> Calibration:
    """From the outputs and the labels of `held_out` images, or else from the medians of `others`."""
    empty_images = model.create_empty_inputs()
    empty_features = compute_outputs(model, empty_images.__getitem__, np.arange(len(empty_images))).features
    prototypes = fit_prototypes(train_features)
    if held_out is None:
        temperature, max_distance = np.median([(x.temperature, x.max_distance) for x in others], 0).tolist()
    else:
        has_scores = held_out[0].scores.any(1)  # which a picture without a hand lacks
        scores, features, labels = (x[has_scores] for x in (*held_out[0], held_out[1]))
        temperature = fit_temperature(tasks.create_task(model), compute_logits(model, scores), labels)
        max_distance = fit_max_distance(_compute_nearest_distances(features, prototypes))
    checksum = compute_checksum(model)
    return Calibration(temperature, max_distance, prototypes, checksum, fit_prototypes(empty_features))


def compute_logits(model: keras.Model, scores: np.ndarray) -> np.ndarray:
    """The inverse of the model's `score_activation`."""
    scores = scores.astype("float64").clip(1e-30, 1 - 1e-8)
    return np.asarray(np.log(scores if model.score_activation == "softmax" else scores / (1 - scores)))


def compute_checksum(model: keras.Model) -> int:
    """Does not depend on the order of the weights, which changes when layers are frozen."""
    return sum(zlib.crc32(weight.tobytes()) for weight in model.get_weights())


def fit_prototypes(features: np.ndarray) -> np.ndarray:
    """`Calibration.prototypes` for the training images' `features`."""
    from sklearn.cluster import KMeans

    directions = np.unique(_normalize_rows(features), axis=0)
    if len(directions) > MAX_PROTOTYPES:
        directions = (
            KMeans(MAX_PROTOTYPES, init="random", n_init=1, max_iter=10, random_state=0)
            .fit(directions)
            .cluster_centers_
        )
    scales = 127 / np.abs(directions).max(1, keepdims=True).clip(1e-12)
    return np.asarray(np.round(scales * directions), "int8")


def fit_max_distance(distances: np.ndarray) -> float:
    """The conformal quantile for `KNOWN_FRACTION`, unless a few outliers put it far above the median."""
    rank = min(len(distances), math.ceil(KNOWN_FRACTION * (len(distances) + 1)))
    lowest = np.quantile(distances, MIN_KNOWN_FRACTION, method="lower")
    limit = np.clip(MEDIAN_RATIO * np.median(distances), lowest, np.sort(distances)[rank - 1])
    return float(limit) + 1e-4  # backends differ by rounding


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimises the cross-entropy. Platt's smoothed targets keep it above 0 if all images are correct."""
    from scipy import optimize

    smoothing, present = 1 / (len(labels) + 2), task.to_indicators(labels)
    targets = np.where(present, 1 - smoothing, smoothing / (1 if task.multi_label else present.shape[1] - 1))

    def compute_loss(log_temperature: float) -> float:
        probabilities = task.compute_probabilities(logits / math.exp(log_temperature)).clip(1e-12, 1 - 1e-12)
        absent_terms = (1 - targets) * np.log1p(-probabilities) if task.multi_label else 0
        return -float(np.sum(targets * np.log(probabilities) + absent_terms))

    return math.exp(optimize.minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_RANGE)).x)


def _compute_nearest_distances(features: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    return np.asarray(1 - (_normalize_rows(features) @ _normalize_rows(prototypes).T).max(1))


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype("float32")
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12))


def _encode_array(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _decode_array(text: str) -> np.ndarray:
    return np.asarray(np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False))
