"""The tables and lists beside a source's labels. Their parts and groups apply, and none goes unnoticed."""

import contextlib
import dataclasses
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.listing import TABLE_SUFFIXES, DirectoryTree
from caps_keras.datasets.readers.manifest import Manifest, ManifestRow, parse_part, split_words
from caps_keras.datasets.readers.tables import columns
from caps_keras.datasets.readers.tables.cells import read_cells
from caps_keras.datasets.readers.tables.paths import PathResolver
from caps_keras.datasets.readers.tables.table import Table
from caps_keras.errors import InputError

# More tables than this in one directory are annotations of single images.
MAX_TABLE_COUNT = 20
LIST_WORDS = r"splits?|sets?|lists?|files?|filenames|ids?|data|images?|labels?"
UNREADABLE_SUFFIXES = (".json", ".mat", ".parquet", ".pkl", ".xls")
ADVICE = "To leave it out, pass its name as `exclude`."


class Entry(NamedTuple):
    """What a row states about the image that `cell` names."""

    cell: str
    part: str | None
    group: str | None = None
    label: str | None = None


def list_table_files(files: list[Path], suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[Path]:
    """Without the annotations of single images, and Kaggle's submission, which has placeholder labels."""
    files = [x for x in files if x.suffix.lower() in suffixes and "submission" not in x.name.lower()]
    counts = Counter((x.parent, x.suffix) for x in files)
    return [x for x in files if counts[x.parent, x.suffix] <= MAX_TABLE_COUNT or _is_list_name(x)]


def apply_side_tables(manifest: Manifest, tree: DirectoryTree, options: ReadOptions) -> Manifest:
    """`manifest` with the parts and groups of the other tables in `tree`.

    Raises:
        InputError: If one has labels, parts or groups, and cannot be used or contradicts another.
    """
    files = list_table_files(tree.collect_other_files(), (*TABLE_SUFFIXES, *UNREADABLE_SUFFIXES))
    rows, used, unused = {row.path: row for row in manifest.rows}, [], []
    origins: dict[Path, Path] = {}
    for file in (x for x in files if x not in manifest.tables and not _is_superseded(x, files)):
        resolver, entries = PathResolver(file.parent, tree.collect_images), _read_entries(file, options)
        if any(resolver.find_matches(entry.cell) for entry in entries[:100]):
            used += [file] * _apply_entries(file, entries, resolver, rows, origins)
        elif _is_list_name(file) or (entries and not parse_part(file.stem)):
            unused.append(file)
    if any(rows[path].part == "train" for path in origins):  # the training images are only the listed ones
        rows = {path: row for path, row in rows.items() if path in origins or row.part != "train"}
    parts = {row.part for row in rows.values()}
    for file in unused:  # a source may have each list in two formats
        if not (_is_list_name(file) and len(parts) > 1 and (parse_part(file.stem) or "train") in parts):
            raise InputError(f"{file} looks like labels, parts or groups, but names no image. {ADVICE}")
    layout = manifest.layout + f", with {', '.join(x.name for x in used)}" * bool(used)
    return dataclasses.replace(
        manifest, rows=[*rows.values()], layout=layout, tables=(*manifest.tables, *used)
    )


def _apply_entries(
    file: Path,
    entries: list[Entry],
    resolver: PathResolver,
    rows: dict[Path, ManifestRow],
    origins: dict[Path, Path],
) -> bool:
    """Updates `rows`, and the file that gave each its part. Returns whether an entry is one of `rows`."""
    label_pairs, is_used = set(), False
    for cell, part, group, label in entries:
        try:
            row = rows.get(path := resolver.resolve_path(cell, part or "train"))
        except ValueError as error:
            raise InputError(f"Cannot use {file}: {error} {ADVICE}") from None
        if not row:
            continue
        # A list may divide a directory of training images further.
        if part and part != row.part and (row.part != "train" or path in origins):
            origin = origins.get(path, "its directory or table")
            raise InputError(f"{file} puts {cell} in {part}, but {origin} puts it in {row.part}. {ADVICE}")
        if part and row.part == "train":
            origins[path] = file
        if label and len(row.labels) == 1:
            label_pairs.add((fold_label(label), fold_label(row.labels[0])))
        rows[path], is_used = row._replace(part=part or row.part, group=row.group or group), True
    if any(len(set(labels)) < len(label_pairs) for labels in zip(*label_pairs, strict=True)):
        raise InputError(
            f"The labels in {file} differ from the source's. Pass it as the source to use them. {ADVICE}"
        )
    return is_used


def _is_list_name(file: Path) -> bool:
    """Whether the name only says that the file lists parts, as `train_test_split.txt` does."""
    words = [re.sub(rf"^(train|val|test)({LIST_WORDS}|val)$", r"\1", x) for x in split_words(file.stem)]
    has_part = any(parse_part(x) or x in ("split", "splits") for x in words)
    return has_part and all(parse_part(x) or re.fullmatch(LIST_WORDS, x) for x in words)


def _is_superseded(file: Path, files: list[Path]) -> bool:
    """`trainval.txt` beside `val.txt`."""
    return file.stem.lower() == "trainval" and any(parse_part(x.stem) == "validation" for x in files)


def _read_entries(file: Path, options: ReadOptions) -> list[Entry]:
    """Empty unless the file states a label, a part or a group."""
    default = parse_part(file.stem)
    if file.suffix.lower() in UNREADABLE_SUFFIXES:
        return []
    try:
        frame = read_cells(file, options)
    except InputError:
        with contextlib.suppress(UnicodeDecodeError):
            return [Entry(cell, default) for cell in _read_list(file)] if default else []
        return []
    try:
        table = Table(file, frame, columns.select_columns(file, frame, options, needs_label=False))
    except columns.UnlabelledTableError:
        return []
    if table.columns.path is None:
        return []
    cells, parts, groups = (
        table.get_cells(table.columns.path, "path"),
        table.read_parts(default),
        table.read_groups(),
    )
    indices = (
        [] if options.label_pattern or options.label_column else columns.find_label_headings(list(frame))
    )
    labels = list(frame.iloc[:, indices[0]]) if indices else [None] * len(frame)
    return list(map(Entry, cells, parts, groups, labels)) if any([*parts, *groups, *labels]) else []


def _read_list(file: Path) -> list[str]:
    """A path or an id on each line, perhaps before numbers or below a heading."""
    lines = [x.strip() for x in file.read_text(encoding="utf-8-sig").splitlines()]
    cells = [re.sub(r"([ ,;\t]+-?\d+)+$", "", x).strip('"') for x in lines if x and not x.startswith("#")]
    return cells[columns.has_path_heading(cells[:1], ReadOptions()) :]
