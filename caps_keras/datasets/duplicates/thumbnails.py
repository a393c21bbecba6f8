"""Images of any size and channel count as small planes of one size, for comparison by content."""

import functools
from collections.abc import Callable

import numpy as np

from caps_keras.datasets.duplicates.batches import map_batches

PLANE_SIZE, THUMBNAIL_SIZE = 32, 12


def extract_planes(images: np.ndarray) -> np.ndarray:
    """uint8 `images` as float32 (n, at most 3, PLANE_SIZE, PLANE_SIZE), without letterbox bars."""
    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2), "float32")
    if planes.shape[1] > 3:
        planes = np.stack([band.mean(1) for band in np.array_split(planes, 3, axis=1)], axis=1)
    contrast = np.abs(planes - planes[:, :, :1, :1]).max(1)
    rows, columns = _build_trim_matrices(contrast), _build_trim_matrices(contrast.mT)
    return np.asarray(rows[:, None] @ planes @ columns[:, None].mT)


def resample_planes(planes: np.ndarray, size: int, sigma: float, margin: int = 0) -> np.ndarray:
    """Square `planes` less a `margin`, blurred by `sigma` input pixels and sampled at `size` x `size`."""
    length = planes.shape[-1]
    matrix = build_resampling_matrix(length, margin, length - margin, size, sigma)
    return np.asarray(matrix @ (planes.reshape(-1, length) @ matrix.T).reshape(*planes.shape[:-1], size))


def normalize_rows(values: np.ndarray, epsilon: float) -> np.ndarray:
    """Each item of `values` flattened, with mean 0 and a norm of at most 1."""
    rows = values.reshape(len(values), -1).astype("float32")
    rows -= rows.mean(1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None] + epsilon
    return rows


def compute_differences(
    thumbnails: np.ndarray, pairs: np.ndarray, reduce: Callable[..., np.ndarray]
) -> np.ndarray:
    """`reduce` of the absolute pixel differences of each of `pairs` (2, n) of uint8 `thumbnails`."""

    def compare_batch(rows: slice) -> tuple[np.ndarray]:
        first, second = thumbnails[pairs[:, rows]]
        return (reduce(np.maximum(first, second) - np.minimum(first, second), axis=(1, 2, 3)),)

    return map_batches(compare_batch, pairs.shape[1], 4096)[0] if pairs.size else np.empty(0)


def _build_trim_matrices(contrast: np.ndarray) -> np.ndarray:
    """For each image, the matrix that resamples the rows between its top and bottom bars.

    `contrast` is each pixel's difference from the image's corner pixel.
    """
    length, has_content = contrast.shape[1], contrast.mean(2) > 5
    start, stop = has_content.argmax(1), length - has_content[:, ::-1].argmax(1)
    # Unlike the background around an object, bars are equally thick and end in straight edges.
    edges = contrast[np.arange(len(contrast)), [start, stop - 1]]
    has_bars = (np.abs(start - (length - stop)) <= 1) & ((edges > 8).mean((0, 2)) > 0.55)
    bounds = np.where(has_bars, [start, stop], [[0], [length]]).T.tolist()
    sigma = 0.4 * max(1, length / PLANE_SIZE)
    return np.stack([build_resampling_matrix(length, *pair, PLANE_SIZE, sigma) for pair in bounds])


@functools.lru_cache(256)
def build_resampling_matrix(length: int, start: int, stop: int, size: int, sigma: float) -> np.ndarray:
    """Gaussian weights (size, length) that sample the range from `start` to `stop` evenly."""
    centres = start + (np.arange(size) + 0.5) * (stop - start) / size - 0.5
    weights = np.exp(-0.5 * np.square((np.arange(length) - centres[:, None]) / sigma))
    weights[:, :start] = weights[:, stop:] = 0
    weights[weights < 1e-6] = 0  # subnormal floats are slow
    return np.asarray(weights / weights.sum(1, keepdims=True), "float32")
