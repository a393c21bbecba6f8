"""Random changes to batches of images (n, height, width, channels), in uint8.

The host draws a few parameters for each image, so that a seed gives the same changes on every backend.
The same functions then change the pixels with `xp`: `keras.ops` inside a compiled step, or else NumPy.
"""

import math
from types import ModuleType

import numpy as np
from numpy.random import Generator

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.datasets.generated.warping import create_rotation_matrices
from caps_keras.training.config.recipe import Distortion, Recipe

# The temporaries of this many values stay in a CPU's cache.
CHUNK_SIZE = 50_000


def draw_parameters(recipe: Recipe, shape: Shape, random: Generator) -> np.ndarray:
    """The float32 parameters, a row for each image, of the changes to a batch of `shape`."""
    limits = recipe.distortion or Distortion()
    # The order of the draws is part of a run's result, so a stored run depends on it to resume.
    parts = [_draw_affine_maps(recipe, limits, shape, random)]
    if limits.changes_light:
        parts.append(_draw_light(limits, shape, random))
    if limits.erase:
        parts.append(_draw_squares(limits, shape, random))
    return np.hstack(parts, dtype="float32")


def apply_augmentation(xp: ModuleType, images: Tensor, recipe: Recipe, parameters: Tensor) -> Tensor:
    """`images` with the changes that `draw_parameters` drew for the same `recipe`."""
    limits, channels = recipe.distortion or Distortion(), images.shape[-1]
    # Planes of shape (n, channels, height, width) keep the long axes innermost, where they are vectorised.
    x, parameters = xp.transpose(images, (0, 3, 1, 2)), parameters[:, :, None, None]
    if limits.changes_geometry or recipe.max_shift or recipe.mirror:
        x = _warp_planes(xp, x, parameters[:, :6], interpolate=limits.changes_geometry)
    if limits.changes_light:
        x = _adjust_light(xp, _cast(xp, x, "float32"), parameters[:, 6 : 9 + channels])
    if limits.changes_light or limits.changes_geometry:
        x = _cast(xp, xp.round(xp.clip(x, 0, 255)), "uint8")
    if limits.erase:
        x = _erase_squares(xp, x, parameters[:, -3 - channels :])
    return xp.transpose(x, (0, 2, 3, 1))


def augment_on_host(images: np.ndarray, recipe: Recipe, parameters: np.ndarray) -> np.ndarray:
    """`apply_augmentation` with NumPy, a few images at a time."""
    chunk_count = min(len(images), math.ceil(images.size / CHUNK_SIZE))
    chunks = zip(np.array_split(images, chunk_count), np.array_split(parameters, chunk_count), strict=True)
    return np.concatenate([apply_augmentation(np, x, recipe, rows) for x, rows in chunks])


def _cast(xp: ModuleType, x: Tensor, dtype: str) -> Tensor:
    return x.astype(dtype, copy=False) if xp is np else xp.cast(x, dtype)


def _draw_affine_maps(recipe: Recipe, limits: Distortion, shape: Shape, random: Generator) -> np.ndarray:
    """Each image's 2x3 matrix from an output pixel's (x, y, 1) to its source, both relative to the centre."""
    count, height, width, _ = shape
    maps = np.tile(np.eye(3), (count, 1, 1))
    if recipe.max_shift:
        maps[:, :2, 2] = random.integers(0, 2 * recipe.max_shift + 1, (count, 2))[:, ::-1] - recipe.max_shift
    if recipe.mirror:
        maps[random.random(count) < 0.5, 0, 0] = -1
    if limits.changes_geometry:
        scales = _draw_factors(limits.zoom, (count, 1, 1), random)
        scales = scales * _draw_factors(limits.zoom / 6, (count, 1, 2), random)
        motions = np.tile(np.eye(3), (count, 1, 1))
        motions[:, :2, :2] = (
            create_rotation_matrices(random.uniform(-limits.rotation, limits.rotation, (count,))) * scales
        )
        motions[:, :2, 2] = random.uniform(-limits.shift, limits.shift, (count, 2)) * (width, height)
        maps = maps @ np.linalg.inv(motions)
    return maps[:, :2].reshape(count, 6)


