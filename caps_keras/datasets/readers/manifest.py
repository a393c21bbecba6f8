"""The rows that every reader of image files proposes, and their validation and conversion to `ImageData`."""

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caps_keras.datasets.decoding.headers import select_preprocessing
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.decoding.video import VIDEO_SUFFIXES
from caps_keras.datasets.decoding.video_frames import expand_videos, open_images
from caps_keras.datasets.labels import encode_labels, find_case_variants, fold_label, normalize_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.listing import UNSUPPORTED_SUFFIX, get_suffix
from caps_keras.datasets.record import ImageData, Rows
from caps_keras.errors import InputError

PART_PATTERNS = {"train": "train(?:ing)?", "validation": "validation|valid|val|dev", "test": "test(?:ing)?"}
ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+\.\w+")


class ManifestRow(NamedTuple):
    """One image. `location` is the table line that lists it."""

    path: Path
    labels: tuple[str, ...]
    part: str
    group: str | None = None
    location: str = ""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a reader understood of a source.

    Attributes:
        layout: A phrase that names the reader and its columns.
        declared_classes: The headings of 0/1 columns, including those that hold no 1.
        tables: The tables that were read.
    """

    rows: list[ManifestRow]
    layout: str
    notes: tuple[str, ...] = ()
    declared_classes: tuple[str, ...] = ()
    tables: tuple[Path, ...] = ()


def merge_manifests(manifests: Sequence[Manifest]) -> Manifest:
    return Manifest(
        [row for manifest in manifests for row in manifest.rows],
        "; ".join(dict.fromkeys(manifest.layout for manifest in manifests)),
        tuple(dict.fromkeys(note for manifest in manifests for note in manifest.notes)),
        tuple(name for manifest in manifests for name in manifest.declared_classes),
        tuple(file for manifest in manifests for file in manifest.tables),
    )


def split_words(name: str) -> list[str]:
    """The lower-case words of a name in any style: `TrainData`, `seg_train`, `Patient ID`."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


@functools.lru_cache(1024)
def parse_part(name: str) -> str | None:
    """The part that the name of a directory or a table contains. Of several, the last in `PARTS` counts."""
    words = re.sub(r"\btrain ?val\b", "train", " ".join(split_words(name)))
    for part, pattern in reversed(PART_PATTERNS.items()):
        if re.search(rf"\b({pattern})(data|set|dataset|images?|imgs?|list)?\b", words):
            return part
    return None


def create_rows(source: Path, manifest: Manifest, per_class: int | None, options: ReadOptions) -> Rows:
    """Apply the patterns of `options` to the rows, and validate them."""
    root = source if source.is_dir() else source.parent
    rows, notes, layout = manifest.rows, list(manifest.notes), manifest.layout
    if options.exclude and not source.is_dir():
        rows = [row for row in rows if not options.is_excluded(Path(os.path.relpath(row.path, root)))]
        notes += [f"Left out {count:,} excluded rows."] if (count := len(manifest.rows) - len(rows)) else []
    if options.label_pattern:
        rows = _apply_label_pattern(rows, options.label_pattern, root, notes)
        layout += f", with labels from the pattern {options.label_pattern}"
    if options.fps == 0:
        rows = [row for row in rows if get_suffix(row.path.name) not in VIDEO_SUFFIXES]
    if not (rows := _validate_rows(rows, notes)):
        raise InputError(f"{source} has only files that `fps=0` or `exclude` leaves out.")
    paths, label_names, parts, groups, _ = zip(*rows, strict=True)
    if options.group_pattern:
        groups = tuple(_capture(options.group_pattern, path, root) for path in paths)
        # The source's test images are never split, so they need no group.
        for path, part, group in zip(paths, parts, groups, strict=True):
            if group is None and (part != "test" or not any(groups)):
                raise InputError(f"`group_pattern` {options.group_pattern} does not match {path}.")
        layout += f", with groups from the pattern {options.group_pattern}"
    elif not any(groups) and any(groups := _find_roboflow_groups(paths, parts)):
        layout += ", with Roboflow's copies of one image as a group"
    labels, class_names = encode_labels(
        label_names, parts, manifest.declared_classes, options.has_label_separator
    )
    if not class_names:
        raise InputError(f"No image of {source} has a label.")
    case_variants = find_case_variants(class_names)
    if names := [name for name in class_names if fold_label(name) in case_variants]:
        notes.append(f"These are taken as different classes: {', '.join(names)}.")

    resize, pixel_range = select_preprocessing(paths, options)
    data = ImageData(
        np.empty((len(rows), 0), "uint8"),
        labels,
        np.array(parts),
        class_names,
        tuple(notes),
        paths=np.fromiter(paths, object),
        groups=encode_groups(groups),
        layout=f"{layout[0].upper()}{layout[1:]}.",
        resize=resize,
        pixel_range=pixel_range,
    )
    data, origin = (
        expand_videos(data, options.fps).sample_per_class(per_class),
        (str(source), per_class, options.fps),
    )
    return lambda select_size: open_images(
        data, Preprocessor(select_size(None), resize, pixel_range, options.legacy_decoding), origin
    )


