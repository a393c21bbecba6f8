"""Decoding and resizing one image."""

import contextlib
import functools
import io
import mimetypes
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from caps_keras.datasets.decoding import pixels
from caps_keras.datasets.options import PixelRange
from caps_keras.errors import InputError

type Size = tuple[int, int]
# Maps the size that all of a source's images have, or None, to the output size.
type SizeSelector = Callable[[Size | None], Size | None]
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000")
# A photo is decoded at a reduced size of at least this side, and 1.5 times the output size.
MIN_DRAFT_SIDE = 256
# Larger images are decoded one at a time, which bounds memory on any number of cores.
MAX_CONCURRENT_PIXELS = 2**25
JFIF_HEADER = b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\1\0\x48\0\x48\0\0"
_large_image_lock = threading.Lock()


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _open_file(path: Path) -> ImageFile.ImageFile:
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        with Path(path).open("rb") as file:
            if file.read(2) != JFIF_HEADER[:2]:
                raise
            # Pillow fails on a malformed EXIF resolution, unless a JFIF header states one.
            return Image.open(io.BytesIO(JFIF_HEADER + file.read()), formats=["JPEG"])


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open `path` without decoding it. Any failure in the block is an `InputError` that names the file."""
    _register_heif()
    try:
        with _open_file(path) as file:
            yield file
    except UnidentifiedImageError as error:
        if not Path(path).stat().st_size:
            raise InputError(f"Cannot read the image {path}: the file is empty.") from error
        if (mimetypes.guess_type(path)[0] or "").startswith("audio/"):
            raise InputError(f"Cannot read the image {path}: it is a sound file.") from error
        raise InputError(
            f"Cannot read the image {path}: it is corrupt, or its format or pixel type is not supported."
        ) from error
    except Exception as error:  # the decoders raise many unrelated types
        raise InputError(f"Cannot read the image {path}: {error}") from error


def read_image(
    path: Path,
    size: Size | None,
    resize: str = "pad",
    pixel_range: PixelRange | None = None,
    legacy_decoding: bool = False,
) -> np.ndarray:
    """An image file as upright uint8 RGB. `Preprocessor` has the arguments."""
    with open_image(path) as file:
        pixel_count = file.width * file.height
        if size and not legacy_decoding:
            side = max(MIN_DRAFT_SIDE, 3 * max(size) // 2)
            if min(file.size) >= 2 * side and file.draft(None, (side, side)):
                # A progressive JPEG buffers all its coefficients at any scale.
                pixel_count = pixel_count if file.info.get("progressive") else file.width * file.height
        with limit_concurrency(pixel_count):
            try:
                return _resize_image(_decode_rgb(file, pixel_range, legacy_decoding), size, resize)
            finally:
                file.close()  # frees the pixels before the next large image is decoded


def limit_concurrency(pixel_count: int) -> contextlib.AbstractContextManager[Any]:
    return _large_image_lock if pixel_count > MAX_CONCURRENT_PIXELS else contextlib.nullcontext()


def _decode_rgb(file: ImageFile.ImageFile, pixel_range: PixelRange | None, is_legacy: bool) -> Image.Image:
    image: Image.Image = file
    # Legacy decoding keeps the high byte of 16-bit colour, as Pillow does.
    if get_bit_depth(file) > 8 and (pixel_range or not is_legacy or file.mode not in ("RGB", "RGBA")):
        values = read_raw_values(file)
        extrema = pixels.compute_extrema(values)
        pixel_range = pixel_range or _get_nominal_range(extrema, is_legacy)
        image = Image.fromarray(pixels.scale_pixels(values, pixel_range))
        if file.mode == "RGBA":
            _load_upright(file)
            image.putalpha(file.getchannel("A"))
    else:
        _load_upright(file)
    return _flatten_image(image)


def convert_image(image: Image.Image) -> np.ndarray:
    """An image in memory as `read_image` gives a file, or as its raw values if it has over 8 bits."""
    _load_upright(image := image.copy())
    return np.asarray(image)[..., None] if image.mode[0] in "IF" else np.asarray(_flatten_image(image))


def _flatten_image(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _get_nominal_range(extrema: pixels.Extrema, is_legacy: bool) -> PixelRange:
    nominal_range = pixels.UNIT_RANGE if extrema.is_float else pixels.WORD_RANGE
    # 8 to 14 bits in a 16-bit file cannot be distinguished from a dark image.
    is_ambiguous = not extrema.is_float and 0 < extrema.high < 2**14 and not is_legacy
    if is_ambiguous or not extrema.is_within(nominal_range):
        raise ValueError(
            f"its values range from {extrema.low:g} to {extrema.high:g}, and their scale is unknown. "
            "Convert it to 8 bits, or pass `pixel_range`."
        )
    return nominal_range


def _load_upright(file: Image.Image) -> None:
    file.load()
    # A malformed tag raises any type of error. Pillow transposes before it rewrites the other tags.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(file, in_place=True)


def get_bit_depth(file: ImageFile.ImageFile) -> int:
    """The bits per channel of a file that is not loaded yet; 8 stands for 8 or fewer."""
    if file.mode in ("I", "F"):
        return 16 if file.tile and "16" in _get_raw_mode(file.tile[0]) else 32
    if file.mode in ("RGB", "RGBA") and file.format == "TIFF":
        return 16 if _get_tiff_tag(file, ExifTags.Base.BitsPerSample) == 16 else 8
    if file.mode in ("RGB", "RGBA") and file.format == "PNG":
        return 16 if file.tile and re.match("RGBA?;16", _get_raw_mode(file.tile[0])) else 8
    return 16 if file.mode.startswith("I;16") else 8


def _get_tiff_tag(file: Any, tag: int) -> int:
    """The first value of `tag`. Its default is 1."""
    return int(np.ravel(file.tag_v2.get(tag, 1))[0])


def _get_raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def read_raw_values(file: ImageFile.ImageFile) -> np.ndarray:
    """The unscaled, upright values of a file of more than 8 bits, without alpha."""
    if file.mode not in ("RGB", "RGBA"):
        is_unsigned = file.format == "TIFF" and _get_tiff_tag(file, ExifTags.Base.SampleFormat) == 1
        _load_upright(file)
        return np.asarray(file).view("uint32") if is_unsigned and file.mode == "I" else np.asarray(file)
    import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

    decode = imagecodecs.tiff_decode if file.format == "TIFF" else imagecodecs.png_decode
    values = decode(Path(str(file.filename)).read_bytes())
    is_planar = file.format == "TIFF" and _get_tiff_tag(file, ExifTags.Base.PlanarConfiguration) != 1
    planes = [Image.fromarray(x) for x in (values if is_planar else np.moveaxis(values, -1, 0))[:3]]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = file.getexif().get(ExifTags.Base.Orientation, 1)
        _load_upright(plane)
    return np.dstack(list(map(np.asarray, planes)))


def is_image_list(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(x, Image.Image) or getattr(x, "ndim", 0) in (2, 3) for x in value)


def select_resize_rule(sizes: list[Size | None]) -> str:
    """`"crop"` if all `sizes` are square, since a model trained on those never sees padding; else `"pad"`."""
    return "crop" if all(size and size[0] == size[1] for size in sizes) else "pad"


def resize(image: np.ndarray, size: Size | None, rule: str = "stretch") -> np.ndarray:
    """A uint8 image (height, width, channels) resized to `size` by `rule`, with antialiasing."""
    if size is None or image.shape[:2] == size:
        return image
    if image.shape[-1] == 3:
        return _resize_image(Image.fromarray(image), size, rule)
    planes = np.moveaxis(image, -1, 0)
    return np.dstack([_resize_image(Image.fromarray(plane), size, rule) for plane in planes])


def _resize_image(image: Image.Image, size: Size | None, rule: str) -> np.ndarray:
    if size is None or size == (image.height, image.width):
        return np.asarray(image)
    height, width = size
    if rule == "stretch" or image.width * height == image.height * width:
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    resize_function = ImageOps.pad if rule == "pad" else ImageOps.fit
    return np.asarray(resize_function(image, (width, height), Image.Resampling.BILINEAR))
