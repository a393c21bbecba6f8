"""Generated images with known copies and frames."""

import numpy as np
from scipy import ndimage

from caps_keras.datasets import ImageData


def make_photos(count, seed=0, shape=(32, 32, 3)):
    """Independent images with structure at two scales."""
    noise = np.random.default_rng(seed).normal(size=(2, count, *shape))
    fine, coarse = (
        ndimage.gaussian_filter(x, s, axes=(1, 2)) for x, s in zip(noise, (1.2, 3.5), strict=True)
    )
    return (120 + 50 * fine + 330 * coarse).clip(0, 255).astype("uint8")


def make_video(frame_count, seed=0):
    """A disc that moves along an arc, in front of a static background with sensor noise."""
    angles = np.linspace(0, 4.5, frame_count)[:, None, None]
    rows, columns = np.mgrid[:32, :32] - 16
    opacity = (7 - np.hypot(rows - 9 * np.sin(angles), columns - 9 * np.cos(angles))).clip(0, 1)[..., None]
    noise = np.random.default_rng(seed).normal(0, 2, (frame_count, 32, 32, 3))
    return (make_photos(1, seed) * (1 - opacity) + 20 * opacity + noise).clip(0, 255).astype("uint8")


def make_data(images, labels, **fields):
    labels = np.asarray(labels)
    class_count = labels.shape[1] if labels.ndim == 2 else labels.max() + 1
    fields = {"parts": np.full(len(labels), "train"), **fields}
    return ImageData(np.asarray(images), labels, class_names=tuple(map(str, range(class_count))), **fields)
