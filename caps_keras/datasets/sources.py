"""Resolves a source and dispatches it to its reader."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from caps_keras import checks, files
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.decoding.images import Size
from caps_keras.datasets.generated.affnist import find_mat_files, load_affnist
from caps_keras.datasets.generated.multimnist import load_multimnist
from caps_keras.datasets.options import PATTERN_OPTIONS, TABLE_OPTIONS, ReadOptions
from caps_keras.datasets.readers import discovery
from caps_keras.datasets.readers.archives import unpack_zip
from caps_keras.datasets.readers.array_files import list_array_files, list_related_files, load_array_files
from caps_keras.datasets.readers.downloads import download_from_kaggle, load_tfds
from caps_keras.datasets.readers.listing import TABLE_SUFFIXES
from caps_keras.datasets.readers.memory import scan_memory
from caps_keras.datasets.record import ImageData, Rows
from caps_keras.errors import InputError

# A name or a path, `(images, labels)`, arrays under the keys of an `.npz` file, or what `load` returned.
type Source = str | os.PathLike[str] | tuple[Any, ArrayLike] | Mapping[str, Any] | ImageData
SAMPLE = Path(__file__).parent / "sample" / "fashion_mnist.npz"
# With a pinned version, kagglehub needs no network once it has the files.
ASL = "grassknoted/asl-alphabet/versions/1"
# Relative to the working directory, and in the checkout.
LOCAL_ASL_DIRECTORIES = tuple(root / "data" / "asl-alphabet" for root in (Path(), Path(__file__).parents[2]))
TFDS_ALIASES = {"fashion-mnist": "fashion_mnist", "cifar-10": "cifar10", "svhn": "svhn_cropped"}


def load(
    source: Source, size: int | Size | None = None, per_class: int | None = None, **options: Any
) -> ImageData:
    """Read labelled images.

    Args:
        source: `"sample"`, `"asl"`, `"kaggle:owner/name"`, a directory or a `.zip` file of one, a table
            of paths and labels or a DataFrame, an `.npz`, `.npy` or idx file,
            `"affine_mnist"`, affNIST's `.mat` files, `"multimnist"`, an
            image classification set of TensorFlow Datasets, `(images, labels)`, a dictionary with the keys of
            an `.npz` file, or an `ImageData`. Images are an array, or a list of arrays or of PIL images.
        size: Resize every image to this side, or to (height, width).
        per_class: Keep at most this many images of each class, evenly spaced.
        **options: The fields of `ReadOptions`.

    Returns:
        The data, with `images` as a uint8 array (n, height, width, channels).

    Raises:
        InputError: If the source is missing, ambiguous or unreadable, has fewer than two classes, or has
            images of several sizes and `size` is None.

    Examples:
        >>> load("sample", size=32).part("test").images.shape
        (1000, 32, 32, 1)
    """
    data = stream(source, size, per_class, **options).cached()
    return dataclasses.replace(data, images=lazy.as_array(data.images))


def stream(
    source: Source,
    size: int | Size | None = None,
    per_class: int | None = None,
    min_side: int | None = None,
    min_classes: int = 2,
    **options: Any,
) -> ImageData:
    """As `load`, but the images are read when they are indexed.

    Args:
        source: As in `load`.
        size: As in `load`.
        per_class: As in `load`.
        min_side: Keep the size of a source of arrays, if its sides lie between this and `size`.
        min_classes: Reject a source with fewer classes.
        **options: The fields of `ReadOptions`.

    Returns:
        The data, whose `images` has a `shape` and takes a slice or an array of indices.

    Raises:
        InputError: As in `load`. An unreadable image raises it when it is indexed.

    Examples:
        >>> stream("sample", size=16).images[:2].shape
        (2, 16, 16, 1)
    """
    return ScannedSource(source, per_class, min_classes, **options).open_images(size, min_side)


class ScannedSource:
    """A source that is scanned once, and whose images can then be opened at any size. See `stream`."""

    def __init__(
        self, source: Source, per_class: int | None = None, min_classes: int = 2, **options: Any
    ) -> None:
        if per_class is not None:
            checks.validate_integer("per_class", per_class)
        self.name, self.options, self._min_classes = (
            get_source_name(source),
            ReadOptions(**options),
            min_classes,
        )
        self.location = files.abbreviate_path(source) if isinstance(source, str | os.PathLike) else "arrays"
        self._rows = _scan_source(source, per_class, self.options)
        self._source, self._per_class = source, per_class
        self._opened: dict[object, ImageData] = {}

    def open_images(self, size: int | Size | None, min_side: int | None = None) -> ImageData:
        """The data at `size`. Nothing is decoded yet, and equal arguments return the same object."""
        target: Any = None if size is None else checks.validate_sizes("size", size, 2)

        def select_size(native: Size | None) -> Size | None:
            is_kept = (
                native and target and min_side and min_side <= min(native) and max(native) <= max(target)
            )
            return native if is_kept else target

        if (key := (target, min_side)) not in self._opened:
            data = self._rows(select_size)
            if data.num_classes < self._min_classes:
                raise InputError(
                    f"{self.name} has only the class {data.class_names[0]}; it needs at least two classes."
                )
            self._opened[key] = dataclasses.replace(
                data,
                pixel_range=self.options.pixel_range or data.pixel_range,  # also if all images are 8-bit
                legacy_decoding=self.options.legacy_decoding or data.legacy_decoding,
            )
        return self._opened[key]

    @functools.cached_property
    def thumbnails(self) -> ImageData:
        """The decoded images at the one size at which they are split and fingerprinted, for any model."""
        return self.open_thumbnails().cached()

    def open_thumbnails(self, resize: str | None = None) -> ImageData:
        """`thumbnails`, not yet decoded. Another `resize` rule scans the source again."""
        if resize is None:
            return self.open_images(32, min_side=28)
        options = vars(self.options) | {"resize": resize}
        return ScannedSource(self._source, self._per_class, self._min_classes, **options).open_thumbnails()

    @functools.cached_property
    def digest(self) -> str:
        return self.thumbnails.digest()

    def describe(self) -> str:
        return f"{len(self.thumbnails):,} images of {self.name} in {self.thumbnails.num_classes} classes"


def get_source_name(source: Source) -> str:
    return (
        Path(source).absolute().name
        if isinstance(source, str | os.PathLike)
        else "the table"
        if hasattr(source, "iloc")
        else "the arrays"
    )


def validate_output_directory(out: str | os.PathLike[str], source: Source) -> Path:
    """`out` as a path, unless it lies inside `source`."""
    directory = Path(out).expanduser()
    is_path = isinstance(source, str | os.PathLike) and str(source) != "sample"
    if is_path and directory.resolve().is_relative_to(Path(str(source)).expanduser().resolve()):
        raise InputError(
            f"{out} is inside the data, where it would be read as a class. Choose another `out`."
        )
    return directory


def _scan_source(source: Source, per_class: int | None, options: ReadOptions) -> Rows:
    path = _resolve_source(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".zip" and path.is_file():
        path = unpack_zip(path.resolve())
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return discovery.scan_table(Path.cwd() / "DataFrame", per_class, options, source)
    mat_files = find_mat_files(path) if path else []
    if path and not mat_files and (path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES):
        try:
            if path.is_dir():
                return discovery.scan_tree(path.resolve(), per_class, options)
            return discovery.scan_table(path.absolute(), per_class, options)
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error}") from error

    options.reject_options(
        (*PATTERN_OPTIONS, *TABLE_OPTIONS, "exclude"), "the source is neither a directory nor a table"
    )
    if not isinstance(source, str | os.PathLike):
        return scan_memory(source, per_class, options)
    if mat_files or (path is None and source == "affine_mnist"):
        data = load_affnist(mat_files, options.resize)
    elif path is None and source == "multimnist":
        data = load_multimnist(options.resize)
    elif path is None:
        name = TFDS_ALIASES.get(str(source).lower(), str(source).lower())
        return lambda select_size: load_tfds(name, select_size, per_class, options.resize)
    elif list_array_files([path]):
        data = load_array_files(list_related_files(path.absolute()), options)
    else:
        raise InputError(
            f"{source} is no data source: pass a directory, a table, or a .zip, .npz or .npy file. "
            "Unpack any other archive first."
        )
    return data.sample_per_class(per_class).resize_images


def _resolve_source(source: str | os.PathLike[str]) -> Path | None:
    """The source's directory or file; None for a TFDS name."""
    text = os.fspath(source)
    if not text:
        raise InputError("The data source is empty.")
    if source == "sample":
        return SAMPLE
    path = Path(text).expanduser()
    if path.exists():
        return path
    if source == "asl":
        return next(filter(Path.is_dir, LOCAL_ASL_DIRECTORIES), None) or download_from_kaggle(ASL)
    if text.startswith("kaggle:"):
        return download_from_kaggle(text.removeprefix("kaggle:"))
    if (
        not isinstance(source, str)
        or text[0] in ".~/\\"
        or path.is_absolute()
        or text.lower().endswith((".npz", ".npy", ".zip", ".mat", *TABLE_SUFFIXES))
        or text.endswith(("/", "\\"))
    ):
        raise InputError(f"There is no file or directory {text}.")
    return None
