"""The parts of an experiment's report that all experiments share."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from caps_keras.reports.figures import save_figure


def escape(text: str) -> str:
    """`text` on one line, with Markdown syntax escaped."""
    return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(text.split()))


def format_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def format_table(table: pd.DataFrame) -> str:
    return str(table.to_markdown(index=False, disable_numparse=True))


def render_results(paragraphs: Iterable[str], directory: Path, **images: tuple[str, Figure]) -> str:
    """The results section. Each of `images` is an alt text and a figure, saved in `directory` as NAME.png."""
    for name, (_, figure) in images.items():
        save_figure(figure, directory / f"{name}.png")
    links = (f"![{alt_text}]({name}.png)" for name, (alt_text, _) in images.items())
    return "\n\n".join(["## Results", *paragraphs, *links])


def render_experiment_report(
    title: str,
    caption: str,
    findings: str,
    method: Sequence[str],
    data_notes: Sequence[str],
    record: dict[str, Any],
) -> str:
    sections = [
        f"# {title}",
        f"At {escape(caption)}.",
        findings,
        "## Method",
        format_list([*method, *map(escape, data_notes)]),
        "## To repeat it",
        textwrap.indent(record["command"], "    "),
        format_list(f"Run with {escape(environment)}." for environment in record["environments"]),
    ]
    return "\n\n".join(sections) + "\n"
