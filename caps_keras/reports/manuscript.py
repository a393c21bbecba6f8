"""Tables, figures and a methods paragraph in the formats that a manuscript takes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from caps_keras import files, spreadsheet
from caps_keras.reports import figures, markdown

DIRECTORY = "manuscript"
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # which a row's end would take as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def write_manuscript(
    directory: Path,
    tables: Mapping[str, tuple[pd.DataFrame, pd.DataFrame]],
    plots: Mapping[str, Figure | None],
    method: Iterable[str],
) -> None:
    """Fill the subdirectory `DIRECTORY`. Each table is its numbers for CSV, and its text for the others."""
    directory = directory / DIRECTORY
    for name, (values, text) in tables.items():
        spreadsheet.write_csv(values, directory / f"{name}.csv")
        escaped = text.map(markdown.escape).rename(columns=markdown.escape)
        files.write_text(directory / f"{name}.md", markdown.format_table(escaped) + "\n")
        files.write_text(directory / f"{name}.tex", format_latex_table(text))
    for name, figure in plots.items():
        if figure:
            figures.save_figure(figure, directory / f"{name}.pdf")
    files.write_text(directory / "methods.txt", " ".join(method) + "\n")


def format_latex_table(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs. The cells are text."""
    head, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in [table.columns, *table.to_numpy()])
    start = rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}"
    return "\n".join([start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def escape_latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPES))
    return re.sub(r"(?<=[-!?])(?=[-`])", "{}", escaped)  # which would be ligatures
