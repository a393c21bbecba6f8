"""Resolves a source and dispatches it to its reader."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from caps_keras import checks
from caps_keras.datasets import discovery, lazy
from caps_keras.datasets.affnist import find_mat_files, load_affnist
from caps_keras.datasets.downloads import download_from_kaggle, load_tfds
from caps_keras.datasets.images import Size, SizeSelector
from caps_keras.datasets.listing import TABLE_SUFFIXES
from caps_keras.datasets.memory import load_memory
from caps_keras.datasets.multimnist import load_multimnist
from caps_keras.datasets.npz import load_npz
from caps_keras.datasets.options import PATTERN_OPTIONS, TABLE_OPTIONS, ReadOptions
from caps_keras.datasets.record import ImageData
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
        source: `"sample"`, `"asl"`, `"kaggle:owner/name"`, a directory of class directories, a CSV file of
            paths and labels, an `.npz` file, `"affine_mnist"`, affNIST's `.mat` files, `"multimnist"`, an
            image classification set of TensorFlow Datasets, `(images, labels)`, a dictionary with the keys of
            an `.npz` file, or an `ImageData`. Images are an array, or a list of arrays or of PIL images.
        size: Resize every image to this side, or to (height, width).
        per_class: Keep at most this many images of each class, evenly spaced.
        **options: The fields of `ReadOptions`.

    Example:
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
        min_side: Leave a source of arrays at its own size, if its sides lie between this and `size`.
        min_classes: Reject a source with fewer.
    """
    target = None
    if size is not None:
        height, width = checks.validate_sizes("size", size, 2)
        target = height, width
    if per_class is not None:
        checks.validate_integer("per_class", per_class)

    def select_size(native: Size | None) -> Size | None:
        keep = native and target and min_side and min_side <= min(native) and max(native) <= max(target)
        return native if keep else target

    read_options = ReadOptions(**options)
    data = _read_source(source, select_size, per_class, read_options)
    if pixel_range := read_options.pixel_range:  # also for a source whose images are all 8-bit
        data = dataclasses.replace(data, pixel_range=pixel_range)
    if data.num_classes < min_classes:
        name = get_source_name(source)
        raise InputError(f"{name} has only the class {data.class_names[0]}; it needs at least two classes.")
    return data


def get_source_name(source: Source) -> str:
    return Path(source).absolute().name if isinstance(source, str | os.PathLike) else "the arrays"


def download_source(source: Source) -> None:
    """Download a Kaggle source. Call it outside any live display, since kagglehub draws a progress bar."""
    if isinstance(source, str | os.PathLike):
        _resolve_source(source)


def _read_source(
    source: Source, select_size: SizeSelector, per_class: int | None, options: ReadOptions
) -> ImageData:
    path = _resolve_source(source) if isinstance(source, str | os.PathLike) else None
    mat_files = find_mat_files(path) if path else []
    if path and not mat_files and (path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES):
        try:
            if path.is_dir():
                return discovery.load_directory(path.resolve(), select_size, per_class, options)
            return discovery.load_table(path.absolute(), select_size, per_class, options)
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error}") from error

    options.reject_options(PATTERN_OPTIONS + TABLE_OPTIONS, "the source is neither a directory nor a table")
    if not isinstance(source, str | os.PathLike):
        data = load_memory(source, select_size, options)
    elif mat_files or (path is None and source == "affine_mnist"):
        data = load_affnist(mat_files, options.resize)
    elif path is None and source == "multimnist":
        data = load_multimnist(options.resize)
    elif path is None:
        return load_tfds(
            TFDS_ALIASES.get(name := str(source).lower(), name), select_size, per_class, options.resize
        )
    elif path.suffix.lower() == ".npz":
        data = load_npz(path.resolve(), options)
    else:
        raise InputError(f"{source} is no data source: pass a directory, a CSV file or an .npz file.")
    return data.sample_and_resize(select_size, per_class)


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
        or text.lower().endswith((".npz", ".mat", *TABLE_SUFFIXES))
        or text.endswith(("/", "\\"))
    ):
        raise InputError(f"There is no file or directory {text}.")
    return None
