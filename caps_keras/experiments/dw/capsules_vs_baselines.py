"""The tables and figures of the DW paper's section 5.4, from its results.csv."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from caps_keras import metrics
from caps_keras.experiments import claims, results_table
from caps_keras.experiments.dw import dw_claims
from caps_keras.reports import figures, markdown

TABLE_NOTE = (
    "Weights are all that score an image, so they count a backbone and no decoder. A baseline's "
    "training seconds include computing its features. Latency is the median for one image."
)


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figures in `output_directory`, and return the claims and the results as Markdown."""
    results = results_table.complete_columns(results)
    networks = results_table.summarize_networks(results, ["model", "schedule"])
    labelled = networks.assign(model=_label_models(networks))
    sections = results_table.format_split_sections(
        labelled, _format_verdict, _create_table(labelled), TABLE_NOTE
    )
    findings = markdown.render_results(
        sections,
        output_directory,
        figure6=("Weights", plot_weights(networks, caption)),
        figure7=("Test accuracy by epoch", plot_accuracy(results, caption)),
    )
    return claims.prepend_claims(dw_claims.judge_capsules_vs_baselines(networks), findings)


def _label_models(networks: pd.DataFrame) -> pd.Series:
    names = networks.model.where(networks.is_narrow == 0, "narrowed " + networks.model)
    return names.where(networks.schedule == "short", names + ", long schedule")


def _create_table(final: pd.DataFrame) -> pd.DataFrame:
    models = final.groupby("model", sort=False)
    seconds = models.total_seconds.mean() + models.extraction_seconds.mean()
    columns = {
        "Weights": models.weights.first().map("{:,.0f}".format),
        "Head alone": models.head_weights.first().map(lambda count: f"{count:,.0f}" if count else ""),
        **results_table.format_accuracy_columns(final, ["model"]),
        "Epochs": models.epoch.first().map("{:g}".format),
        "Training seconds": seconds.map("{:,.0f}".format),
        "Latency ms": (1000 * models.latency_seconds.first()).map("{:.1f}".format),
    }
    return pd.DataFrame(columns).reset_index(names="Model").fillna("")


def _format_verdict(runs: pd.DataFrame) -> str:
    capsules, baseline = (
        f"{run.model} at {metrics.format_accuracy(run.test_accuracy, run.test_images)}"
        for _, run in runs.loc[runs.groupby(runs.head_weights > 0).test_accuracy.idxmax()].iterrows()
    )
    return f"the best capsule network was {capsules}, and the best baseline {baseline}."


def plot_weights(final: pd.DataFrame, caption: str) -> Figure:
    """The paper's figure 6, with the backbones that it omits."""
    models = final.drop_duplicates("model")
    caption += f"\n{results_table.describe_weights(models[models.head_weights == 0])}"
    figure = figures.create_figure("Weights (the paper's figure 6)", caption, (8.5, 2.2 + 0.35 * len(models)))
    axes, head = figure.subplots(), models.head_weights / 1e6
    total = models.full_weights.fillna(models.weights) / 1e6
    axes.barh(models.model, total.where(head == 0, 0), color=figures.COLORS[0], label="Capsule network")
    axes.barh(models.model, head, color=figures.COLORS[1], label="Trained head")
    frozen = (total - head).where(head > 0, 0)
    bars = axes.barh(models.model, frozen, left=total - frozen, color="0.75", label="Frozen backbone")
    sizes = dict(zip(models.model, total, strict=True))
    axes.bar_label(bars, [_format_size(model, sizes) for model in sizes], padding=3, fontsize=8)
    axes.set(xlabel="Weights without the decoder (millions)", xlim=(0, 1.25 * total.max()))
    axes.invert_yaxis()
    figures.add_legend(figure, 3)
    return figure


def _format_size(model: str, sizes: dict[str, float]) -> str:
    form = model.removeprefix("dw_capsnet")
    if form not in dw_claims.SAVINGS or (standard := sizes.get(f"sc_capsnet{form}")) is None:
        return f"{sizes[model]:.2f}"
    return f"{sizes[model]:.2f}: {dw_claims.format_saving(1 - sizes[model] / standard, form)}"


def plot_accuracy(results: pd.DataFrame, caption: str) -> Figure:
    """The paper's figure 7, with a panel for each split."""
    epochs, splits = (
        results_table.summarize_seeds(results, ["model", "schedule", "epoch"]),
        results.split.unique(),
    )
    caption += f"\n{results_table.describe_scale(epochs)}"
    figure = figures.create_figure("Capsule networks and baselines (the paper's figure 7)", caption, (10, 6))
    # The variants of a family (DW and SC, or two heads on a backbone) share a colour.
    families = epochs.model.str.replace(r"^(dw|sc)_|_(mlp|lstm)$", "", regex=True)
    colors = dict(zip(families.unique(), itertools.cycle(figures.COLORS)))
    for axes, split in zip(np.ravel(figure.subplots(1, len(splits), sharey=True)), splits, strict=True):
        for (model, _), run in epochs[epochs.split == split].groupby(["model", "schedule"], sort=False):
            is_dashed = str(model).startswith("sc_") or str(model).endswith("_lstm")
            style = {"linestyle": "--" if is_dashed else "-", "marker": "." if run.head_weights.any() else ""}
            color, label = colors[families[run.index[0]]], _label_models(run).iloc[0]
            figures.plot_band(axes, run.epoch, run, color=color, label=label, **style)
        if split == "random":
            for kind, head, color in (("DW", "MLP", "0.6"), ("SC", "LSTM", "black")):
                name = f"{kind} Mini and V1 {head}"
                figures.draw_published_line(axes, dw_claims.MINI_ACCURACIES[kind], color, name)
        figures.format_accuracy_curves(axes)
        axes.set_title(f"{split.capitalize()} split")
    figures.add_legend(figure, 4, fontsize=9)
    return figure
