"""From raw pixels to what a backbone was trained on, inside the model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image


@keras.saving.register_keras_serializable("baselines")
class Preprocessing(keras.layers.Layer):
    """Stretches grey or RGB images to `size`, and normalises each colour.

    Pixels run from 0 to 255. An image that stays near 0..1 is on that scale.
    """

    def __init__(self, size: int, mean: Sequence[float], std: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.size, self.mean, self.std = size, tuple(mean), tuple(std)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if input_shape[-1] not in (1, 3):
            raise ValueError(f"A backbone takes grey or RGB images, not {input_shape[-1]} channels.")

    def call(self, images: Any) -> Any:
        images = ops.cast(images, "float32")
        maximum = ops.max(images, axis=(1, 2, 3), keepdims=True)
        images = images / ops.where(maximum <= 1.25, 1.0, 255.0)
        images = stretch_images(images, (self.size, self.size))
        return (images - ops.array(self.mean, "float32")) / ops.array(self.std, "float32")

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.size, self.size, 3)


def stretch_images(images: Any, sides: Sequence[int]) -> Any:
    """Pillow's antialiased bilinear resampling as matrix products, which are the same on every backend."""
    for axis, side in enumerate(sides, 1):
        if (input_side := images.shape[axis]) != side:
            identity = Image.fromarray(np.eye(input_side, dtype="float32"))
            matrix = ops.array(np.array(identity.resize((side, input_side), Image.Resampling.BILINEAR)))
            rows = ops.matmul(ops.moveaxis(images, axis, -1), ops.cast(matrix, images.dtype))
            images = ops.moveaxis(rows, -1, axis)
    return images
