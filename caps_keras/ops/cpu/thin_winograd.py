"""The forward convolution of a few channels into many, by Winograd tiles along the rows alone.

With so few channels, tiles along both axes leave matrix products too small to amortise their transforms.
Here the columns stay unfolded in the product, and a loop over the images keeps each result in the cache.
"""

import functools

from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.ops import loops
from caps_keras.ops.cpu.toom_cook import AxisTransform, create_axis_transform
from caps_keras.ops.cpu.winograd import CACHE_COST, MAX_ERROR_GROWTH, TILE_SIZES, apply_matrix
from caps_keras.ops.windows import compute_output_size, unfold_windows

# The products of one image must fit in a last-level cache.
MAX_PRODUCT_COUNT = 4_000_000


@functools.cache
def find_row_transform(image_shape: Shape, kernel_shape: Shape) -> AxisTransform | None:
    """The transform of least cost within `MAX_ERROR_GROWTH`, or None if the direct method costs less."""
    (height, width, _), (kernel_height, kernel_width, channels, filters) = image_shape, kernel_shape
    output_width, strip_size = compute_output_size(width, kernel_width), kernel_width * channels

    def estimate_cost(rows: AxisTransform) -> int:
        product_cost = rows.tile_count * output_width * (strip_size + rows.tile_size + CACHE_COST)
        return int(rows.point_count * (product_cost + strip_size * (kernel_height + CACHE_COST)))

    direct_cost = compute_output_size(height, kernel_height) * output_width * kernel_height * strip_size
    candidates = (create_axis_transform(height, kernel_height, 1, size) for size in TILE_SIZES)
    usable = [
        rows
        for rows in candidates
        if rows.error_growth <= MAX_ERROR_GROWTH
        and rows.point_count * rows.tile_count * output_width * filters <= MAX_PRODUCT_COUNT
        and estimate_cost(rows) < direct_cost
    ]
    return min(usable, key=estimate_cost, default=None)


def thin_winograd_conv(x: Tensor, kernel: Tensor, rows: AxisTransform) -> Tensor:
    """Convolve `x` (batch, height, width, channels) with `kernel` (rows, columns, channels, filters)."""
    _, kernel_width, channels, filters = kernel.shape
    kernel_rows = ops.reshape(apply_matrix(rows.kernel_matrix, kernel), (rows.point_count, -1, filters))

    def convolve_image(image: Tensor) -> Tensor:
        strips = apply_matrix(rows.input_matrix, image)
        strips = ops.reshape(strips, (rows.point_count, rows.tile_count, -1, channels))
        windows = unfold_windows(strips, (1, kernel_width))
        windows = ops.reshape(windows, (rows.point_count, -1, kernel_width * channels))
        y = apply_matrix(rows.output_matrix, ops.matmul(windows, kernel_rows))
        y = ops.swapaxes(ops.reshape(y, (rows.tile_size, rows.tile_count, -1)), 0, 1)
        return ops.reshape(y, (rows.tile_count * rows.tile_size, -1, filters))[: rows.output_size]

    return loops.map_images(convolve_image, x)
