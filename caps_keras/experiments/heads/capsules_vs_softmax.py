"""The table and figure that compare a capsule head with a softmax head, from their results.csv."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from caps_keras.experiments import results_table
from caps_keras.reports import figures, markdown

TOP_K_NOTE = (
    "That accuracy needs all of an image's scores on the correct side of 0.5. For the errors below, an image "
    "with k labels gets its k highest scores."
)


def render_findings(results: pd.DataFrame, caption: str, output_directory: Path) -> str:
    """Save the figure in `output_directory`, and return the results section as Markdown."""
    final = results_table.summarize_networks(results, ["head"])
    runs = final.set_index("head")
    columns = {
        "Weights": runs.weights.map("{:,.0f}".format),
        "Test accuracy": results_table.format_accuracies(final, 2),
        "Training seconds": runs.total_seconds.map("{:,.0f}".format),
    }
    verdict = f"Only the head `{runs.index[0]}` was run"
    if len(runs) > 1:
        difference = 100 * (runs.test_accuracy["capsules"] - runs.test_accuracy["softmax"])
        verdict = f"Capsules changed the accuracy by {difference:+.2f} points"
    paragraphs = [
        f"{verdict}, on the {final.split.iloc[0]} split.",
        markdown.format_table(pd.DataFrame(columns).reset_index(names="Head")),
        results_table.format_accuracy_note(final),
    ]
    if "test_top_k_recall" in runs:
        paragraphs += [TOP_K_NOTE, markdown.format_table(_create_error_table(runs))]
    image = ("Test accuracy by epoch", plot_accuracy(results, caption))
    return markdown.render_results(paragraphs, output_directory, accuracy=image)


def _create_error_table(runs: pd.DataFrame) -> pd.DataFrame:
    errors = {"Labels missed": 1 - runs.test_top_k_recall, "Images with a miss": 1 - runs.test_top_k_accuracy}
    return pd.DataFrame(errors).map("{:.2%}".format).reset_index(names="Head")


def plot_accuracy(results: pd.DataFrame, caption: str) -> Figure:
    figure = figures.create_figure("One front-end under two heads", caption, (7.5, 4.2))
    axes = figure.subplots()
    for color, (head, run) in zip(figures.COLORS, results.groupby("head", sort=False), strict=False):
        axes.plot(100 * run.groupby("epoch").test_accuracy.mean(), ".-", color=color, label=head)
    figures.format_epoch_axis(axes)
    axes.set_ylabel("Test accuracy (%)")
    axes.grid(alpha=0.25)
    axes.legend(title="Head", frameon=False)
    return figure
