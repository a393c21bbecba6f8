"""CSV in which users' text stays text when a spreadsheet opens it."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from caps_keras import files


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    escaped = table.rename(columns=_escape_cell).map(_escape_cell)
    return str(escaped.to_csv(index=False, header=header, float_format="%.6g", lineterminator="\n"))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    files.write_text(path, format_csv(table))


def _escape_cell(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except a signed number."""
    if not isinstance(cell, str):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()  # a file name can contain surrogates
    return f"'{cell}" if re.match(r"\s*(?![+-][\d.]*\Z)[=+@-]", cell) else cell
