"""The one rule that takes a file, a video's frame or an array to a model's input."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from caps_keras.datasets.decoding import images, lazy, video
from caps_keras.datasets.decoding.images import Size
from caps_keras.datasets.options import PixelRange
from caps_keras.errors import InputError


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """Converts images to uint8 arrays (height, width, channels). A model stores its own as `preprocessor`.

    Attributes:
        size: The (height, width) of the result, or None to keep each image's size.
        resize: `"pad"`, `"crop"` or `"stretch"`, for images of another aspect ratio.
        pixel_range: The raw values that map to 0 and 255 in files of more than 8 bits, or None for each
            format's nominal range.
        legacy_decoding: See `ReadOptions`.
        channels: Convert between 1 and 3 channels to get this many. With None, files give RGB.

    Examples:
        >>> Preprocessor((32, 32), "pad", channels=1).convert_image(np.ones((48, 64, 3), "uint8")).shape
        (32, 32, 1)
    """

    size: Size | None = None
    resize: str = "pad"
    pixel_range: PixelRange | None = None
    legacy_decoding: bool = False
    channels: int | None = None

    def get_read_options(self) -> dict[str, Any]:
        """The fields of `ReadOptions` that make `load` decode a source by this rule."""
        return {name: getattr(self, name) for name in ("resize", "pixel_range", "legacy_decoding")}

    def read_file(self, path: Path) -> np.ndarray:
        """The image in the file `path`, upright and on white if it is transparent. Raises `InputError`."""
        return self.convert_image(images.read_image(path, self.size, **self.get_read_options()))

    def read_video(self, path: Path, fps: float | None = None) -> Iterator[video.Frame]:
        """The time in seconds and the image of each frame, or of `fps` a second. Raises `InputError`."""
        frames = video.read_frames(path, self.size, self.resize, fps)
        return ((time, self.convert_image(frame)) for time, frame in frames)

    def convert_image(self, image: np.ndarray) -> np.ndarray:
        """A uint8 `image` (height, width, channels) of any size, converted."""
        return np.asarray(self._convert_channels(images.resize(image, self.size, self.resize)[None])[0])

    def convert_images(self, batch: lazy.Images) -> lazy.Images:
        """`convert_image` of each image of `batch` (n, height, width, channels), when it is indexed."""
        _, height, width, channels = batch.shape
        shape = (*(self.size or (height, width)), self.channels or channels)
        if shape == batch.shape[1:]:
            return batch

        def read_images(indices: np.ndarray) -> np.ndarray:
            if shape[:2] == (height, width):
                return self._convert_channels(batch[indices])
            return lazy.map_in_parallel(self.convert_image, batch[indices], shape)

        return lazy.LazyImages((len(batch), *shape), read_images)

    def open_files(self, paths: Sequence[Path], origin: object) -> lazy.LazyImages:
        """`read_file` of each of `paths`, when it is indexed. `origin` identifies the list in the cache."""
        shape = (*self.size, self.channels or 3) if self.size else self.read_file(paths[0]).shape

        def read_file(index: int) -> np.ndarray:
            if (image := self.read_file(paths[index])).shape != shape:
                raise InputError(f"{paths[index]} and {paths[0]} differ in size. Pass `size` to resize them.")
            return image

        return lazy.LazyImages(
            (len(paths), *shape),
            lambda indices: lazy.map_in_parallel(read_file, indices, shape),
            lambda: ((origin, self), lazy.get_file_states(paths)),
        )

    def create_resize_matrix(self, input_size: Size, axis: int) -> np.ndarray:
        """The matrix (input side, output side) that resizes an image of `input_size` along `axis`, 0 or 1."""
        size = self.size or input_size
        source, target, ratios = input_size[axis], size[axis], np.divide(size, input_size)
        length = max(1, round(source * ratios.min())) if self.resize == "pad" else target
        margin = max(0, source - target / ratios.max()) / 2 if self.resize == "crop" else 0
        identity, box = Image.fromarray(np.eye(source, dtype="float32")), (margin, 0, source - margin, source)
        matrix = identity.resize((length, source), Image.Resampling.BILINEAR, box)
        offset = round((target - length) / 2)
        return np.pad(np.asarray(matrix), [(0, 0), (offset, target - length - offset)])

    def _convert_channels(self, batch: np.ndarray) -> np.ndarray:
        if self.channels in (None, channels := batch.shape[-1]):
            return batch
        if {channels, self.channels} != {1, 3}:
            raise InputError(
                f"The model takes images of {self.channels} channels, but these have {channels}."
            )
        if channels == 1:
            return batch.repeat(3, axis=-1)
        grey = Image.fromarray(batch.reshape(len(batch), -1, 3)).convert("L")
        return np.asarray(grey).reshape(*batch.shape[:-1], 1)
