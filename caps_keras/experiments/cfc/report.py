"""The tables and figures of the CFC paper's experiments, from their results.csv."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from caps_keras.experiments import claims, results_table
from caps_keras.experiments.cfc import cfc_claims
from caps_keras.experiments.cfc.cfc_claims import Published, PublishedValues
from caps_keras.reports import figures, markdown


class Metric(NamedTuple):
    """`column` names the summary's mean, and also its `_low`, `_high` and `paper_` columns."""

    column: str
    title: str
    unit: str
    format: str
    paper_label: str = "The paper's"


ACCURACY = Metric("accuracy", "Test accuracy", "%", "{:.1f}")
WEIGHTS = Metric("millions", "Weights", "millions", "{:.2f}")
TRAINING_TIME = Metric("training_ms", "Training time", "ms an image", "{:.2f}", "At the paper's speed-up")
TESTING_TIME = TRAINING_TIME._replace(column="testing_ms", title="Testing time")
# The paper's figures and tables: the columns that group the bars, and the metrics.
PAPER_FIGURES = {
    "figure 6": (["primary_capsules"], [ACCURACY]),
    "figure 7": (["primary_capsules"], [WEIGHTS]),
    "figure 8": (["primary_capsules"], [TRAINING_TIME, TESTING_TIME]),
    "figure 9": (["K", "D"], [ACCURACY]),
    "figure 10": (["K", "D"], [WEIGHTS]),
    "figure 11": (["K", "D"], [TESTING_TIME]),
    "figure 12": (["model"], [TRAINING_TIME]),
    "figure 13": (["model"], [TESTING_TIME]),
    "table 4": (["model"], [ACCURACY, TRAINING_TIME, TESTING_TIME]),
    "table 5": (["model"], [ACCURACY, WEIGHTS]),
    "section 5.2.7": (["model"], [ACCURACY]),
}
TABLE_NOTE = (
    "Accuracy is that of the last epoch: with its 95% interval (Wilson's) for one run, or the mean and the "
    "standard deviation of several. Times are those of the quickest epoch, which leaves out compiling."
)


def _render_findings(
    published: PublishedValues,
    judge_claims: Callable[[pd.DataFrame], Iterable[claims.Claim]],
    figure_names: tuple[str, ...],
    results: pd.DataFrame,
    caption: str,
    directory: Path,
) -> str:
    """Save the figures in `directory`, and return the claims and the results as Markdown."""
    results = results_table.complete_columns(results)
    networks = _add_published_values(_summarize_networks(results), published)
    images = {
        name.replace(" ", "").replace(".", ""): (
            name.capitalize(),
            plot_paper_figure(name, networks, caption),
        )
        for name in figure_names
    }
    images["accuracy"] = "Test accuracy by epoch", plot_accuracy(results, networks, caption)
    findings = markdown.render_results([_format_table(networks), TABLE_NOTE], directory, **images)
    return claims.prepend_claims(judge_claims(networks), findings)


render_primary_capsules = partial(
    _render_findings,
    cfc_claims.PRIMARY_CAPSULES,
    cfc_claims.judge_primary_capsules,
    ("figure 6", "figure 7", "figure 8"),
)
render_kernel_and_dim = partial(
    _render_findings,
    cfc_claims.KERNEL_AND_DIM,
    cfc_claims.judge_kernel_and_dim,
    ("figure 9", "figure 10", "figure 11"),
)
render_same_budget = partial(
    _render_findings, cfc_claims.SAME_BUDGET, cfc_claims.judge_same_budget, ("table 4",)
)
render_versus_capsnet = partial(
    _render_findings,
    cfc_claims.VERSUS_CAPSNET,
    cfc_claims.judge_versus_capsnet,
    ("table 5", "figure 12", "figure 13"),
)
render_affnist = partial(_render_findings, cfc_claims.AFFNIST, cfc_claims.judge_affnist, ("section 5.2.7",))


def _get_keys(results: pd.DataFrame) -> list[str]:
    return [key for key in ("data", "model", "K", "D", "primary_capsules") if key in results]


