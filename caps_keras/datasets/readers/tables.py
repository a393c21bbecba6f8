"""The reader of tables with a row for each image: its path and label, and optionally its group and part."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from caps_keras.datasets.labels import fold_label, normalize_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.cells import read_cells
from caps_keras.datasets.readers.columns import (
    BINARY_VALUES,
    Columns,
    UnlabelledTableError,
    is_number,
    select_columns,
)
from caps_keras.datasets.readers.listing import list_entries, natural_sort_key, scan_directory
from caps_keras.datasets.readers.manifest import PART_PATTERNS, Manifest, ManifestRow, parse_part
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Fractional labels are classes, such as grades, if there are at most this many and each has a few rows.
MAX_FRACTIONAL_CLASSES, MIN_ROWS_PER_FRACTIONAL_CLASS = 10, 3


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The cells of `file`, indexed by line number, and the roles of their columns."""

    file: Path
    frame: pd.DataFrame
    columns: Columns

    @property
    def label_headings(self) -> tuple[str, ...]:
        return tuple(self.frame.columns[self.columns.labels])

    def reject_rows(self, is_invalid: pd.Series, reason: str, values: pd.Series | None = None) -> None:
        """Raise an `InputError` for the first invalid row, and quote its entry of `values`."""
        if is_invalid.any():
            line = is_invalid.idxmax()
            suffix = "" if values is None else f", not {values[line]!r}"
            raise InputError(f"Cannot use line {line} of {self.file}: {reason}{suffix}.")

    def get_cells(self, index: int, role: str, allow_empty: bool = False) -> pd.Series:
        cells = self.frame.iloc[:, index]
        self.reject_rows(cells.str.contains("\n"), f"its {role} opens a quote that is not closed on the line")
        if not allow_empty:
            self.reject_rows(cells == "", f"its {role} is empty")
        return cells

    def read_labels(self, separator: str | None) -> list[tuple[str, ...]]:
        if len(self.columns.labels) != 1:
            flags = [self._read_flags(index) for index in self.columns.labels]
            rows = zip(*flags, strict=True) if flags else [()] * len(self.frame)
            names = self.label_headings
            return [tuple(itertools.compress(names, row)) for row in rows]
        cells = self.get_cells(self.columns.labels[0], "label", allow_empty=bool(separator))
        if separator:
            return [tuple(filter(None, map(str.strip, cell.split(separator)))) for cell in cells]
        self._reject_measurements(cells)
        spellings = set(cells)
        for label in sorted(spellings):
            # "1.000" is 1 or 1000, and "cat." is "cat" or an abbreviation.
            if (stem := re.sub(r"\.(000)?$", "", label)) != label and stem in spellings:
                self.reject_rows(cells == label, f"its label {label!r} may or may not be the class {stem!r}")
        return [(cell,) for cell in cells]

    def _read_flags(self, index: int) -> pd.Series:
        role = f"column {self.frame.columns[index]!r}"
        cells = self.get_cells(index, role)
        flags = cells.map({cell: BINARY_VALUES.get(fold_label(cell)) for cell in cells.unique()})
        self.reject_rows(flags.isna(), f"its {role} must be 0 or 1", cells)
        return flags

    def _reject_measurements(self, cells: pd.Series) -> None:
        values = list(dict.fromkeys(map(normalize_label, cells.unique())))
        numbers = list(filter(is_number, values))
        fractions = [value for value in numbers if re.search(r"[.,]\d*[1-9]|[eE]-", value)]
        limit = min(MAX_FRACTIONAL_CLASSES, len(cells) / MIN_ROWS_PER_FRACTIONAL_CLASS)
        if fractions and len(numbers) > max(limit, len(values) / 2):
            raise InputError(
                f"The column {self.label_headings[0]!r} of {self.file} holds measured values "
                f"({', '.join(fractions[:3])}), but this is classification. Bin them into named classes, "
                "or select another column with `label_column`."
            )

    def read_groups(self) -> list[str | None]:
        if self.columns.group is None:
            return [None] * len(self.frame)
        return [
            cell or None
            for cell in self.get_cells(self.columns.group, "group", self.columns.is_group_optional)
        ]

    def read_parts(self, default: str | None) -> list[str | None]:
        if self.columns.part is None:
            return [default] * len(self.frame)
        cells = self.get_cells(self.columns.part, "part")
        parts = cells.map(parse_part)
        self.reject_rows(parts.isna(), f"its split must be one of {', '.join(PART_PATTERNS)}", cells)
        return list(parts)

    def describe(self) -> tuple[str, tuple[str, ...]]:
        """The layout, and a note on the unused columns."""
        headings, columns = list(self.frame.columns), self.columns
        roles = {"path": columns.path, "group": columns.group, "split": columns.part}
        phrases = [f"{role} from {headings[index]!r}" for role, index in roles.items() if index is not None]
        if columns.pixels:
            phrases.insert(0, f"{len(columns.pixels):,} pixel columns")
        if len(names := self.label_headings) > 1:
            phrases.insert(1, f"labels from {len(names)} 0/1 columns")
        elif names:
            phrases.insert(1, f"label from {names[0]!r}")
        used = {*roles.values(), *columns.labels, *columns.pixels}
        unused = [name for index, name in enumerate(headings) if name and index not in used]
        notes = (f"Did not use the columns {', '.join(unused)}.",) if unused else ()
        return f"the table {self.file.name} ({', '.join(phrases)})", notes


