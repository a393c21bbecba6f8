"""The capsule layers that have no weights."""

import math
from typing import Any

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.losses import to_multi_hot
from caps_keras.ops.capsules import length, squash, squash_exponentially


@keras.saving.register_keras_serializable("caps_keras")
class Squash(keras.layers.Layer):
    """Shrinks each vector along the last axis to a length below 1.

    Args:
        exponential: Give the length 1 - exp(-|s|), as Efficient-CapsNet does, and not |s|^2 / (1 + |s|^2).

    Examples:
        >>> tuple(Squash()(keras.ops.ones((2, 36, 8))).shape)
        (2, 36, 8)
    """

    def __init__(self, *, exponential: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.exponential, self.supports_masking = exponential, True

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast((squash_exponentially if self.exponential else squash)(inputs), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "exponential": self.exponential}


@keras.saving.register_keras_serializable("caps_keras")
class PrimaryCapsules(Squash):
    """Cuts a feature map's channels into capsules and squashes them.

    Maps (batch, *positions, channels) to (batch, capsules, capsule_dim).

    Args:
        capsule_dim: The size of each capsule. It must divide the channels.
        keep_positions: Return (batch, *positions, types, capsule_dim), for `ConvCapsule2D` and for a
            `CapsuleLayer` that shares its weights. The positions may then have any size.

    Raises:
        ValueError: If `capsule_dim` does not divide the channels.

    Examples:
        >>> tuple(PrimaryCapsules(8)(keras.ops.ones((2, 6, 6, 16))).shape)
        (2, 72, 8)
    """

    def __init__(self, capsule_dim: int = 8, keep_positions: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.capsule_dim = checks.validate_integer("capsule_dim", capsule_dim)
        self.keep_positions = keep_positions

    def call(self, inputs: Tensor) -> Tensor:
        *_, count, _ = self.compute_output_shape(inputs.shape)
        leading_axes = ops.shape(inputs)[:-1] if self.keep_positions else (-1,)
        return super().call(ops.reshape(inputs, (*leading_axes, count, self.capsule_dim)))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tensor:
        if previous_mask is None or self.keep_positions:
            return previous_mask
        positions = ops.reshape(previous_mask, (-1, math.prod(inputs.shape[1:-1])))
        return ops.repeat(positions, inputs.shape[-1] // self.capsule_dim, axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *positions, channels = input_shape
        types, remainder = divmod(channels, self.capsule_dim)
        if remainder:
            raise ValueError(f"{channels} channels cannot be cut into capsules of {self.capsule_dim}.")
        if self.keep_positions:
            return (batch, *positions, types, self.capsule_dim)
        if None in positions:
            raise ValueError(f"Inputs of shape {tuple(input_shape)} need `keep_positions=True`.")
        return (batch, math.prod(positions) * types, self.capsule_dim)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "capsule_dim": self.capsule_dim,
            "keep_positions": self.keep_positions,
        }


@keras.saving.register_keras_serializable("caps_keras")
class Length(keras.layers.Layer):
    """Maps capsules (batch, classes, dim) to their lengths (batch, classes), in float32.

    Examples:
        >>> tuple(Length()(keras.ops.ones((2, 10, 16))).shape)
        (2, 10)
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def call(self, inputs: Tensor) -> Tensor:
        return length(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[:-1]


@keras.saving.register_keras_serializable("caps_keras")
class Mask(keras.layers.Layer):
    """Zeroes all capsules (batch, classes, dim) but those of `labels`, or else all but the longest.

    Call it as `Mask()(capsules)` or `Mask()(capsules, labels)`, with integer, one-hot or multi-hot
    labels.

    Examples:
        >>> tuple(Mask()(keras.ops.ones((2, 10, 16))).shape)
        (2, 10, 16)
    """

    def __init__(self, **kwargs: Any) -> None:
        # 16 bits would round large class numbers.
        super().__init__(**{"autocast": False, **kwargs})

    def call(self, capsules: Tensor, labels: Tensor = None) -> Tensor:
        if labels is None:
            labels = ops.argmax(length(capsules), axis=-1)
        mask = ops.cast(to_multi_hot(labels, capsules.shape[1]), capsules.dtype)
        return capsules * ops.expand_dims(mask, -1)

    def compute_output_shape(self, capsules_shape: Shape) -> Shape:
        return capsules_shape


@keras.saving.register_keras_serializable("caps_keras")
class CapsuleDropout(keras.layers.Dropout):
    """In training, drops whole capsules of (batch, ..., dim) and scales the rest by 1 / (1 - rate).

    Args:
        rate: The probability that a capsule is dropped.
        seed: Of the random generator.

    Examples:
        >>> tuple(CapsuleDropout(0.1)(keras.ops.ones((2, 36, 8))).shape)
        (2, 36, 8)
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(rate, seed=seed, **{**kwargs, "noise_shape": None})

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        noise_shape = (*[None] * (len(inputs.shape) - 1), 1)
        return keras.random.dropout(inputs, self.rate, noise_shape, self.seed_generator)
