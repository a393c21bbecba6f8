"""The reader of images that a program holds: arrays, or lists of arrays or PIL images of any sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from caps_keras.datasets.decoding import images
from caps_keras.datasets.decoding.images import SizeSelector
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.npz import read_arrays
from caps_keras.datasets.record import ImageData, Rows
from caps_keras.errors import InputError


def scan_memory(source: Any, per_class: int | None, options: ReadOptions) -> Rows:
    """`source` is an `ImageData`, `(images, labels)`, or a mapping with the keys of an `.npz` file."""
    if isinstance(source, ImageData):
        data = dataclasses.replace(source, resize=options.resize or source.resize)
        return data.sample_per_class(per_class).resize_images
    if not isinstance(source, Mapping):
        if not (isinstance(source, tuple | list) and len(source) == 2):
            raise InputError(
                f"Cannot read labelled images from an object of type {type(source).__name__}. "
                "Pass a path, `(images, labels)`, a dictionary of arrays, or an ImageData."
            )
        source = {"x_train": source[0], "y_train": source[1]}
    lists = {key: list(map(_convert_image, x)) for key, x in source.items() if is_image_list(x)}
    sizes: list[images.Size | None] = list({(x.shape[0], x.shape[1]) for xs in lists.values() for x in xs})

    def read_lists(lists: dict[str, list[np.ndarray]], options: ReadOptions) -> ImageData:
        try:
            return read_arrays({**source, **lists}, options).sample_per_class(per_class)
        except ValueError as error:
            raise InputError(f"Cannot use the arrays: {error}") from error

    def resize_lists(select_size: SizeSelector) -> ImageData:
        preprocessor = Preprocessor(select_size(None), options.resize or images.select_resize_rule(sizes))
        if not preprocessor.size or any(x.dtype != np.uint8 for xs in lists.values() for x in xs):
            raise InputError("Images of different sizes need a `size`, and 8-bit pixels (uint8).")
        resized = {key: list(map(preprocessor.convert_image, xs)) for key, xs in lists.items()}
        return read_lists(resized, dataclasses.replace(options, resize=preprocessor.resize))

    return resize_lists if len(sizes) > 1 else read_lists(lists, options).resize_images


def is_image_list(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(x, Image.Image) or getattr(x, "ndim", 0) in (2, 3) for x in value)


def _convert_image(image: Any) -> np.ndarray:
    return images.convert_image(image) if isinstance(image, Image.Image) else np.atleast_3d(image)
