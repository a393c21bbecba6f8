"""The convolutional fully connected layer."""

import math
from typing import Any

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.ops.windows import compute_output_size, unfold_windows


@keras.saving.register_keras_serializable("caps_keras")
class CFCLayer(keras.layers.Layer):
    """Turns each window of a feature map into one vector, with a dense layer of the window's own.

    Maps (batch, *positions, channels) to (batch, windows, capsule_dim), windows in row order. The feature
    map has one, two or three axes of positions. The vectors are not squashed: follow the layer
    with `Squash`.

    Args:
        capsule_dim: The size of each vector, the paper's D.
        kernel_size: The side of a window, the paper's K. Windows move by one position.

    Raises:
        ValueError: If the size of the feature map is unknown, or below `kernel_size`.

    Examples:
        >>> CFCLayer(8, kernel_size=2)(keras.ops.ones((2, 6, 6, 32))).shape[1:] == (25, 8)
        True

    Reference: Shiri and Baniasadi, "Convolutional Fully-Connected Capsule Network", equations 5-8.
    """

    def __init__(self, capsule_dim: int = 8, kernel_size: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.capsule_dim = checks.validate_integer("capsule_dim", capsule_dim)
        self.kernel_size = checks.validate_integer("kernel_size", kernel_size)
        self.input_spec = keras.InputSpec(min_ndim=3, max_ndim=5)

    def build(self, input_shape: Shape) -> None:
        windows = self.compute_output_shape(input_shape)[1]
        fan_in = self.kernel_size ** (len(input_shape) - 2) * input_shape[-1]
        shape = (windows, fan_in, self.capsule_dim)
        checks.validate_weight_count(f"A CFC layer over {windows:,} windows", shape, "Use smaller images.")
        self.kernel = self.add_weight(shape, keras.initializers.RandomNormal(0, fan_in**-0.5), name="kernel")
        self.bias = self.add_weight((windows, self.capsule_dim), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        windows = unfold_windows(inputs, (self.kernel_size,) * (len(inputs.shape) - 2))
        windows = ops.reshape(windows, (-1, *self.kernel.shape[:2]))
        return ops.swapaxes(ops.matmul(ops.swapaxes(windows, 0, 1), self.kernel), 0, 1) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, _ = input_shape
        if None in sides or min(sides) < self.kernel_size:
            minimum, actual = ("x".join(map(str, x)) for x in ([self.kernel_size] * len(sides), sides))
            raise ValueError(
                f"CFCLayer needs a feature map of a known size, at least {minimum}, not {actual}."
            )
        return (
            batch,
            math.prod(compute_output_size(side, self.kernel_size) for side in sides),
            self.capsule_dim,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "capsule_dim": self.capsule_dim, "kernel_size": self.kernel_size}