def _warp_planes(xp: ModuleType, planes: Tensor, maps: Tensor, interpolate: bool) -> Tensor:
    """Sample each pixel's source, bilinearly if `interpolate`. The edge pixels extend beyond the image."""
    _, channels, height, width = planes.shape
    x = xp.arange(width, dtype="float32") - (width - 1) / 2
    y = xp.arange(height, dtype="float32")[:, None] - (height - 1) / 2
    xx, xy, x_offset, yx, yy, y_offset = xp.split(maps, 6, axis=1)
    columns = xp.clip(xx * x + (xy * y + x_offset + (width - 1) / 2), 0, width - 1)
    rows = xp.clip(yx * x + (yy * y + y_offset + (height - 1) / 2), 0, height - 1)
    left, top = _cast(xp, columns, "int32"), _cast(xp, rows, "int32")
    starts = xp.reshape(xp.arange(xp.shape(planes)[0] * channels, dtype="int32"), (-1, channels, 1, 1))
    indices = starts * (height * width) + (top * width + left)
    if not interpolate:
        return xp.take(xp.ravel(planes), indices)
    # Beyond the last column or row, a neighbour has the weight 0.
    values = xp.pad(xp.ravel(_cast(xp, planes, "float32")), [(0, width + 1)])
    upper_left, upper_right, lower_left, lower_right = (
        xp.take(values[offset:], indices) for offset in (0, 1, width, width + 1)
    )
    across, down = columns - xp.floor(columns), rows - xp.floor(rows)
    upper = upper_left + across * (upper_right - upper_left)
    lower = lower_left + across * (lower_right - lower_left)
    return upper + down * (lower - upper)


def _draw_light(limits: Distortion, shape: Shape, random: Generator) -> np.ndarray:
    """Each image's gamma, contrast, saturation, and gain for each channel."""
    count, *_, channels = shape
    gamma, brightness, contrast = _draw_factors(limits.light, (3, count, 1), random)
    saturation = _draw_factors(limits.colour, (count, 1), random)
    gains = brightness * _draw_factors(limits.colour / 3, (count, channels), random)
    return np.hstack([gamma, contrast, saturation, gains])


def _adjust_light(xp: ModuleType, x: Tensor, parameters: Tensor) -> Tensor:
    gamma, contrast, saturation, gains = xp.split(parameters, [1, 2, 3], axis=1)
    # exp and log are vectorised on a CPU, and power is not.
    x = xp.exp(gamma * xp.log(xp.maximum(x / 255, 1e-12)))
    x = (saturation * x + (1 - saturation) * xp.mean(x, axis=1, keepdims=True)) * (255 * gains)
    return contrast * x + (1 - contrast) * xp.mean(x, axis=(1, 2, 3), keepdims=True)


def _draw_squares(limits: Distortion, shape: Shape, random: Generator) -> np.ndarray:
    """Each image's square to erase: its top, left, side and colour. Every second image has the side 0."""
    count, height, width, channels = shape
    squares = np.zeros((count, 3 + channels))
    for square in squares[::2]:
        side = round(random.uniform(0.5, 1) * limits.erase * min(height, width))
        top, left = random.integers(height - side + 1), random.integers(width - side + 1)
        square[:] = top, left, side, *random.integers(256, size=(channels,))
    return squares


def _erase_squares(xp: ModuleType, x: Tensor, squares: Tensor) -> Tensor:
    top, left, side, colour = xp.split(squares, [1, 2, 3], axis=1)
    rows = xp.arange(x.shape[2], dtype="float32")[:, None] - top
    columns = xp.arange(x.shape[3], dtype="float32") - left
    return xp.where(
        (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side), _cast(xp, colour, "uint8"), x
    )


def _draw_factors(amount: float, shape: Shape, random: Generator) -> np.ndarray:
    """Between 1 / (1 + amount) and 1 + amount, as likely to shrink as to grow."""
    return np.asarray((1 + amount) ** random.uniform(-1, 1, shape))