def read_table(file: Path, options: ReadOptions) -> Table:
    frame = read_cells(file, options)
    columns = select_columns(file, frame, options)
    if columns.labels and (frame.iloc[:, columns.labels] == "").all(axis=None):
        raise UnlabelledTableError(f"The labels in {file} are all empty.")
    return Table(file, frame, columns)


def create_manifest(table: Table, default_part: str | None, options: ReadOptions) -> Manifest:
    """A row for each image. Without `default_part`, the part is that of the image's directory."""
    assert table.columns.path is not None
    resolver, rows = _PathResolver(table.file.parent), []
    for (line, cell), labels, part, group in zip(
        table.get_cells(table.columns.path, "path").items(),
        table.read_labels(options.label_separator),
        table.read_parts(default_part),
        table.read_groups(),
        strict=True,
    ):
        location = f"line {line} of {table.file}"
        try:
            path = resolver.resolve_path(cell, part or "train")
        except ValueError as error:
            raise InputError(f"Cannot use {location}: {error}") from None
        rows.append(ManifestRow(path, labels, part or resolver.get_part(path) or "train", group, location))
    rows.sort(key=lambda row: natural_sort_key(str(row.path)))
    names = table.label_headings
    return Manifest(rows, *table.describe(), names if len(names) > 1 else (), (table.file,))


class _PathResolver:
    """Resolves a path with either slash, in any case or Unicode form, or without directory or extension."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._list_directory = functools.cache(_index_entries)

    def resolve_path(self, cell: str, part: str) -> Path:
        text = cell.replace("\\", "/")
        if (path := self._match_spelling(self.directory / text)).is_file():
            return path
        relative = PurePosixPath(_fold_name(text))
        suffix = f"/{relative.parent}" if relative.parent.parts else ""
        matches = self._images_by_name.get(relative.name) or self._images_by_name.get(
            normalize_label(text), []
        )
        matches = [match for match in matches if _fold_name(match.parent.as_posix()).endswith(suffix)]
        if not matches:
            raise ValueError(f"there is no file {path}, and no image of that name under {self.directory}.")
        # Ids often start again in each part.
        if len(matches) > 1:
            matches = [match for match in matches if self.get_part(match) == part] or matches
        if len(matches) > 1:
            raise ValueError(f"{cell!r} matches both {matches[0]} and {matches[1]}. Give its relative path.")
        return matches[0]

    def get_part(self, path: Path) -> str | None:
        """The part that the first directory of `path` below the table names."""
        names = path.relative_to(self.directory).parts[:-1] if path.is_relative_to(self.directory) else ()
        return parse_part(names[0]) if names else None

    def _match_spelling(self, path: Path) -> Path:
        if path == path.parent or path.exists():
            return path
        parent = self._match_spelling(path.parent)
        matches = self._list_directory(parent).get(_fold_name(path.name), [])
        return parent / (matches[0] if len(matches) == 1 else path.name)

    @functools.cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in scan_directory(self.directory).collect_images():
            for name in {path.name, path.stem}:
                index[_fold_name(name)].append(path)
        return index


def _index_entries(directory: Path) -> dict[str, list[str]]:
    index = defaultdict(list)
    for entry in list_entries(directory) if directory.is_dir() else []:
        index[_fold_name(entry.name)].append(entry.name)
    return index


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
