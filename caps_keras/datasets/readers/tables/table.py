"""The reader of tables with a row for each image: its path and label, and optionally its group and part."""

from __future__ import annotations

import dataclasses
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.listing import natural_sort_key
from caps_keras.datasets.readers.manifest import PART_PATTERNS, Manifest, ManifestRow, parse_part
from caps_keras.datasets.readers.tables import label_cells
from caps_keras.datasets.readers.tables.cells import convert_frame, read_cells
from caps_keras.datasets.readers.tables.columns import (
    BINARY_VALUES,
    Columns,
    UnlabelledTableError,
    select_columns,
)
from caps_keras.datasets.readers.tables.paths import PathResolver
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


# What pandas and spreadsheets write in a cell that has no value.
MISSING_PATTERN = r"nan|NaN|#N/A|#[A-Z/0]+[!?]"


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
        cells = self.get_cells(self.columns.labels[0], "label", allow_empty=True)
        lists = {cell: label_cells.parse_list(cell) for cell in cells.unique()}
        if separator != "none" and any(x is not None for x in lists.values()):
            return [(cell,) * bool(cell) if (x := lists[cell]) is None else x for cell in cells]
        if fractions := [] if separator else label_cells.list_measurements(list(cells)):
            raise InputError(
                f"The column {self.label_headings[0]!r} of {self.file} holds measured values "
                f"({', '.join(fractions[:3])}), but this is classification. Bin them into named classes, "
                "or select another column with `label_column`."
            )
        try:
            separator = None if separator == "none" else separator or label_cells.find_separator(lists.keys())
        except ValueError as error:
            raise InputError(f"Cannot use {self.file}: its label {error}") from None
        if separator:
            return [label_cells.split_cell(cell, separator) for cell in cells]
        self.reject_rows(cells == "", "its label is empty")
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

    def read_groups(self) -> list[str | None]:
        if self.columns.group is None:
            return [None] * len(self.frame)
        cells = self.get_cells(self.columns.group, "group", self.columns.is_group_optional)
        self.reject_rows(cells.str.fullmatch(MISSING_PATTERN), "its group is a missing value")
        return [cell or None for cell in cells]

    def read_parts(self, default: str | None) -> list[str | None]:
        if self.columns.part is None:
            return [default] * len(self.frame)
        if (marked := parse_part(re.sub("(?i)^is", "", self.frame.columns[self.columns.part]))) and set(
            map(fold_label, self.frame.iloc[:, self.columns.part].unique())
        ) & BINARY_VALUES.keys():
            other = "test" if marked == "train" else default or "train"
            return [marked if flag else other for flag in self._read_flags(self.columns.part)]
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


def read_table(file: Path, options: ReadOptions, frame: pd.DataFrame | None = None) -> Table:
    """The table in `file`, or a program's `frame`, which `file` then names in messages."""
    frame = read_cells(file, options) if frame is None else convert_frame(file, frame)
    columns = select_columns(file, frame, options)
    if columns.labels and (frame.iloc[:, columns.labels] == "").all(axis=None):
        raise UnlabelledTableError(f"The labels in {file} are all empty.")
    return Table(file, frame, columns)


def create_manifest(
    table: Table, default_part: str | None, resolver: PathResolver, options: ReadOptions
) -> Manifest:
    """A row for each image. Without `default_part`, the part is that of the image's directory."""
    assert table.columns.path is not None
    rows = []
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
