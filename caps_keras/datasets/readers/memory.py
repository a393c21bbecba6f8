"""The reader of images that a program holds: arrays, or lists of arrays or PIL images of any sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from caps_keras.datasets.decoding import images
from caps_keras.datasets.decoding.images import SizeSelector
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.decoding.video_frames import open_images
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.arrays import read_arrays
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
    lists = {key: list(map(_convert_image, x)) for key, x in source.items() if images.is_image_list(x)}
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


def reopen_data(data: ImageData, preprocessor: Preprocessor) -> ImageData:
    """`data` as a model's `preprocessor` would have read it from its source.

    Raises:
        InputError: If it was resized or scaled by another rule, and its files cannot be read again.
    """
    own = dataclasses.replace(data.preprocessor, channels=None)
    expected = Preprocessor(preprocessor.size, **preprocessor.get_read_options())
    if own != expected and data.paths is not None and _has_own_pixels(data, own):
        opened = open_images(data, expected, ("reopened", str(data.paths[0]), len(data)))
        return dataclasses.replace(opened, **expected.get_read_options())
    header = data.header
    is_scaled = own.pixel_range != expected.pixel_range and (
        own.pixel_range or (header and header.bit_depth > 8)
    )
    is_resized = (
        header
        and header.height
        and header.width
        and header.height * data.image_shape[1] != header.width * data.image_shape[0]
    )
    if is_scaled or (own.resize != expected.resize and (is_resized or data.paths is not None)):
        raise InputError(
            f"The data was loaded with the rule {own.resize!r} and the range {own.pixel_range}. Pass its "
            f"source, or load it with the model's `resize` {expected.resize!r} and `pixel_range` "
            f"{expected.pixel_range}."
        )
    return data


def _has_own_pixels(data: ImageData, preprocessor: Preprocessor) -> bool:
    """Whether the images are still those of their files, judged by a few."""
    sample = data.take(np.arange(0, len(data), len(data) // 4 + 1))
    try:
        return np.array_equal(open_images(sample, preprocessor, None).images[:], sample.images[:])
    except InputError:
        return False


def _convert_image(image: Any) -> np.ndarray:
    return images.convert_image(image) if isinstance(image, Image.Image) else np.atleast_3d(image)
