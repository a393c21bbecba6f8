"""The record that every source gives."""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from caps_keras.datasets.decoding import cache, lazy
from caps_keras.datasets.decoding.images import SizeSelector
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.options import PixelRange
from caps_keras.datasets.splitting.splits import sample_evenly
from caps_keras.errors import InputError

PARTS = ("train", "validation", "test")
MIN_COMBINATION_COUNT = 10


class ImageHeader(NamedTuple):
    """An image as it is stored. `bit_depth` is per channel, and the size is None if it varies."""

    height: int | None
    width: int | None
    channels: int
    bit_depth: int


@dataclasses.dataclass(frozen=True, eq=False)
class ImageData:
    """Labelled images, in the source's order.

    Attributes:
        images: (n, height, width, channels), uint8. From `load` it is an array, perhaps a read-only
            map of a cache file. From `stream` it reads the images that it is indexed with.
        labels: (n,) indices into `class_names`, or multi-hot (n, classes) if an image can have several.
        parts: (n,) `"train"`, `"validation"` or `"test"`: where the source puts each image.
        class_names: The classes' names.
        notes: What was left out while reading, in words.
        paths: (n,) each image's file, if the source is made of files.
        groups: (n,) the signer, patient or other group of each image, if the source says.
        layout: A sentence on how the source was read.
        resize: The rule by which the images are resized: `"pad"`, `"crop"` or `"stretch"`.
        pixel_range: The raw values that map to 0 and 255, or None for each format's nominal range.
        header: The original format of all images, if the source is not made of files.
        times: (n,) each frame's time in its video, and NaN for a still image. None without videos.
        legacy_decoding: See `ReadOptions`.

    Examples:
        >>> from caps_keras import datasets
        >>> data = datasets.load("sample", per_class=6)
        >>> len(data), data.image_shape, data.num_classes
        (60, (28, 28, 1), 10)
    """

    images: lazy.Images
    labels: np.ndarray
    parts: np.ndarray
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    paths: np.ndarray | None = None
    groups: np.ndarray | None = None
    layout: str = ""
    resize: str = "stretch"
    pixel_range: PixelRange | None = None
    header: ImageHeader | None = None
    times: np.ndarray | None = None
    legacy_decoding: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.images.shape[1:]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def strata(self) -> np.ndarray:
        """(n,) the class to stratify each image by: its rarest one, or class 0 if it has none."""
        if not self.multi_label:
            return self.labels
        return np.asarray((self.labels / self.labels.sum(0).clip(1)).argmax(1))

    @property
    def split_strata(self) -> np.ndarray:
        """`strata`, except that each frequent combination of labels, including none, is its own stratum."""
        if not self.multi_label:
            return self.labels
        _, rows, counts = np.unique(self.labels, axis=0, return_inverse=True, return_counts=True)
        is_own = (counts[rows] >= MIN_COMBINATION_COUNT) | ~self.labels.any(1)
        return np.where(is_own, self.num_classes + rows, self.strata)

    @property
    def preprocessor(self) -> Preprocessor:
        """The rule that gave these images."""
        height, width, channels = self.image_shape
        return Preprocessor((height, width), self.resize, self.pixel_range, self.legacy_decoding, channels)

    def list_image_names(self) -> np.ndarray:
        """(n,) each image's path within its source and a frame's time, or else its index."""
        if self.paths is None:
            return np.array([f"image {n}" for n in range(len(self))], object)
        root = os.path.commonpath({path.parent.parent for path in self.paths})
        names = np.array([str(path)[len(root) :].lstrip(os.sep) for path in self.paths], object)
        if self.times is not None:
            names += np.array(["" if np.isnan(time) else f" at {time:.2f} s" for time in self.times], object)
        return names

    def take(self, indices: np.ndarray) -> "ImageData":
        """The images at the integer `indices`, with their labels, parts, paths and groups."""
        columns = {name: getattr(self, name) for name in ("labels", "parts", "paths", "groups", "times")}
        taken = {name: column[indices] for name, column in columns.items() if column is not None}
        return dataclasses.replace(self, images=lazy.take_images(self.images, indices), **taken)

    def sample_per_class(self, per_class: int | None) -> "ImageData":
        """At most `per_class` evenly spaced images of each class, or all for None."""
        return self.take(sample_evenly(self.strata, per_class)) if per_class else self

    def resize_images(self, select_size: SizeSelector) -> "ImageData":
        """The same data at the size that `select_size` returns for its current one."""
        preprocessor = Preprocessor(select_size(self.preprocessor.size), self.resize)
        return dataclasses.replace(self, images=preprocessor.convert_images(self.images))

    def cached(self) -> "ImageData":
        """The same data, with image files decoded once into the cache on disk."""
        return dataclasses.replace(self, images=cache.cache_images(self.images))

    def indices(self, part: str) -> np.ndarray:
        """The indices of the source's own `part`. Raises `InputError` if it has none."""
        if part not in self.parts:
            raise InputError(f"This data has no {part!r} part, only: {', '.join(np.unique(self.parts))}.")
        return np.flatnonzero(self.parts == part)

    def part(self, name: str) -> "ImageData":
        """The source's own `"train"`, `"validation"` or `"test"` part. Raises `InputError` if it has none."""
        return self.take(self.indices(name))

    def digest(self) -> str:
        """A fingerprint of the pixels, labels and class names."""
        digest = hashlib.sha256(repr((self.images.shape, self.class_names)).encode())
        for chunk in lazy.iterate_chunks(self.images):
            digest.update(chunk.tobytes())
        digest.update(self.labels.astype("<i8").data)
        return digest.hexdigest()[:16]


# What a reader returns: the rows of a source, whose images it opens at the selected size.
type Rows = Callable[[SizeSelector], ImageData]
