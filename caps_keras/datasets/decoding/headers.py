"""The original sizes and bit depths of images, and the preprocessing that follows from them."""

import functools
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from caps_keras.datasets.decoding import cache, images, lazy, pixels, video
from caps_keras.datasets.options import PixelRange, ReadOptions
from caps_keras.datasets.record import ImageData, ImageHeader
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Reading every header would add a third to the time that small files take to load.
HEADER_SAMPLE_SIZE = 500


def read_header(path: Path) -> ImageHeader:
    if path.suffix.lower() in video.VIDEO_SUFFIXES:
        height, width, channels = next(video.read_frames(path, None, "pad"))[1].shape
        return ImageHeader(height, width, channels, 8)
    with images.open_image(path) as file:
        return ImageHeader(file.height, file.width, len(file.getbands()), images.get_bit_depth(file))


def describe_images(data: ImageData) -> "pd.DataFrame":
    """Count the original formats of the images of `data`, from their headers.

    Returns:
        Rows of `height`, `width`, `channels`, `bit_depth` and `count`, the commonest first. The size is
        missing for a TFDS set whose sizes vary.

    Raises:
        InputError: If a file cannot be opened.

    Examples:
        `describe_images(caps_keras.datasets.stream("photos", 64))`
    """
    import pandas as pd

    if data.paths is not None:
        counts = Counter(map(functools.cache(read_header), data.paths))
    else:
        height, width, channels = data.image_shape
        counts = Counter({data.header or ImageHeader(height, width, channels, 8): len(data)})
    rows = [(*header, count) for header, count in counts.most_common()]
    return pd.DataFrame(rows, columns=[*ImageHeader._fields, "count"], dtype="Int64")


def select_preprocessing(paths: Sequence[Path], options: ReadOptions) -> tuple[str, PixelRange | None]:
    """The resize rule and the pixel range for all `paths`, where `options` leaves them open."""
    headers = []
    for path in paths[:: -(-len(paths) // HEADER_SAMPLE_SIZE)]:
        try:
            headers.append(read_header(path))
        except InputError:  # reported when the image is read
            continue
    resize = options.resize or images.select_resize_rule([(h.height or 0, h.width or 0) for h in headers])
    if options.pixel_range or all(header.bit_depth == 8 for header in headers):
        return resize, options.pixel_range
    extrema = _read_extrema([path for path in paths if path.suffix.lower() not in video.VIDEO_SUFFIXES])
    if len({entry.is_float for entry in extrema}) > 1:  # no range fits both floats and integers
        return resize, None
    # Legacy decoding divides 16-bit values by 257.
    if options.legacy_decoding and all(not e.is_float and e.is_within(pixels.WORD_RANGE) for e in extrema):
        return resize, None
    pixel_range = pixels.select_pixel_range(extrema, options.legacy_range)
    return resize, None if extrema[0].is_float and pixel_range == pixels.UNIT_RANGE else pixel_range


def _read_extrema(paths: Sequence[Path]) -> list[pixels.Extrema]:
    """The extrema of each file of more than 8 bits, through the cache."""

    def read_file(path: Path) -> pixels.Extrema | None:
        with images.open_image(path) as file, images.limit_concurrency(file.width * file.height):
            is_deep = images.get_bit_depth(file) > 8
            return pixels.compute_extrema(images.read_raw_values(file)) if is_deep else None

    def write_entry(directory: Path) -> None:
        with ThreadPoolExecutor(lazy.WORKER_COUNT) as pool:
            np.save(directory / "extrema.npy", list(filter(None, pool.map(read_file, paths))))

    def read_entry(directory: Path) -> list[pixels.Extrema]:
        return [pixels.Extrema(*row) for row in np.load(directory / "extrema.npy").tolist()]

    return cache.open_entry(("extrema", str(paths[0])), lazy.get_file_states(paths), write_entry, read_entry)
