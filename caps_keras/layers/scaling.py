"""Pixel scaling, kept inside the model so that a saved file needs nothing beside it."""

from typing import Any

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor

# Resampling can push a 0..1 or 0..255 image a little past either end.
OVERSHOOT = 0.25


@keras.saving.register_keras_serializable("caps_keras")
class PixelRange(keras.layers.Layer):
    """Gives images pixels from 0 to 255. An image whose maximum is near 1 or less runs from 0 to 1."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def call(self, images: Tensor) -> Tensor:
        return images * ops.where(ops.max(images, axis=(1, 2, 3), keepdims=True) <= 1 + OVERSHOOT, 255.0, 1.0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("caps_keras")
class PixelScaling(keras.layers.Layer):
    """Scales images (batch, height, width, channels) whose pixels run from 0 to 255.

    Args:
        mode: `"unit"` gives 0 to 1. `"standardize"` gives each image mean 0 and variance 1, which
            dark or flat images need.

    Examples:
        >>> float(PixelScaling()(255 * keras.ops.ones((1, 2, 2, 1)))[0, 0, 0, 0])
        1.0
    """

    def __init__(self, mode: str = "unit", **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        checks.validate_choice("scaling", mode, ("unit", "standardize"))
        self.mode = mode

    def call(self, images: Tensor) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        if self.mode == "unit":
            return images / 255
        centred = images - ops.mean(images, axis=(1, 2, 3), keepdims=True)
        # One grey level of variance keeps a blank image finite.
        return centred * ops.rsqrt(ops.mean(centred * centred, axis=(1, 2, 3), keepdims=True) + 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}
