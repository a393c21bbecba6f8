"""What a model accepts as images and labels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.scaling import OVERSHOOT


def convert_images(images: Tensor, image_shape: Shape) -> Tensor:
    """A tensor (n, *image_shape). Grey images may lack their last axis."""
    images = ops.convert_to_tensor(keras.tree.flatten(images)[0])
    actual = (*images.shape[1:], 1) if len(images.shape) == 3 else tuple(images.shape[1:])
    # TensorFlow may not know a stream's sizes.
    if len(actual) != 3 or any(size not in (None, n) for size, n in zip(actual, image_shape, strict=True)):
        raise ValueError(
            f"Expected a batch of images of shape {image_shape}, not an array of {tuple(images.shape)}."
        )
    return ops.reshape(images, (ops.shape(images)[0], *image_shape))


def validate_images(images: Any) -> None:
    """Reject an array whose values are not pixels. Streams cannot be checked beforehand."""
    if not isinstance(images, np.ndarray) or images.dtype == np.uint8 or images.size == 0:
        return
    low, high = float(images.min()), float(images.max())
    full_scale = 255 if high > 255 / 16 else 1
    if not -OVERSHOOT * full_scale <= low <= high <= (1 + OVERSHOOT) * 255:
        raise ValueError(
            f"Pixels must run from 0 to 255, or from 0 to 1, but these run from {low:g} to {high:g}. "
            "Pass the images as they are: the model scales them itself."
        )


def validate_labels(labels: Any, num_classes: int) -> None:
    """Reject values that are neither class numbers nor rows from 0 to 1. Streams cannot be checked."""
    if not isinstance(labels, list) and not hasattr(labels, "__array__"):
        return
    labels = keras.ops.convert_to_numpy(labels) if keras.ops.is_tensor(labels) else np.asarray(labels)
    if labels.shape[1:] in ((), (1,)):
        expected, invalid = (
            f"class numbers from 0 to {num_classes - 1}",
            ~np.isin(labels, np.arange(num_classes)),
        )
    else:
        expected, invalid = "rows of values from 0 to 1", ~((labels >= 0) & (labels <= 1))
    if invalid.any():
        example = labels[invalid][:1].tolist()[0]
        advice = " This is classification: it cannot learn measured values." * isinstance(example, float)
        raise ValueError(f"Labels must be {expected}, but one is {example!r}.{advice}")
