"""The reader of arrays: images and labels for each part, and optionally `class_names`."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caps_keras.datasets.decoding import pixels
from caps_keras.datasets.decoding.images import select_resize_rule
from caps_keras.datasets.labels import unify_spellings
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.manifest import PART_PATTERNS
from caps_keras.datasets.readers.tables.label_cells import list_measurements
from caps_keras.datasets.record import PARTS, ImageData, ImageHeader

KEY_SUFFIXES = dict(zip(PARTS, ("train", "val", "test"), strict=True))
ROLE_PATTERNS = {"x": "x|images?|imgs?|data|inputs?", "y": "y|labels?|targets?"}
# An array with a shorter side, and another so many times as long, is a signal with a few channels.
MIN_IMAGE_SIDE, MAX_THIN_RATIO = 10, 8
VOLUME_HINT = "For signals and volumes, see the 1-D and 3-D examples in docs/layers.md."
NOMINAL_RANGES = (pixels.UNIT_RANGE, pixels.BYTE_RANGE)


def read_arrays(archive: Mapping[str, ArrayLike], options: ReadOptions) -> ImageData:
    images, labels, parts = {}, {}, []
    for part, suffix in KEY_SUFFIXES.items():
        x_key, y_key = (_find_key(archive, role, part) for role in "xy")
        if part != "train" and x_key is None and y_key is None:
            continue
        if x_key is None or y_key is None:
            raise ValueError(
                f"it needs the arrays {x_key or f'x_{suffix}'} and {y_key or f'y_{suffix}'}, "
                f"but has {', '.join(archive) or 'none'}."
            )
        x = images[x_key] = _validate_images(x_key, np.asarray(archive[x_key]))
        y = labels[y_key] = _convert_labels(y_key, np.asarray(archive[y_key]))
        if len(x) != len(y):
            raise ValueError(f"{x_key} has {len(x)} images, but {y_key} has {len(y)} labels.")
        parts += [part] * len(y)
    unused = [key for key in archive if key not in (*images, *labels, "class_names")]
    if image_keys := [key for key in unused if _is_image_array(archive, key)]:
        raise ValueError(
            f"the images in {image_keys[0]} belong to no part. Name them x_val or x_test, or remove them."
        )
    names = np.asarray(archive["class_names"]) if "class_names" in archive else None
    encoded, names = _encode_labels(list(labels.values()), names)
    return ImageData(
        labels=encoded,
        parts=np.array(parts),
        class_names=tuple(names.astype(str).tolist()),
        notes=(f"Did not use the arrays {', '.join(unused)}.",) if unused else (),
        layout=f"Arrays: images from {', '.join(images)}; labels from {', '.join(labels)}.",
        **convert_arrays(images, options),
    )


def _find_key(archive: Mapping[str, ArrayLike], role: str, part: str) -> str | None:
    """The key that names `role` and `part`, in either order. A bare `images` or `y` is for training."""
    if (standard_key := f"{role}_{KEY_SUFFIXES[part]}") in archive:
        return standard_key
    role_pattern, part_pattern = f"({ROLE_PATTERNS[role]})", f"({PART_PATTERNS[part]})(set)?"
    patterns = [f"{role_pattern}{part_pattern}|{part_pattern}{role_pattern}"]
    for pattern in [*patterns, role_pattern] if part == "train" else patterns:
        keys = [key for key in archive if re.fullmatch(pattern, re.sub(r"[\W_]", "", key.lower()))]
        if len(keys) > 1:
            raise ValueError(f"both {keys[0]} and {keys[1]} could be {standard_key}. Rename the right one.")
        if keys:
            return keys[0]
    return None


def _is_image_array(archive: Mapping[str, ArrayLike], key: str) -> bool:
    with contextlib.suppress(ValueError):  # pickled metadata, which is never loaded
        shape = np.shape(archive[key])
        return len(shape) > 2 and shape[0] > 0 and min(shape[1:3]) > 1
    return False


def convert_arrays(arrays: Mapping[str, np.ndarray], options: ReadOptions) -> dict[str, Any]:
    """The fields of `ImageData` that describe the concatenated `arrays` (n, height, width, channels)."""
    (first_key, first), *_ = arrays.items()
    extrema = {}
    for key, array in arrays.items():
        if array.shape[1:] != first.shape[1:]:
            raise ValueError(f"{key} and {first_key} hold images of different shapes.")
        if array.dtype != np.uint8:
            try:
                extrema[key] = pixels.compute_extrema(array)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
    pixel_range = options.pixel_range
    ranges = {key: pixel_range or _select_part_range(value, options) for key, value in extrema.items()}
    # 0..1 and 0..255 cannot be confused, so they may differ between parts and need not be stored.
    if not pixel_range and not set(ranges.values()) <= set(NOMINAL_RANGES):
        shared_range = pixels.select_pixel_range(list(extrema.values()), options.legacy_range)
        ranges = dict.fromkeys(ranges, shared_range)
        pixel_range = None if shared_range in NOMINAL_RANGES else shared_range
    scaled = [pixels.scale_pixels(x, ranges[key]) if key in ranges else x for key, x in arrays.items()]
    _, height, width, channels = first.shape
    return {
        "images": np.concatenate(scaled),
        "resize": options.resize or select_resize_rule([(height, width)]),
        "pixel_range": pixel_range,
        "header": ImageHeader(height, width, channels, 8 * first.dtype.itemsize),
    }


def _select_part_range(extrema: pixels.Extrema, options: ReadOptions) -> tuple[float, float]:
    # Legacy decoding does not rescale dark images.
    if options.legacy_decoding and extrema.low >= 0 and extrema.high <= 255:
        if not extrema.is_float or extrema.high > 2:
            return pixels.BYTE_RANGE
        if extrema.high <= 1:
            return pixels.UNIT_RANGE
    return pixels.select_pixel_range([extrema], options.legacy_range)


def _encode_labels(parts: list[np.ndarray], names: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The labels of all parts, as class indices or multi-hot rows, and the class names."""
    if any(y.ndim == 2 and (y.sum(1) != 1).any() for y in parts):
        if len({y.shape[1:] for y in parts}) > 1 or (names is not None and len(names) != parts[0].shape[1]):
            raise ValueError("its multi-hot labels need one column for each class, in every part.")
        return np.concatenate(parts), np.arange(parts[0].shape[1]) if names is None else names
    parts = [y.argmax(1) if y.ndim == 2 else y for y in parts]
    labels = np.concatenate(parts)
    if labels.dtype.kind == "U":
        mapping = unify_spellings([set(y.astype(str).tolist()) for y in parts])
        labels = np.array([mapping[name] for name in labels.tolist()])
    values, indices = np.unique(labels, return_inverse=True)
    if names is None or values.dtype.kind != "i":
        return indices, values
    if values[0] < 0 or values[-1] >= len(names):
        raise ValueError(
            f"its labels run from {values[0]} to {values[-1]}, but it has {len(names)} class_names."
        )
    return labels, names


