"""Unpadded 2-D convolution by Winograd tiles, as matrix products.

The rows are transformed once. Each row point is then a 1-D convolution along the columns, small
enough to transform, multiply and transform back within a cache.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from keras import ops

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Backward, Pair, Shape, Tensor
from caps_keras.ops import loops
from caps_keras.ops.cpu.toom_cook import AxisTransform, create_axis_transform

TILE_SIZES = range(1, 9)
# Keeps float32 results within about 2e-5 of the exact ones, relative to the largest.
MAX_ERROR_GROWTH = 270
# The time to write and read back one element, in multiply-adds of a large matrix product.
MEMORY_COST = 130
CACHE_COST = 30
# The same, for the transformed rows, which are written and read sequentially.
ROW_COST = 60
# From this many elements, a matrix gets a separate product instead of a batched one.
MIN_UNBATCHED_SIZE = 128 * 128


class Tiling(NamedTuple):
    cost: int  # estimated time, in multiply-adds
    rows: AxisTransform
    columns: AxisTransform


@functools.cache
def find_best_tiling(input_shape: Shape, kernel_shape: Shape, strides: Pair) -> Tiling | None:
    """The tiling of least cost within `MAX_ERROR_GROWTH`, or None."""
    batch_size, height, width, channels = input_shape
    kernel_height, kernel_width, _, filters = kernel_shape

    def estimate_cost(rows: AxisTransform, columns: AxisTransform) -> int:
        strip_count = batch_size * rows.point_count * rows.tile_count
        product_count = strip_count * columns.point_count * columns.tile_count
        kernel_cost = kernel_width * (kernel_height + ROW_COST) + columns.point_count * CACHE_COST
        return int(
            strip_count * width * channels * (height + ROW_COST)
            + rows.point_count * kernel_cost * channels * filters
            + product_count * (channels * (filters + width + CACHE_COST) + filters * CACHE_COST)
            + strip_count * columns.tile_count * columns.tile_size * filters * MEMORY_COST
        )

    pairs = itertools.product(
        [create_axis_transform(height, kernel_height, strides[0], size) for size in TILE_SIZES],
        [create_axis_transform(width, kernel_width, strides[1], size) for size in TILE_SIZES],
    )
    accurate = [(r, c) for r, c in pairs if r.error_growth * c.error_growth <= MAX_ERROR_GROWTH]
    return min((Tiling(estimate_cost(*pair), *pair) for pair in accurate), key=lambda t: t.cost, default=None)


def winograd_conv(x: Tensor, kernel: Tensor, rows: AxisTransform, columns: AxisTransform) -> Tensor:
    """Convolve `x` (batch, height, width, channels) with `kernel` (rows, columns, channels, filters)."""
    (_, _, width, channels), filters, batch_size = x.shape, kernel.shape[-1], ops.shape(x)[0]

    def transform_inputs(x_row: Tensor) -> Tensor:
        strips = ops.reshape(x_row, (rows.tile_count, width, -1))
        points = apply_matrix(columns.input_matrix, ops.swapaxes(strips, 0, 1))
        return ops.reshape(points, (columns.point_count, -1, channels))

    def transform_kernel(kernel_row: Tensor) -> Tensor:
        return ops.reshape(
            apply_matrix(columns.kernel_matrix, kernel_row), (columns.point_count, channels, filters)
        )

    def convolve_rows(x_rows: Tensor, kernel_rows: Tensor) -> tuple[Tensor, Backward]:
        def convolve_row(row: Tensor) -> Tensor:
            points = _multiply_points(transform_inputs(x_rows[row]), transform_kernel(kernel_rows[row]))
            return apply_matrix(columns.output_matrix, points)

        def backward(dy: Tensor) -> tuple[Tensor, ...]:
            dy_rows = apply_matrix(rows.output_matrix.T, _split_tiles(dy, rows, columns))

            def compute_gradients(x_row: Tensor, kernel_row: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
                dy_points = apply_matrix(columns.output_matrix.T, dy_rows[row])
                dy_points = ops.reshape(dy_points, (columns.point_count, -1, filters))
                d_points = _multiply_points(transform_inputs(x_row), dy_points, transpose_a=True)
                d_kernel_row = apply_matrix(columns.kernel_matrix.T, d_points)
                d_points = _multiply_points(dy_points, transform_kernel(kernel_row), transpose_b=True)
                dx = apply_matrix(columns.input_matrix.reshape(-1, width).T, d_points)
                dx = ops.swapaxes(ops.reshape(dx, (width, rows.tile_count, batch_size * channels)), 0, 1)
                return ops.reshape(dx, (rows.tile_count * width, batch_size * channels)), d_kernel_row

            return loops.replace_rows(compute_gradients, x_rows, kernel_rows)

        y = apply_matrix(rows.output_matrix, loops.map_range(convolve_row, rows.point_count))
        return _merge_tiles(y, rows, columns, batch_size, filters), backward

    # The rows are transformed outside the custom gradient, which would keep `x` itself in memory.
    x_rows = apply_matrix(rows.input_matrix, ops.transpose(x, (1, 2, 0, 3)))
    x_rows = ops.reshape(x_rows, (rows.point_count, rows.tile_count * width, batch_size * channels))
    # The dependency on `x_rows` lets `kernel_rows` reuse the memory of `x`.
    kernel_rows = apply_matrix(rows.kernel_matrix, kernel, after=x_rows)
    kernel_rows = ops.reshape(kernel_rows, (rows.point_count, -1, channels * filters))
    return runtime.call_with_gradient(convolve_rows, x_rows, kernel_rows)


def apply_matrix(matrix: np.ndarray, x: Tensor, after: Tensor = ()) -> Tensor:
    """Multiply the leading axes of `x` by `matrix`, once `after` is computed. The result has two axes."""
    size = matrix.shape[-1]
    constant = ops.convert_to_tensor(matrix.reshape(-1, size).astype("float32"))
    return ops.matmul(loops.add_control_dependency(after, constant), ops.reshape(x, (size, -1)))


def _multiply_points(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """A matrix product for each point, which is the first axis."""

    def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
        a, b = ops.swapaxes(a, -1, -2) if transpose_a else a, ops.swapaxes(b, -1, -2) if transpose_b else b
        return ops.matmul(a, b)

    size = (a.shape[-1] if transpose_a else b.shape[-2]) * b.shape[-1]
    # Without oneDNN, TensorFlow's batched product has half the speed of separate ones.
    if size >= MIN_UNBATCHED_SIZE and runtime.uses_tensorflow_kernels() and not runtime.uses_onednn():
        return ops.stack(list(map(multiply_matrices, ops.unstack(a), ops.unstack(b))))
    return multiply_matrices(a, b)


def _merge_tiles(
    y: Tensor, rows: AxisTransform, columns: AxisTransform, batch_size: Tensor, filters: int
) -> Tensor:
    tile_axes = (rows.tile_size, columns.tile_size, columns.tile_count, rows.tile_count)
    y = ops.transpose(ops.reshape(y, (*tile_axes, batch_size, filters)), (4, 3, 0, 2, 1, 5))
    y = ops.reshape(y, (batch_size, *(axis.tile_count * axis.tile_size for axis in (rows, columns)), filters))
    return y[:, : rows.output_size, : columns.output_size]


def _split_tiles(y: Tensor, rows: AxisTransform, columns: AxisTransform) -> Tensor:
    padding = [(0, axis.tile_count * axis.tile_size - axis.output_size) for axis in (rows, columns)]
    tile_axes = (rows.tile_count, rows.tile_size, columns.tile_count, columns.tile_size)
    y = ops.reshape(ops.pad(y, [(0, 0), *padding, (0, 0)]), (-1, *tile_axes, y.shape[-1]))
    return ops.transpose(y, (2, 4, 3, 1, 0, 5))
