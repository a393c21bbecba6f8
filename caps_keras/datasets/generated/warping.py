"""Affine maps of batches of grey images (n, height, width, 1), in uint8."""

import numpy as np
from PIL import Image


def create_rotation_matrices(degrees: np.ndarray) -> np.ndarray:
    """A matrix for each angle: (n, 2, 2)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.moveaxis(np.array([[cos, -sin], [sin, cos]]), -1, 0)


def warp(images: np.ndarray, matrices: np.ndarray, shifts: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Draw each image on a black canvas of `size`. Its point p, (x, y) from the centre, lands at
    `matrix @ p + shift` from the canvas's centre."""
    _, height, width, _ = images.shape
    inverses = np.linalg.inv(matrices)
    origins = np.array([[width], [height]]) / 2 - inverses @ (shifts + np.array(size[::-1]) / 2)[..., None]
    coefficients = np.concatenate([inverses, origins], axis=-1).reshape(-1, 6).tolist()

    def warp_one(image: np.ndarray, row: list[float]) -> np.ndarray:
        affine, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(image[..., 0]).transform(size[::-1], affine, row, bilinear))

    return np.stack([warp_one(image, row) for image, row in zip(images, coefficients, strict=True)])[
        ..., None
    ]
