"""Layers on a hand's landmarks (batch, 21, 3). `caps_keras/skeleton.py` describes those."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.skeleton import BONE_STARTS

# (20, 21): each bone from the landmarks. (21, 20): each landmark, relative to the wrist, from the bones.
TO_BONES = np.eye(21, dtype="float32")[1:] - np.eye(21, dtype="float32")[list(BONE_STARTS)]
TO_LANDMARKS = np.vstack([np.zeros(20), np.linalg.inv(TO_BONES[:, 1:])]).astype("float32")
# The cross product with each axis, as a matrix.
GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)).astype("float32")
PALM = [5, 9, 13, 17]
# Of the output of `BonePoses`.
DISTANCE_COLUMNS = slice(9, 30)


def _compute_lengths(vectors: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-10)


def _multiply(matrix: np.ndarray, points: Tensor) -> Tensor:
    return ops.matmul(ops.convert_to_tensor(matrix), points)


def normalize_landmarks(landmarks: Tensor) -> Tensor:
    """Relative to the wrist, in units of the palm's length."""
    points = landmarks - landmarks[:, :1]
    return points / ops.mean(_compute_lengths(ops.take(points, PALM, axis=1)), axis=1, keepdims=True)


@keras.saving.register_keras_serializable("caps_keras")
class HandAugmentation(keras.layers.Layer):
    """In training, mirrors, turns and stretches each hand, and changes its bones a little.

    Args:
        rotation: The standard deviation of the angle about each axis, in degrees.
        stretch: That of the logarithm of each axis's scale. The depth's is twice as large.
        jitter: That of each bone's change, as a fraction of its length.
    """

    def __init__(self, rotation: float, stretch: float, jitter: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rotation, self.stretch, self.jitter = rotation, stretch, jitter
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, landmarks: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return landmarks
        noise = keras.random.normal((ops.shape(landmarks)[0], 23, 3), seed=self.seed_generator)
        bones = _multiply(TO_BONES, landmarks)
        bones = bones + self.jitter * _compute_lengths(bones) * noise[:, :20]
        # Cayley's rotation, for the half angles in `axis`.
        axis = noise[:, 20] * (math.radians(self.rotation) / 2)
        cross = ops.tensordot(axis, ops.convert_to_tensor(GENERATORS), 1)
        turned = ops.matmul(bones, cross + ops.matmul(cross, cross))
        bones = bones + turned * 2 / (1 + ops.sum(ops.square(axis), axis=1))[:, None, None]
        mirror = ops.where(noise[:, 21:22, :1] > 0, ops.array([-1.0, 1.0, 1.0]), ops.ones(3))
        scales = ops.exp(self.stretch * noise[:, 22:] * ops.array([1.0, 1.0, 2.0]))
        return _multiply(TO_LANDMARKS, bones * mirror * scales)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("caps_keras")
class BonePoses(keras.layers.Layer):
    """(batch, 20, 50): each bone's end, its direction, its distance to each landmark, and its angles.

    The angles are to each other bone, as cosines. None of this changes with the hand's position or size.
    """

    def call(self, landmarks: Tensor) -> Tensor:
        points = normalize_landmarks(landmarks)
        bones = _multiply(TO_BONES, points)
        directions = bones / _compute_lengths(bones)
        distances = _compute_lengths(points[:, 1:, None] - points[:, None])[..., 0]
        cosines = ops.matmul(directions, ops.swapaxes(directions, 1, 2))
        parts = points[:, 1:], directions, 3 * bones, ops.log(distances + 0.1), cosines
        return ops.concatenate(parts, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 20, 50)
