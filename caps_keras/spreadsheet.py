"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from caps_keras import files

if TYPE_CHECKING:
    import pandas as pd


def format_rows(rows: Iterable[Iterable[Any]]) -> str:
    """None and NaN become empty cells."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def format_csv(table: "pd.DataFrame") -> str:
    return format_rows([table.columns, *table.astype(object).to_numpy(na_value=None)])


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    files.write_text(path, format_csv(table))


def _format_cell(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except a signed number."""
    if isinstance(cell, float | np.floating):
        return None if math.isnan(cell) else f"{cell:.6g}"
    if not isinstance(cell, str):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()  # a file name can contain surrogates
    return f"'{cell}" if re.match(r"\s*(?![+-][\d.]*\Z)[=+@-]", cell) else cell