def _validate_images(key: str, x: np.ndarray) -> np.ndarray:
    sides = x.shape[1:3] if x.ndim > 2 else (*x.shape[1:], 1)
    is_signal = x.ndim > 1 and min(sides) < MIN_IMAGE_SIDE and max(sides) >= MAX_THIN_RATIO * min(sides)
    is_volume = x.ndim == 5 or (x.ndim == 4 and x.shape[1] == x.shape[2] == x.shape[3] > 4)
    if (
        x.ndim == 4
        and x.shape[3] > 4
        and x.shape[1] != x.shape[2]
        and (x.shape[1] <= 4 or x.shape[2] == x.shape[3])
    ):
        hint = f" {VOLUME_HINT}" * (x.shape[1] > 4)
        raise ValueError(
            f"{key} has its channels first, {x.shape}. Move them last: np.moveaxis(x, 1, -1).{hint}"
        )
    if x.size and (is_signal or is_volume):
        content = "volumes" if is_volume else "signals or flattened rows"
        raise ValueError(
            f"{key} has the shape {x.shape}, so it holds {content}, "
            f"not images (n, height, width[, channels]). {VOLUME_HINT}"
        )
    if x.ndim not in (3, 4) or x.dtype.kind not in "uifb" or not x.size:
        raise ValueError(f"{key} must be numbers of shape (n, height, width[, channels]), not {x.shape}.")
    return x[..., None] if x.ndim == 3 else x


def _convert_labels(key: str, y: np.ndarray) -> np.ndarray:
    """Multi-hot rows, integers, or names as a table would give them."""
    if y.dtype == object:
        if any(x is None or (str(x) in ("nan", "<NA>", "NaT") and not isinstance(x, str)) for x in y.flat):
            raise ValueError(f"{key} has a missing label.")
        y = np.array(y.tolist())
        if y.dtype.kind == "U" and all(re.fullmatch(r"0|-?[1-9]\d{,17}", x) for x in y.flat):
            y = y.astype("int64")
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all():
        return y.astype("uint8")
    if y.shape[1:] not in ((), (1,)) or (y.dtype.kind == "f" and not np.isfinite(y).all()):
        raise ValueError(f"{key} must give each image a class number, a class name, or a row of 0s and 1s.")
    if y.dtype.kind == "f" and (y != np.round(y)).any():
        y = y.astype(str)
        if fractions := list_measurements(y.ravel().tolist()):
            raise ValueError(
                f"{key} holds measured values such as {fractions[0]}, but this is classification."
            )
    return y.reshape(-1).astype("int64" if y.dtype.kind in "uifb" else str)
