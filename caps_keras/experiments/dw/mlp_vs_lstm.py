"""The tables and figure of the DW paper's experiment 2, from its results.csv."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from caps_keras.experiments import claims, results_table
from caps_keras.experiments.dw import dw_claims
from caps_keras.reports import figures, markdown

RUN_KEYS = ["backbone", "head", "fraction"]
TABLE_NOTE = (
    "Head seconds are all of a head's training. Backbone seconds are the features of its training "
    "images, which are computed once and shared by all heads and fractions."
)


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figure in `output_directory`, and return the claims and the results as Markdown."""
    results = results_table.complete_columns(results.astype({"fraction": str}))
    final = results_table.summarize_networks(results, RUN_KEYS)
    runs = final.groupby(RUN_KEYS, sort=False)
    columns = {
        "Training images": runs.train_images.first().map("{:,.0f}".format),
        **results_table.format_accuracy_columns(final, RUN_KEYS),
        "Head seconds": runs.total_seconds.mean().map("{:.1f}".format),
        "Backbone seconds": runs.extraction_seconds.mean().map("{:.1f}".format),
    }
    table = pd.DataFrame(columns).reset_index(names=["Backbone", "Head", "Fraction"])
    sections = results_table.format_split_sections(final, _format_verdict, table, TABLE_NOTE)
    image = ("Test accuracy by amount of data", plot_accuracy(final, caption))
    findings = markdown.render_results(sections, output_directory, figure5=image)
    return claims.prepend_claims(dw_claims.judge_mlp_vs_lstm(final), findings)


def _format_verdict(runs: pd.DataFrame) -> str:
    pairs = runs.pivot_table(index=["backbone", "fraction"], columns="head", values="test_accuracy")
    difference = pairs.lstm - pairs.mlp
    return (
        f"the best MLP run reached {pairs.mlp.max():.1%} and the best LSTM run {pairs.lstm.max():.1%}. "
        f"The LSTM was ahead in {(difference > 0).sum()} of {len(pairs)} pairs; "
        f"LSTM minus MLP averaged {100 * difference.mean():+.1f} points."
    )


def plot_accuracy(final: pd.DataFrame, caption: str) -> Figure:
    """The paper's figure 5, with a column for each backbone and a row for each split."""
    backbones, splits = final.backbone.unique(), final.split.unique()
    title = "MLP and LSTM heads (the paper's figure 5)"
    caption += f"\n{results_table.describe_scale(final)}"
    figure, grid = figures.create_grid(title, caption, len(splits), len(backbones))
    for (row, column), axes in np.ndenumerate(grid):
        panel = final[(final.split == splits[row]) & (final.backbone == backbones[column])]
        for color, (head, runs) in zip(figures.COLORS, panel.groupby("head", sort=False), strict=False):
            fractions = [float(Fraction(fraction)) for fraction in runs.fraction]
            figures.plot_band(axes, fractions, runs, marker="o", color=color, label=str(head).upper())
            if splits[row] == "random":
                name = f"MobileNetV1 with {str(head).upper()}"
                figures.draw_published_line(axes, dw_claims.HEAD_ACCURACIES[str(head)], color, name)
        axes.set_xscale("log", base=2)
        axes.set_xticks(fractions, runs.fraction)
        axes.set(xlabel="Fraction of the training images", title=backbones[column])
        figures.format_accuracy_axis(axes, f"Test accuracy, {splits[row]} split")
        axes.label_outer()
    figures.add_legend(figure, 2, fontsize=9)
    return figure
