"""From a table in any format to a frame of strings, wherever its header is."""

from __future__ import annotations

import csv
import io
import itertools
import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.tables import columns
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t| "
MAX_HEADER_ROW = 20
MAX_WORKBOOK_BYTES = 2**30


def read_cells(file: Path, options: ReadOptions) -> pd.DataFrame:
    """The non-empty rows, indexed by line number. The headings may repeat or be empty."""
    if file.suffix.lower() == ".xlsx":
        return _read_workbook(file, options)
    try:
        text = file.read_text(encoding="utf-8-sig") + "\n"
    except UnicodeDecodeError as error:
        raise InputError(f'Cannot read {file}: {error}. Save it as "CSV UTF-8".') from error
    return (
        _read_json_lines(file, text) if file.suffix.lower() == ".jsonl" else _parse_text(file, text, options)
    )


def convert_frame(file: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """A program's `frame` as `read_cells` gives a table. Its rows are numbered from 0."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    if frame.empty:
        raise columns.UnlabelledTableError(f"{file} lists no images.")

    def format_cell(value: object) -> str:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return (
            json.dumps(value, default=str) if isinstance(value, list | tuple | dict) else str(value).strip()
        )

    cells = frame.astype(object).where(frame.notna(), "").map(format_cell).astype(object)
    return cells.set_axis([str(name).strip() for name in frame.columns], axis=1)


def _read_json_lines(file: Path, text: str) -> pd.DataFrame:
    import pandas as pd

    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records[number] = {**json.loads(line)}
            except (ValueError, TypeError) as error:
                raise InputError(f"Cannot use line {number} of {file}: it is not a JSON object.") from error
    return convert_frame(file, pd.DataFrame(list(records.values()), dtype=object)).set_axis(list(records))


def _read_workbook(file: Path, options: ReadOptions) -> pd.DataFrame:
    """The one sheet that lists images."""
    import pandas as pd

    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB")
        sheets = pd.read_excel(file, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    except Exception as error:  # a damaged file fails in zipfile, XML or openpyxl, each in its own way
        raise InputError(f"Cannot read {file}: {error}") from error
    frames, errors = {}, []
    for name, sheet in sheets.items():
        try:
            frames[name] = _parse_text(
                file, sheet.to_csv(index=False, header=False, lineterminator="\n"), options
            )
        except columns.UnlabelledTableError as error:
            errors.append(error)
    if len(frames) > 1:
        names = " and ".join(map(repr, frames))
        raise InputError(f"The sheets {names} of {file} both list images. Save each as its own file.")
    if not frames:
        raise errors[0]
    return next(iter(frames.values()))


def _parse_text(file: Path, text: str, options: ReadOptions) -> pd.DataFrame:
    separator, header, start = _find_header(file, text, options)
    rows = {}
    for line, cells in itertools.islice(_parse_records(file, text, separator, len(header)), start, None):
        if any(cells[len(header) :]):
            raise InputError(f"Cannot use line {line} of {file}: it has more cells than the header.")
        if any(cells):
            rows[line] = cells[: len(header)] + [""] * (len(header) - len(cells))
    if not rows:
        raise columns.UnlabelledTableError(f"{file} lists no images.")
    import pandas as pd  # takes half a second, which a directory without tables does not need

    return pd.DataFrame(list(rows.values()), list(rows), header, dtype=object)


def _parse_records(file: Path, text: str, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and cells. pandas reports no line numbers, hence `csv`."""
    lines = text.split("\n")
    reader, first_line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if reader.line_num > first_line or (cells and "\n" in cells[-1]):
                # A stray quote joins the rows up to the next quote, or to the end of the file.
                record = [f"{line}\n" for line in lines[first_line - 1 : reader.line_num]]
                list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
                joined_lines = [line for cell in cells for line in cell.split("\n")[1:]]
                if any(line.count(separator) >= width - 1 for line in joined_lines):
                    raise csv.Error
            yield first_line, [sys.intern(cell.strip()) for cell in cells]
            first_line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Cannot use line {first_line} of {file}: it opens a quote that is not closed."
        ) from None


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _find_header(file: Path, text: str, options: ReadOptions) -> tuple[str, list[str], int]:
    """The separator, the headings, and the index of the first record of data."""
    prefix = text[: csv.field_size_limit()]
    candidates = {}
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(prefix), delimiter=separator, skipinitialspace=True)
        candidates[separator] = [
            [cell.strip() for cell in row] for row in itertools.islice(reader, MAX_HEADER_ROW)
        ]

    def iterate_rows(separators: str) -> Iterator[tuple[str, int, list[str]]]:
        return ((s, index, row) for s in separators for index, row in enumerate(candidates[s]))

    for separator, index, row in iterate_rows(SEPARATORS.strip(" ")):
        if columns.is_complete_header(row, options):
            return separator, row, index + 1
    # Unknown headings are above the first row that has a file name.
    for separator, rows in candidates.items():
        indices = (
            i for i, row in enumerate(rows) if _count_filled(row) > 1 and any(map(columns.is_image_path, row))
        )
        if (index := next(indices, -1)) < 0:
            continue
        above = [row for row in rows[:index] if _count_filled(row) > 1]
        if above and separator != " ":
            header = next(
                (row for row in reversed(above) if columns.has_path_heading(row, options)), above[-1]
            )
            return separator, header, rows.index(header) + 1
        # Without a header: a path, a label, and optionally a bounding box.
        _, is_numeric_label, *others = map(columns.is_number, filter(None, rows[index]))
        if columns.is_image_path(rows[index][0]) and (not others or (all(others) and not is_numeric_label)):
            return separator, ["path", "label", *[""] * (len(rows[index]) - 2)], index
    for separator, index, row in iterate_rows(SEPARATORS.strip(" ")):
        if _count_filled(row) > 1 and columns.has_path_heading(row, options):
            return separator, row, index + 1
    expected = f"the column {options.path_column}" if options.path_column else "the columns path and label"
    raise columns.UnlabelledTableError(
        f'{file} needs a header with {expected}, saved as "CSV UTF-8". '
        "`path_column` and `label_column` select other headings."
    )
