"""Depthwise convolution as one matrix product for each channel.

A channel's kernel is scattered into a dense matrix from input to output positions. That matrix grows with
the fourth power of the side, so a large feature map is split into overlapping tiles that share it.
"""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from caps_keras.backend.runtime import Pair, Tensor, get_batch_size
from caps_keras.ops import reference
from caps_keras.ops.gpu.memory import fits_workspace
from caps_keras.ops.windows import compute_output_size

# Outputs along each axis of a tile.
MAX_TILE_SIZE = 8


class AxisTiling(NamedTuple):
    """Along one axis, `tile_count` tiles that each map `span` inputs to `tile_size` outputs."""

    output_size: int
    tile_count: int
    tile_size: int
    span: int
    stride: int

    def create_selector(self, kernel_size: int, dtype: str) -> Tensor:
        """(taps, span, tile_size): 1 where that tap connects that input to that output."""
        taps, inputs, outputs = np.indices((kernel_size, self.span, self.tile_size))
        return ops.convert_to_tensor((inputs == self.stride * outputs + taps).astype("float32"), dtype)

    def extract_tiles(self, x: Tensor, axis: int) -> Tensor:
        """`x` with `axis` replaced by (tile_count, span)."""
        starts = [self.stride * self.tile_size * tile for tile in range(self.tile_count)]
        padding = [(0, 0)] * len(x.shape)
        padding[axis] = (0, max(0, starts[-1] + self.span - x.shape[axis]))
        x = ops.pad(x, padding)
        return ops.stack([x[(*[slice(None)] * axis, slice(n, n + self.span))] for n in starts], axis)


def plan_tiling(input_size: int, kernel_size: int, stride: int) -> AxisTiling:
    output_size = compute_output_size(input_size, kernel_size, stride)
    tile_count = math.ceil(output_size / MAX_TILE_SIZE)
    tile_size = math.ceil(output_size / tile_count)
    span = stride * (tile_size - 1) + kernel_size
    # Even spans align the matrices' rows to 16 bytes, which the tensor cores need.
    return AxisTiling(output_size, tile_count, tile_size, span + span % 2, stride)


def depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    kernel_height, kernel_width, channels, _ = kernel.shape
    rows, columns = map(plan_tiling, x.shape[1:3], (kernel_height, kernel_width), strides)
    input_count, output_count = rows.span * columns.span, rows.tile_size * columns.tile_size
    tile_count = get_batch_size(x) * rows.tile_count * columns.tile_count
    if not fits_workspace(channels, input_count, max(output_count, tile_count)):
        return reference.depthwise_conv(x, kernel, strides)
    matrices = ops.einsum("rqc,qwx->crwx", kernel[..., 0], columns.create_selector(kernel_width, x.dtype))
    matrices = ops.einsum("crwx,rhy->chwyx", matrices, rows.create_selector(kernel_height, x.dtype))
    # (batch, row tiles, rows, column tiles, columns, channels)
    tiles = rows.extract_tiles(columns.extract_tiles(x, 2), 1)
    tiles = ops.reshape(ops.transpose(tiles, (5, 0, 1, 3, 2, 4)), (channels, -1, input_count))
    y = ops.matmul(tiles, ops.reshape(matrices, (channels, input_count, output_count)))
    y = ops.reshape(y, (channels, -1, rows.tile_count, columns.tile_count, rows.tile_size, columns.tile_size))
    y = ops.transpose(y, (1, 2, 4, 3, 5, 0))
    y = ops.reshape(y, (-1, *(axis.tile_count * axis.tile_size for axis in (rows, columns)), channels))
    return y[:, : rows.output_size, : columns.output_size]
