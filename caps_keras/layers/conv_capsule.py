"""Capsules that route within the windows of a grid."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.errors import InputError
from caps_keras.layers.capsule import RoutedLayer
from caps_keras.ops.reference.routing import MASKED_LOGIT
from caps_keras.ops.windows import compute_output_size, pad_same, unfold_windows


@keras.saving.register_keras_serializable("caps_keras")
class ConvCapsule2D(RoutedLayer):
    """A `CapsuleLayer` on each window of a grid of capsules, with the same weights for all windows.

    Maps (batch, height, width, types, input_dim) to (batch, rows, columns, num_capsules, capsule_dim).
    `kernel` is (window rows x window columns x types, num_capsules, input_dim, capsule_dim).
    An input's couplings sum to 1 within each window. Under EM routing they do so over all its windows.

    Args:
        num_capsules: The capsule types at each output position.
        capsule_dim: The size of each.
        kernel_size: The window's side, or (rows, columns).
        strides: The distance between windows, or (rows, columns).
        padding: `"valid"` or `"same"`, as for `keras.layers.Conv2D`. Padding has no votes.
        **kwargs: `routing` and the other arguments of `CapsuleLayer`, except `share_weights`.

    Raises:
        InputError: If the size of the grid is unknown, or below `kernel_size`.

    Examples:
        >>> ConvCapsule2D(4, 8, 3, strides=2)(keras.ops.ones((2, 7, 7, 2, 4))).shape[1:] == (3, 3, 4, 8)
        True

    Reference: Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing", 2018.
    """

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: Any = 3,
        strides: Any = 1,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, capsule_dim, share_weights=False, **kwargs)
        self.kernel_size = checks.validate_sizes("kernel_size", kernel_size, 2)
        self.strides = checks.validate_sizes("strides", strides, 2)
        checks.validate_choice("padding", padding, ("valid", "same"))
        self.padding = padding

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        types, input_dim = input_shape[-2:]
        self.input_spec = keras.InputSpec(ndim=5, axes={-2: types, -1: input_dim})
        self._build_weights(math.prod(self.kernel_size) * types, input_dim)

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, types, input_dim = inputs.shape
        _, rows, columns, *capsule_shape = self.compute_output_shape(inputs.shape)
        grid, mask = ops.reshape(inputs, (-1, height, width, types * input_dim)), None
        # Zero votes are enough for every other routing.
        if self.padding == "same" and self.algorithm.config.softmax_over == "inputs":
            mask = self._unfold_grid(ops.ones_like(inputs[..., 0]), 1)[..., 0] > 0
        votes = self._create_votes(self._unfold_grid(grid, input_dim), mask)
        votes.merge_windows = functools.partial(self._merge_windows, rows, columns)
        votes.input_count = height * width * types / (rows * columns)  # windows share their inputs
        return ops.reshape(self.algorithm.compute_capsules(votes), (-1, rows, columns, *capsule_shape))

    def _unfold_grid(self, grid: Tensor, dim: int) -> Tensor:
        """(batch x windows, 1, inputs of a window, dim)."""
        grid = pad_same(grid, self.kernel_size, self.strides) if self.padding == "same" else grid
        return ops.reshape(
            unfold_windows(grid, self.kernel_size, self.strides), (-1, 1, self.kernel.shape[0], dim)
        )

    def _merge_windows(self, rows: int, columns: int, logarithms: Tensor) -> Tensor:
        """`Votes.merge_windows`, on a grid with a row for each row of each window, and columns likewise."""
        (kernel_rows, kernel_columns), input_count = self.kernel_size, self.kernel.shape[0]
        row_size = input_count // kernel_rows
        x = ops.swapaxes(ops.reshape(logarithms, (-1, columns, kernel_rows, row_size)), 1, 2)
        x = ops.reshape(x, (-1, rows * kernel_rows, columns * kernel_columns, row_size // kernel_columns))
        for window_count, size, stride in zip((rows, columns), self.kernel_size, self.strides, strict=True):
            coordinates = np.ravel(np.arange(window_count)[:, None] * stride + np.arange(size))
            differs = coordinates[:, None] != coordinates
            indices = np.argsort(differs, axis=1)[:, : math.ceil(size / stride)]
            offsets = MASKED_LOGIT * np.take_along_axis(differs, indices, 1)[..., None, None]
            copies = ops.take(x, indices.astype("int32"), axis=1) + ops.convert_to_tensor(offsets, x.dtype)
            x = ops.swapaxes(ops.logsumexp(copies, axis=2), 1, 2)
        x = ops.swapaxes(ops.reshape(x, (-1, kernel_rows, columns, row_size)), 1, 2)
        return ops.reshape(x, (-1, 1, input_count))

    def count_multiply_adds(self) -> int:
        return self._count_routing_multiply_adds(math.prod(self.output.shape[1:3]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 5 or None in input_shape[1:]:
            raise InputError(
                "ConvCapsule2D needs inputs of a known shape (batch, height, width, types, input_dim), not "
                f"{tuple(input_shape)}. PrimaryCapsules(dim, keep_positions=True) gives that shape."
            )
        sizes = (1, 1) if self.padding == "same" else self.kernel_size
        sides = tuple(map(compute_output_size, input_shape[1:3], sizes, self.strides))
        if min(sides) < 1:
            raise InputError(
                f"ConvCapsule2D needs a grid of at least {sizes}, not {tuple(input_shape[1:3])}."
            )
        return (input_shape[0], *sides, self.num_capsules, self.capsule_dim)

    def get_config(self) -> dict[str, Any]:
        window = {"kernel_size": self.kernel_size, "strides": self.strides, "padding": self.padding}
        return {**super().get_config(), **window}