def encode_groups(groups: Sequence[str | None]) -> np.ndarray | None:
    """One spelling for each group, since two would leak. An image without a group gets its own."""
    if not any(groups):
        return None
    keys = {group: fold_label(group) for group in set(groups) if group}
    return np.array([keys[group] if group else f"Image {index}" for index, group in enumerate(groups)])


def _validate_rows(rows: list[ManifestRow], notes: list[str]) -> list[ManifestRow]:
    """The rows without repetitions. Contradictory rows and unsupported formats are errors."""

    def get_values(row: ManifestRow) -> object:
        return set(map(normalize_label, row.labels)), row.part, fold_label(row.group or "")

    unique: dict[str, ManifestRow] = {}
    for row in rows:
        if UNSUPPORTED_SUFFIX.fullmatch(suffix := get_suffix(path := str(row.path))):
            raise InputError(
                f"Cannot read the image {path}: convert the {suffix} files to PNG, or remove them."
            )
        first = unique.setdefault(path, row)
        if first is not row and get_values(first) != get_values(row):
            raise InputError(
                f"Cannot use {row.location or path}: {first.location or 'its directory'} has other values "
                f"for {row.path.name}."
            )
    if repeated_count := len(rows) - len(unique):
        notes.append(f"Left out {repeated_count:,} rows that repeat another.")
    return list(unique.values())


def _capture(pattern: str, path: Path, root: Path) -> str | None:
    """What `pattern` captures in the file name, or else in the path relative to `root`."""
    relative_path = path.as_posix().removeprefix(f"{root.as_posix()}/")
    match = re.search(pattern, path.name) or re.search(pattern, relative_path)
    return ("_".join(filter(None, match.groups() or [match[0]])) or None) if match else None


def _apply_label_pattern(
    rows: list[ManifestRow], pattern: str, root: Path, notes: list[str]
) -> list[ManifestRow]:
    """Label the rows. A held-out part in which no label is a training class is unlabelled, and left out."""
    captured = [(row, _capture(pattern, row.path, root)) for row in rows]
    train_classes = {fold_label(label) for row, label in captured if label and row.part == "train"}
    labelled_parts = {
        row.part
        for row, label in captured
        if row.part == "train" or not train_classes or (label and fold_label(label) in train_classes)
    }
    labelled = []
    for row, label in captured:
        if row.part in labelled_parts:
            if label is None:
                raise InputError(f"`label_pattern` {pattern} does not match {row.path}.")
            labelled.append(row._replace(labels=(label,)))
    if count := len(rows) - len(labelled):
        notes.append(f"Left out {count:,} held-out images in whose names `label_pattern` finds no class.")
    return labelled


def _find_roboflow_groups(paths: Sequence[Path], parts: Sequence[str]) -> tuple[str | None, ...]:
    """The `name` of each `name.rf.HASH.jpg`, if some name repeats.

    Roboflow augments within a part, so the same name in two parts is two uploads, and two groups.
    """
    matches = (".rf." in str(path) and ROBOFLOW_NAME.fullmatch(path.name) for path in paths)
    groups = tuple(
        f"{part}/{match[1]}" if match else None for match, part in zip(matches, parts, strict=True)
    )
    names = list(filter(None, groups))
    return groups if len(set(names)) < len(names) else ()
