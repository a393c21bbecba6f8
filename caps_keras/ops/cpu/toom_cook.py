"""Toom-Cook (Winograd) transforms for one axis of a convolution.

A tile of m outputs under a kernel of r taps needs m + r - 1 products instead of m * r: evaluate
at that many points, multiply, and interpolate. A strided convolution is the sum of one such
convolution for each stride phase, so the phases' points are concatenated.
"""

import functools
from dataclasses import dataclass

import numpy as np

from caps_keras.ops.windows import compute_output_size


@dataclass(frozen=True, eq=False)
class AxisTransform:
    """The outputs of tile t are `output_matrix @ ((kernel_matrix @ kernel) * (input_matrix[:, t] @ x))`."""

    input_matrix: np.ndarray  # (point_count, tile_count, input size)
    kernel_matrix: np.ndarray  # (point_count, kernel size)
    output_matrix: np.ndarray  # (tile_size, point_count)
    point_count: int
    tile_count: int
    tile_size: int
    output_size: int  # the last tile may extend beyond it
    error_growth: float  # the rounding error relative to that of the direct sum


@functools.cache
def create_axis_transform(input_size: int, kernel_size: int, stride: int, tile_size: int) -> AxisTransform:
    output_size = compute_output_size(input_size, kernel_size, stride)
    tile_count = -(-output_size // tile_size)
    # Rows beyond `input_size` are zero, which pads the last tile.
    input_selector = np.eye(stride * tile_count * tile_size + kernel_size, input_size)
    input_blocks, kernel_blocks, output_blocks = [], [], []
    for phase in range(min(stride, kernel_size)):
        tap_selector = np.eye(kernel_size)[phase::stride]
        point_count = tile_size + len(tap_selector) - 1
        windows = np.arange(point_count)[:, None] + tile_size * np.arange(tile_count)
        interpolation = np.linalg.inv(_create_vandermonde(point_count, point_count))
        input_blocks.append(np.tensordot(interpolation.T, input_selector[phase::stride][windows], 1))
        kernel_blocks.append(_create_vandermonde(point_count, len(tap_selector)) @ tap_selector)
        output_blocks.append(_create_vandermonde(point_count, tile_size).T)
    b, g, a = np.concatenate(input_blocks), np.concatenate(kernel_blocks), np.hstack(output_blocks)
    variance = a**2 @ ((b[:, 0] ** 2).sum(1) * (g**2).sum(1)) / kernel_size
    return AxisTransform(b, g, a, len(b), tile_count, tile_size, output_size, float(np.sqrt(variance.max())))


def _create_vandermonde(point_count: int, coefficient_count: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at `point_count` points, the last of them infinity."""
    # Tangents of evenly spaced angles, compressed towards +-1, nearly minimise the rounding error.
    tangents = np.tan(np.pi * (np.arange(1, point_count) / point_count - 0.5))
    points = np.sign(tangents) * np.abs(tangents) ** 0.7
    return np.vstack([np.vander(points, coefficient_count, increasing=True), np.eye(coefficient_count)[-1]])