def _summarize_networks(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each network on each data set, averaged over its seeds."""
    keys = _get_keys(results)
    runs = results.groupby([*keys, "repeat"], sort=False)
    full_millions = (results.full_weights + results.full_decoder_weights) / 1e6
    measurements = results.assign(
        training_ms=1000 * runs.seconds.transform("min") / results.train_images,
        testing_ms=1000 * runs.test_seconds.transform("min") / results.test_images,
        trained_millions=(results.weights + results.decoder_weights) / 1e6,
        full_millions=full_millions,
    )
    final = results_table.select_final_epochs(measurements, [*keys, "repeat"])
    networks = results_table.summarize_seeds(final, keys)
    for column in ("training_ms", "testing_ms"):
        deviation = final.groupby(keys, sort=False)[column].std().to_numpy()
        networks[f"{column}_low"], networks[f"{column}_high"] = (
            networks[column] + sign * deviation for sign in (-1, 1)
        )
    return networks.assign(
        data_name=[Path(str(name)).stem for name in networks.data],
        millions=networks.full_millions.fillna(networks.trained_millions),
        accuracy=100 * networks.test_accuracy,
        accuracy_low=100 * networks.low,
        accuracy_high=100 * networks.high,
    )


def _add_published_values(networks: pd.DataFrame, published: PublishedValues) -> pd.DataFrame:
    """Adds the `paper_` columns.

    The paper's hardware differs, so a `paper_` time is an expected one: the time that its reference network
    took here, divided by the published speed-up.
    """
    keys = networks[["data_name", *_get_keys(networks)[1:]]].itertuples(index=False, name=None)
    paper = pd.DataFrame(published.get(key, published.get((None, *key[1:]), Published())) for key in keys)
    for phase in ("training", "testing"):
        speed = paper[f"{phase}_speed"]
        reference = networks[f"{phase}_ms"].where(speed == 1).groupby(networks.data).transform("max")
        paper[f"{phase}_ms"] = (reference / speed).where(speed != 1)
    return networks.join(paper.add_prefix("paper_"))


def _format_table(networks: pd.DataFrame) -> str:
    table = networks[_get_keys(networks)].rename(columns=_format_heading)
    table["Data"] = networks.data.astype(str).map(markdown.escape)
    counts = networks.train_images, networks.test_images
    table["Images: train / test"] = list(map("{:,.0f} / {:,.0f}".format, *counts))
    table["Epochs"] = networks.epoch.map("{:g}".format)
    if "validation_accuracy" in networks:
        table["Shifted digits"] = networks.validation_accuracy.map("{:.2%}".format)
    table["Test accuracy"] = results_table.format_accuracies(networks, 2)
    if networks.paper_accuracy.notna().any():
        table["The paper's"] = networks.paper_accuracy.map("{:.2f}%".format, na_action="ignore").fillna("")
    for metric in (WEIGHTS._replace(column="trained_millions"), TRAINING_TIME, TESTING_TIME):
        table[f"{metric.title} ({metric.unit})"] = networks[metric.column].map(metric.format.format)
    return markdown.format_table(table)


def _format_heading(key: str) -> str:
    return key.replace("_", " ").capitalize()


def plot_paper_figure(name: str, networks: pd.DataFrame, caption: str) -> Figure:
    """One of `PAPER_FIGURES`, with a row of panels for each metric and a column for each data set."""
    keys, metrics = PAPER_FIGURES[name]
    datasets = networks.groupby("data", sort=False)
    title = f"{', '.join(metric.title for metric in metrics).capitalize()} (the paper's {name})"
    scale = results_table.describe_scale(networks, ACCURACY in metrics)
    notes = [f"Up to {networks.epoch.max():g} epochs. {scale}"] if metrics != [WEIGHTS] else []
    notes += [results_table.describe_weights(networks)] if WEIGHTS in metrics else []
    size = max(7.5, 4.6 * len(datasets)), 1.9 + 2.5 * len(metrics)
    figure = figures.create_figure(title, "\n".join([caption, *notes]), size)
    grid = figure.subplots(len(metrics), len(datasets), sharey="row", squeeze=False)
    for row, metric in zip(grid, metrics, strict=True):
        for axes, (data, rows) in zip(row, datasets, strict=True):
            _plot_bars(axes, rows, metric, *keys)
            figures.set_title(axes, str(data))
    figures.add_legend(figure, 4)
    return figure


def _plot_bars(axes: Axes, rows: pd.DataFrame, metric: Metric, x_key: str, series_key: str = "split") -> None:
    (groups, names), (series, series_names) = pd.factorize(rows[x_key]), pd.factorize(rows[series_key])
    width = 0.8 / len(series_names)
    x = groups + width * (series - (len(series_names) - 1) / 2)
    columns = (metric.column, f"{metric.column}_low", f"{metric.column}_high", f"paper_{metric.column}")
    values, low, high, paper = rows.reindex(columns=columns).to_numpy(float).T
    for index, name in enumerate(series_names):
        label = "Ours" if series_key == "split" else f"{series_key} = {name}"
        mask = series == index
        bars = axes.bar(x[mask], values[mask], width, color=figures.COLORS[index], label=label)
        axes.bar_label(bars, fmt=metric.format, label_type="center", color="white", fontsize=8)
    if not np.isnan(low).all():
        axes.errorbar(x, values, (values - low, high - values), fmt="none", color="black", capsize=3)
    for position, value in zip(x + width / 4, paper, strict=True):
        if not np.isnan(value):
            figures.mark_published(axes, position, value, metric.paper_label, metric.format.format(value))
    axes.set_xticks(range(len(names)), [str(name).replace("_dropout_", ", dropout\n") for name in names])
    axes.set(xlabel=_format_heading(x_key), ylabel=f"{metric.title} ({metric.unit})")
    axes.margins(y=0.15)


def plot_accuracy(results: pd.DataFrame, networks: pd.DataFrame, caption: str) -> Figure:
    _, *keys = all_keys = _get_keys(results)
    datasets = results_table.summarize_seeds(results, [*all_keys, "epoch"]).groupby("data", sort=False)
    caption += f"\n{results_table.describe_scale(networks)}"
    figure, grid = figures.create_grid("Test accuracy by epoch", caption, 1, len(datasets))
    published = networks.set_index(all_keys).paper_accuracy / 100
    for axes, (data, rows) in zip(grid[0], datasets, strict=True):
        for values, epochs in rows.groupby(keys, sort=False):
            label = ", ".join(f"{key} = {x}" for key, x in zip(keys, values, strict=True))
            label = label.removeprefix("model = ").replace("primary_capsules", "Primary capsules")
            color = figures.plot_band(axes, epochs.epoch, epochs, marker=".", label=label)
            if not np.isnan(accuracy := published[data, *values]):
                axes.axhline(accuracy, color=color, linestyle=":", label=f"{label} in the paper")
        figures.format_accuracy_curves(axes)
        figures.set_title(axes, str(data))
    figures.add_legend(figure, 3, fontsize=9)
    return figure
