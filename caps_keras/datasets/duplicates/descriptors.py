"""Short image descriptors that change little under crops, small rotations and changes of brightness."""

import numpy as np
from scipy import linalg

from caps_keras.datasets.duplicates.alignment import build_grid, sample_planes
from caps_keras.datasets.duplicates.thumbnails import (
    PLANE_SIZE,
    THUMBNAIL_SIZE,
    normalize_rows,
    resample_planes,
)

DESCRIPTOR_SIZE = 48
# Signs of the row and column axes: unchanged, mirrored horizontally, mirrored vertically.
FLIPS = ((1, 1), (1, -1), (-1, 1))


def fit_projection(planes: np.ndarray) -> np.ndarray:
    """The feature directions that vary most between `planes`, relative to their variance under distortion."""
    features, distorted = (_compute_features(_crop_planes(x)) for x in (planes, _distort_planes(planes)))
    noise = np.cov(features - distorted, rowvar=False)
    noise += (0.003 * noise.diagonal().mean() + 1e-9) * np.eye(len(noise))
    vectors = linalg.eigh(np.cov(features, rowvar=False), noise)[1]
    return np.asarray(vectors[:, -DESCRIPTOR_SIZE:], "float32")


def compute_descriptors(planes: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """(n, len(FLIPS), DESCRIPTOR_SIZE): a descriptor of each flip of each image."""
    crops = _crop_planes(planes)
    return np.stack([_compute_features(crops[..., ::y, ::x]) @ projection for y, x in FLIPS], axis=1)


def _crop_planes(planes: np.ndarray) -> np.ndarray:
    crops = resample_planes(planes, THUMBNAIL_SIZE, 1.1, margin=2)
    return normalize_rows(crops, epsilon=8).reshape(crops.shape)


def _compute_features(crops: np.ndarray) -> np.ndarray:
    """Coarse colours, edge strength in four directions, and quantiles of brightness and chroma."""
    grey = crops.mean(1, keepdims=True)
    dy, dx = np.gradient(grey, axis=(2, 3))
    edges = resample_planes(np.abs(np.hstack([dy, dx, dx + dy, dx - dy])), 4, 1.5)
    values = np.hstack([grey, (crops - grey)[:, 1:]]).reshape(len(crops), -1, THUMBNAIL_SIZE**2)
    features = resample_planes(crops, 6, 0.9), edges, np.sort(values)[..., 4::15]
    return np.hstack([feature.reshape(len(crops), -1) for feature in features])


def _distort_planes(planes: np.ndarray) -> np.ndarray:
    count, channel_count = planes.shape[:2]
    rng = np.random.default_rng(0)
    zoom_and_rotation = np.exp(rng.normal(0, 0.1, count) + 1j * rng.normal(0, 0.2, count))
    cos, sin, (dy, dx) = zoom_and_rotation.real, zoom_and_rotation.imag, rng.normal(0, 1.5, (2, count))
    warps = np.array([[cos, sin, dy], [-sin, cos, dx]], "float32").transpose(2, 0, 1).repeat(channel_count, 0)
    flat, grid = planes.reshape(-1, PLANE_SIZE, PLANE_SIZE), build_grid(slice(0, PLANE_SIZE))
    warped = sample_planes(flat, warps, grid).reshape(planes.shape)
    return np.asarray((warped * rng.uniform(0.7, 1.3, (count, 1, 1, 1))).clip(0, 255), "float32")
