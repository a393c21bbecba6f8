"""The tables and the figure that compare routing algorithms, from their results.csv."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from caps_keras.experiments import results_table
from caps_keras.reports import figures, markdown

SIGNIFICANCE = 0.05
NOTE = (
    "Each accuracy is the mean over the seeds after the last epoch, with their standard deviation. An image "
    "with k labels gets its k highest scores, and the accuracy counts labels. A head is above or below "
    f"another if Welch's t-test over the seeds gives p < {SIGNIFICANCE}, with no correction for the number "
    "of comparisons. A step's time and main memory are those of one training batch, without the weights."
)


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figure in `output_directory`, and return the results section as Markdown."""
    final = results_table.select_final_epochs(results, ["data", "head", "repeat"])
    final = final.assign(accuracy=100 * results_table.get_label_accuracy(final))
    paragraphs = []
    for data, runs in final.groupby("data", sort=False):
        first, capsules = runs.iloc[0], runs[runs["head"] != "softmax"]
        paragraphs += [
            f"### {markdown.escape(str(data))}",
            f"{first.train_images:,} training and {first.test_images:,} test images.",
            markdown.format_list([_format_verdict(runs, "softmax"), _format_verdict(capsules, "uniform")]),
            markdown.format_table(_create_table(runs)),
        ]
    image = ("Each run's test accuracy", plot_accuracy(final, caption))
    return markdown.render_results([*paragraphs, NOTE], output_directory, accuracy=image)


def _format_verdict(runs: pd.DataFrame, control: str) -> str:
    accuracies = {head: x.accuracy for head, x in runs.groupby("head", sort=False)}
    if len(expected := accuracies.pop(control)) < 2:
        return f"One seed cannot show which heads differ from `{control}`."
    groups: dict[str, list[str]] = {"above": [], "below": [], "not distinguishable": []}
    for head, actual in accuracies.items():
        test = stats.ttest_ind_from_stats(
            *(value for x in (actual, expected) for value in (x.mean(), x.std(), len(x))), equal_var=False
        )
        difference = actual.mean() - expected.mean()
        direction = "above" if difference > 0 else "below"
        groups[direction if test.pvalue < SIGNIFICANCE else "not distinguishable"].append(
            f"`{head}` ({difference:+.2f})"
        )
    listed = (f"{name}: {', '.join(heads)}" for name, heads in groups.items() if heads)
    return f"Against `{control}`, in points. {'; '.join(listed).capitalize()}."


def _create_table(runs: pd.DataFrame) -> pd.DataFrame:
    heads = runs.groupby("head", sort=False)
    deviations = heads.accuracy.std().map(lambda x: "" if pd.isna(x) else f" ± {x:.2f}")
    columns = {
        "Test accuracy (%)": heads.accuracy.mean().map("{:.2f}".format) + deviations,
        "Step (ms)": (1000 * heads.step_seconds.first()).map("{:.0f}".format),
        "Step (MB)": (heads.step_bytes.first() / 1e6).map("{:.0f}".format),
        "Weights": heads.weights.first().map("{:,}".format),
    }
    return pd.DataFrame(columns).reset_index(names="Head")


def plot_accuracy(final: pd.DataFrame, caption: str) -> Figure:
    sources = final.groupby("data", sort=False)
    figure = figures.create_figure("One front-end under each head, a point a seed", caption, (11, 3.8))
    panels = figure.subplots(1, sources.ngroups, sharey=True, squeeze=False)[0]
    for axes, (data, runs) in zip(panels, sources, strict=True):
        for color, (head, x) in zip(figures.COLORS, runs.groupby("head", sort=False), strict=False):
            axes.plot(x.accuracy, [head] * len(x), "o", color=color, alpha=0.7)
        figures.set_title(axes, str(data))
        axes.set_xlabel("Test accuracy (%)")
        axes.grid(alpha=0.25)
    panels[0].invert_yaxis()
    return figure
