"""A trained model's accuracy on rotated and shifted images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from caps_keras import tasks
from caps_keras.datasets.decoding import lazy
from caps_keras.inference.scoring import compute_outputs, load_features
from caps_keras.progress import create_console

# Degrees, and percent of the image's side.
CHANGES = {"rotation": (0, 15, 30, 45), "shift": (0, 6, 12, 25)}
MAX_IMAGES, MAX_LARGE_IMAGES = 300, 40


def transform_images(images: np.ndarray, change: str, amount: float) -> np.ndarray:
    """The images rotated or shifted, in each direction in turn. Their edges fill the gaps."""

    def transform_image(n: int) -> np.ndarray:
        if change == "rotation":
            return np.asarray(
                ndimage.rotate(images[n], amount * (-1) ** n, reshape=False, order=1, mode="nearest")
            )
        steps = np.array([(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)][n % 4]) * images.shape[1:]
        return np.asarray(ndimage.shift(images[n], np.round(steps * amount / 100), order=0, mode="nearest"))

    return (
        lazy.map_in_parallel(transform_image, np.arange(len(images)), images.shape[1:]) if amount else images
    )


def measure_robustness(model: Any, images: lazy.Images, labels: np.ndarray) -> Iterator[dict[str, Any]]:
    indices = (
        np.linspace(
            0, len(labels) - 1, min(len(labels), MAX_LARGE_IMAGES if model.has_hand_stage else MAX_IMAGES)
        )
        .round()
        .astype(int)
    )
    images, labels = images[indices], labels[indices]
    for change, amounts in CHANGES.items():
        for amount in amounts:
            rows = model.preprocessor.convert_images(transform_images(images, change, amount))
            if (frozen_part := model.get_frozen_part()) is not None:  # whose features the seeds share
                rows = load_features(frozen_part, rows, create_console(quiet=True))
            scores = compute_outputs(
                model.get_trainable_part(), rows.__getitem__, np.arange(len(rows))
            ).scores
            accuracy = tasks.create_task(model).compute_accuracy(labels, scores)
            yield {"change": change, "amount": amount, "images": len(indices), "accuracy": accuracy}
