"""From a model's scores to probabilities, and from its features to whether an image is of a known class.

The formulas take `xp`: NumPy for `predict`, or `keras.ops` for an export's graph.
"""

import base64
import dataclasses
import functools
import io
import zlib
from types import ModuleType
from typing import Any, Self

import numpy as np

from caps_keras.tasks import Task, Tensor

# The relative distance of an image that is nearest to an empty image.
EMPTY_DISTANCE = 1e30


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

    def compute_probabilities(
        self, scores: Tensor, score_activation: str, task: Task, xp: ModuleType = np
    ) -> Tensor:
        """For a model's own `scores`. Scores of 0, which a picture without a hand has, stay 0."""
        logits = compute_logits(scores, score_activation, xp) / self.temperature
        return xp.where(
            xp.max(scores, axis=1, keepdims=True) > 0, task.compute_probabilities(logits, xp), 0.0
        )

    def compute_relative_distances(self, features: Tensor, xp: ModuleType = np) -> Tensor:
        """(n,) the cosine distance to the nearest prototype over `max_distance`: at most 1 if known."""
        distances, *empty = (compute_nearest_distances(features, x, xp) for x in self._directions)
        relative = distances / self.max_distance
        return xp.where(empty[0] < distances, EMPTY_DISTANCE, relative) if empty else relative

    @functools.cached_property
    def _directions(self) -> list[np.ndarray]:
        return [normalize_rows(x) for x in (self.prototypes, self.empty_prototypes) if x is not None]

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {name: _encode_array(x) if isinstance(x, np.ndarray) else x for name, x in fields.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {k: _decode_array(x) if isinstance(x, str) else x for k, x in config.items()}
        return cls(**fields)


def read_calibration(model: Any) -> Calibration | None:
    """The model's calibration, if it has one for its current weights."""
    if model.calibration and model.calibration["checksum"] == compute_checksum(model):
        return Calibration.from_config(model.calibration)
    return None


def compute_logits(scores: Tensor, score_activation: str, xp: ModuleType = np) -> Tensor:
    """The inverse of a model's `score_activation`."""
    logits = xp.log(xp.maximum(scores, 1e-30))
    return logits if score_activation == "softmax" else logits - xp.log(xp.maximum(1 - scores, 1e-8))


def compute_checksum(model: Any) -> int:
    """Does not depend on the order of the weights, which changes when layers are frozen."""
    return sum(zlib.crc32(weight.tobytes()) for weight in model.get_weights())


def compute_nearest_distances(features: Tensor, directions: np.ndarray, xp: ModuleType = np) -> Tensor:
    """(n,) the cosine distance from each row of `features` to the nearest of the unit rows `directions`."""
    return 1 - xp.max(xp.matmul(normalize_rows(features, xp), directions.T), axis=1)


def normalize_rows(rows: Tensor, xp: ModuleType = np) -> Tensor:
    rows = xp.array(rows, "float32") if xp is np else rows
    return rows / xp.maximum(xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True)), 1e-12)


def _encode_array(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _decode_array(text: str) -> np.ndarray:
    return np.asarray(np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False))
