"""The table and figure that separate the effects of more images and of longer training, from results.csv."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from caps_keras.experiments import claims, results_table
from caps_keras.experiments.dw import dw_claims
from caps_keras.experiments.dw.dw_claims import MINI_ACCURACIES, TRAINING_IMAGE_COUNT
from caps_keras.reports import figures, markdown

NETWORK_KEYS = ["convolution", "schedule", "fraction"]


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figure in `output_directory`, and return the claims and the results as Markdown."""
    results = results_table.complete_columns(results.astype({"fraction": str}))
    networks = results_table.summarize_networks(results, NETWORK_KEYS)
    columns = {
        "Network": networks.convolution + " Mini",
        "Schedule": networks.schedule,
        "Training images": networks.train_images.map("{:,.0f}".format),
        "Epochs": networks.epoch.map("{:g}".format),
        "Training accuracy": networks.train_accuracy.map("{:.1%}".format),
        "Test accuracy": results_table.format_accuracies(networks),
    }
    paragraphs = [
        markdown.format_list(_explain_gap(kind, networks) for kind in MINI_ACCURACIES),
        markdown.format_table(pd.DataFrame(columns)),
        results_table.format_accuracy_note(networks),
    ]
    image = ("Test error by amount of data", plot_errors(networks, caption))
    verdicts = dw_claims.judge_mini_accuracies(networks.query("schedule == 'long' and fraction == '1'"))
    findings = markdown.render_results(paragraphs, output_directory, learning_curve=image)
    return claims.prepend_claims(verdicts, findings)


def _select_schedules(networks: pd.DataFrame, kind: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = networks[networks.convolution == kind].sort_values("train_images")
    return rows[rows.schedule == "short"], rows[rows.schedule == "long"]


def _compute_errors(networks: pd.DataFrame) -> pd.Series:
    """At least half an image, so that each has a logarithm."""
    return (1 - networks.test_accuracy).clip(0.5 / networks.test_images)


def _fit_power_law(networks: pd.DataFrame) -> tuple[float, float]:
    """The factor by which twice the images multiply the error, and the error at the paper's image count."""
    doublings = np.log2(networks.train_images / TRAINING_IMAGE_COUNT)
    factor, error = np.exp(np.polyfit(doublings, np.log(_compute_errors(networks)), 1))
    return float(factor), min(1, float(error))


def _explain_gap(kind: str, networks: pd.DataFrame) -> str:
    short, long = _select_schedules(networks, kind)
    (factor, error), published = _fit_power_law(long), MINI_ACCURACIES[kind]
    before, after = short.test_accuracy.iloc[-1], long.test_accuracy.iloc[-1]
    return (
        f"**{kind} Mini** has {before:.1%} on the short schedule, and the paper {published:.2%}. The long "
        f"schedule adds {100 * (after - before):.1f} points. Twice the images multiply the error by "
        f"{factor:.2f}; extrapolated to the paper's {TRAINING_IMAGE_COUNT:,}, that gives {1 - error:.1%}."
    )


def plot_errors(networks: pd.DataFrame, caption: str) -> Figure:
    caption += f"\n{results_table.describe_scale(networks)}"
    figure = figures.create_figure("The Mini networks' test error by amount of data", caption, (8.5, 5.6))
    axes = figure.subplots()
    for color, (kind, published) in zip(figures.COLORS, MINI_ACCURACIES.items(), strict=False):
        short, long = _select_schedules(networks, kind)
        for rows, style, schedule in ((long, "o-", "long"), (short, "s", "short")):
            errors = 100 * _compute_errors(rows)
            spread = 100 * (rows.high - rows.test_accuracy), 100 * (rows.test_accuracy - rows.low)
            label = f"{kind}, {schedule} schedule"
            axes.errorbar(rows.train_images, errors, spread, fmt=style, color=color, capsize=3, label=label)
        factor, error = _fit_power_law(long)
        counts = np.array([long.train_images.min(), TRAINING_IMAGE_COUNT])
        fitted = 100 * error * factor ** np.log2(counts / TRAINING_IMAGE_COUNT)
        axes.plot(counts, fitted, ":", color=color, label=f"{kind}, extrapolated")
        text = f"{kind} {1 - published:.2%}"
        figures.mark_published(axes, TRAINING_IMAGE_COUNT, 100 * (1 - published), "The paper's", text)
    axes.set(xscale="log", yscale="log", xlabel="Training images", ylabel="Test error (%)")
    ticks = sorted({*networks.train_images, TRAINING_IMAGE_COUNT})
    axes.set_xticks(ticks, map("{:,.0f}".format, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(0.1)
    axes.grid(alpha=0.25)
    figures.add_legend(figure, 4, fontsize=9)
    return figure
