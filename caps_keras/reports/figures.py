"""Shared parts of figures. Created without pyplot, they need no display and change no global state."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from caps_keras import files
from caps_keras.reports.fonts import get_text_properties, replace_missing_glyphs

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#000000", "#d55e00", "#56b4e9", "#999999")
PAPER_COLOR = "#d55e00"


def create_figure(title: str, caption: str, size: tuple[float, float]) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    line_length = round(12 * size[0])
    lines = (textwrap.fill(line, line_length) for line in map(replace_missing_glyphs, caption.splitlines()))
    text = "\n".join([replace_missing_glyphs(title), *lines])
    figure.suptitle(text, fontsize=11, **get_text_properties(text))
    return figure


def create_grid(title: str, caption: str, row_count: int, column_count: int) -> tuple[Figure, np.ndarray]:
    """A figure and its subplots, which share both axes."""
    figure = create_figure(title, caption, (max(7.5, 3.4 * column_count), 1.4 + 2.9 * row_count))
    return figure, figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)


def set_title(axes: Axes, title: str, **options: Any) -> None:
    """`axes.set_title` for user text."""
    title = replace_missing_glyphs(title)
    axes.set_title(title, **get_text_properties(title), **options)


def format_accuracy_axis(axes: Axes, label: str = "Test accuracy") -> None:
    axes.set(ylabel=label, ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


def format_epoch_axis(axes: Axes) -> None:
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def format_accuracy_curves(axes: Axes, label: str = "Test accuracy") -> None:
    """Format a subplot of accuracy by epoch, with axis labels only at the edges of its grid."""
    format_epoch_axis(axes)
    format_accuracy_axis(axes, label)
    axes.label_outer()


def plot_band(axes: Axes, x: Any, rows: pd.DataFrame, **style: Any) -> Any:
    """The test accuracy of `summarize_seeds`, with its spread as a band. Returns the line's colour."""
    (line,) = axes.plot(x, rows.test_accuracy, **style)
    axes.fill_between(x, rows.low, rows.high, color=line.get_color(), alpha=0.15, linewidth=0)
    return line.get_color()


def mark_published(axes: Axes, x: float, y: float, label: str, text: str) -> None:
    """A paper's value as a diamond, with `text` above it."""
    axes.plot(x, y, "D", color=PAPER_COLOR, markeredgecolor="white", label=label, clip_on=False, zorder=3)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
    style: dict[str, Any] = {"color": PAPER_COLOR, "fontsize": 8, "ha": "center", "bbox": box}
    axes.annotate(text, (x, y), (0, 7), textcoords="offset points", **style)


def draw_published_line(axes: Axes, accuracy: float, color: str, name: str) -> None:
    axes.axhline(accuracy, color=color, linewidth=1.8, dashes=(1, 2), label=f"Paper: {name}, {accuracy:.2%}")


def add_legend(figure: Figure, column_count: int, **options: Any) -> None:
    """Add a legend below `figure`. Its entries default to the distinct labels of all subplots."""
    entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    options.setdefault("handles", list({label: x for pairs in entries for x, label in pairs}.values()))
    figure.legend(loc="outside lower center", ncols=column_count, frameon=False, **options)


def save_figure(figure: Figure, path: Path) -> None:
    with files.write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
