"""The tables and figures of the DW paper's experiment 1, from its results.csv."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from caps_keras.experiments import claims, results_table
from caps_keras.experiments.dw import dw_claims
from caps_keras.reports import figures, markdown

PANEL_TITLES = {
    "a": "32 px",
    "b": "32 px, extra conv.",
    "c": "32 px, extra conv., pooling",
    "d": "64 px, extra conv., pooling",
}
COLORS = dict(zip(("DW", "SC"), figures.COLORS, strict=False))
LINE_STYLES: dict[int, LineStyleType] = {9: "-", 7: "--", 5: "-.", 3: ":"}
NETWORK_KEYS = ["schedule", "panel", "kernel_size", "convolution"]
# What the paper's text says of each panel.
PAPER_FINDINGS = dict.fromkeys("abd", "DW is as accurate as SC, or more") | {
    "c": "SC is more accurate than DW"
}
ACCURACY_TICKS = (0.1, 0.5, 0.8, 0.95, 0.99, 0.998)
TABLE_NOTE = (
    "Weights leave the decoder out, as the paper's do. Seconds are the median training time of an epoch."
)


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figures in `output_directory`, and return the claims and the results as Markdown."""
    results = results_table.complete_columns(results)
    networks = results_table.summarize_networks(results, NETWORK_KEYS)
    table = _create_table(results, networks)
    findings = markdown.render_results(
        results_table.format_split_sections(networks, _format_verdict, table, TABLE_NOTE),
        output_directory,
        figure4=("Test accuracy by epoch", plot_accuracy(results, caption)),
        sizes=("Weights", plot_weights(networks, caption)),
    )
    return claims.prepend_claims(dw_claims.judge_dw_vs_sc(networks), findings)


def _format_verdict(runs: pd.DataFrame) -> str:
    pairs = runs.pivot_table(index=NETWORK_KEYS[:-1], columns="convolution", values="test_accuracy")
    difference = pairs.DW - pairs.SC
    return (
        f"the best DW network reached {pairs.DW.max():.2%} and the best SC network {pairs.SC.max():.2%}. "
        f"DW was ahead in {(difference > 0).sum()} of {len(pairs)} pairs; "
        f"DW minus SC averaged {100 * difference.mean():+.1f} points."
    )


def _create_table(results: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    networks = results.groupby(NETWORK_KEYS, sort=False)
    table = pd.DataFrame({"Weights": networks.weights.first().map("{:,}".format)})
    table = table.assign(**results_table.format_accuracy_columns(summary, NETWORK_KEYS, 2))
    table["Seconds"] = networks.seconds.median().map("{:.1f}".format)
    table.insert(0, "Epochs", networks.epoch.max().map(str))
    table = table.droplevel("schedule").reset_index(names=["Panel", "Kernel", "Convolution"]).fillna("")
    return table.assign(Panel=[f"{panel}: {PANEL_TITLES[panel]}" for panel in table.Panel])


def plot_accuracy(results: pd.DataFrame, caption: str) -> Figure:
    """The paper's figure 4, followed by subplots for the long schedule and for the block split."""
    epochs = results_table.summarize_seeds(results, [*NETWORK_KEYS, "epoch"])
    subplots = epochs.sort_values(["split", "schedule"], ascending=False, kind="stable").groupby(
        ["split", "schedule", "panel"], sort=False
    )
    column_count = min(subplots.ngroups, 3 if subplots.ngroups == 6 else 4)
    row_count = math.ceil(subplots.ngroups / column_count)
    figure = figures.create_figure(
        "Test accuracy of DW and SC capsule networks (the paper's figure 4)",
        f"{caption}\n{results_table.describe_scale(epochs)}",
        (max(7.5, 3.6 * column_count), 1.6 + 3.1 * row_count),
    )
    for index, ((split, schedule, panel), rows) in enumerate(subplots, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        for (size, convolution), run in rows.groupby(["kernel_size", "convolution"]):
            figures.plot_band(axes, run.epoch, run, color=COLORS[convolution], linestyle=LINE_STYLES[size])
        subtitle = f"Paper: {PAPER_FINDINGS[panel]}" if split == "random" else f"{split} split".capitalize()
        if (split, panel) == ("random", "c"):
            for kind, accuracy in dw_claims.MINI_ACCURACIES.items():
                figures.draw_published_line(axes, accuracy, COLORS[kind], f"{kind} Mini")
        if schedule == "long":
            subtitle = "The Mini pair on the long schedule"
        axes.set_title(f"({panel}) {PANEL_TITLES[panel]}\n{subtitle}", fontsize=10)
        # A logit axis separates 99.3% from 99.9%, and still shows the first epochs.
        axes.set(yscale="logit", ylim=(0.05, 0.9995), ylabel="Test accuracy")
        axes.set_yticks(ACCURACY_TICKS, [f"{100 * tick:g}%" for tick in ACCURACY_TICKS])
        axes.set_yticks([], minor=True)
        axes.grid(alpha=0.25)
        figures.format_epoch_axis(axes)
    sizes = sorted(set(results.kernel_size), reverse=True)
    handles = [
        *(Line2D([], [], color=color, linewidth=3, label=name) for name, color in COLORS.items()),
        *(Line2D([], [], color="k", linestyle=LINE_STYLES[size], label=f"{size}x{size}") for size in sizes),
        *{x.get_label(): x for axes in figure.axes for x in axes.get_legend_handles_labels()[0]}.values(),
    ]
    figures.add_legend(figure, 4, handles=handles, fontsize=9)
    return figure


def plot_weights(networks: pd.DataFrame, caption: str) -> Figure:
    caption += f"\n{results_table.describe_weights(networks)}"
    networks = networks.assign(millions=networks.full_weights.fillna(networks.weights) / 1e6)
    millions = networks.pivot_table("millions", ["panel", "kernel_size"], "convolution", sort=False)
    title = "Weights, and what the separable convolution saves"
    figure = figures.create_figure(title, caption, (8.5, 2 + 0.45 * len(millions)))
    axes, rows = figure.subplots(), np.arange(len(millions))
    dw_bars = axes.barh(rows - 0.2, millions.DW, 0.4, color=COLORS["DW"], label="DW")
    axes.barh(rows + 0.2, millions.SC, 0.4, color=COLORS["SC"], label="SC")
    labels = [
        dw_claims.format_saving(saving, dw_claims.FORMS.get(key))
        for key, saving in (1 - millions.DW / millions.SC).items()
    ]
    axes.bar_label(dw_bars, labels, padding=3, fontsize=8)
    axes.set_yticks(rows, [f"({panel}) {PANEL_TITLES[panel]}, {k}x{k}" for panel, k in millions.index])
    axes.set_xlabel("Trainable weights without the decoder (millions)")
    axes.margins(x=0.25)
    axes.invert_yaxis()
    figures.add_legend(figure, 2)
    return figure
