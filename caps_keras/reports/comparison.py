"""The HTML report that compares capsule networks with baselines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from caps_keras.metrics import estimate_accuracy_difference, format_accuracy
from caps_keras.reports import figures, html
from caps_keras.reports.inside import Inside
from caps_keras.training.config.recipe import Distortion, Recipe

X_LABELS = {"rotation": "Rotation (degrees, either way)", "shift": "Shift (% of the side, any of four ways)"}


def format_verdict(
    results: pd.DataFrame,
    is_correct: Mapping[str, np.ndarray],
    twins: Mapping[str, str],
    units: np.ndarray | None = None,
) -> list[str]:
    """The conclusion, then its evidence.

    `is_correct` has a (seeds, test images) mask for each model. `twins` maps softmax twins to their models.
    `units` are those of `Evaluation`.
    """
    means = results.groupby("model", sort=False).mean(numeric_only=True)
    capsule_name, other_name = (
        str(means[means.has_capsules == value].validation_balanced_accuracy.idxmax()) for value in (1, 0)
    )

    def describe_difference(first: str, second: str) -> str:
        difference, margin = estimate_accuracy_difference(is_correct[first], is_correct[second], units)
        low, high = 100 * np.clip([difference - margin, difference + margin], -1, 1)
        return (
            f"{first} reached {means.test_accuracy[first]:.1%} "
            f"and {second} {means.test_accuracy[second]:.1%}, "
            f"a difference of {100 * difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
        )

    difference, margin = estimate_accuracy_difference(is_correct[capsule_name], is_correct[other_name], units)
    if abs(difference) <= margin:
        conclusion = "This test cannot tell which is more accurate."
    elif difference > 0:
        conclusion = "Yes: capsules were more accurate."
    else:
        conclusion = "Not for accuracy: a model without capsules won."
    capsules, other = means.loc[capsule_name], means.loc[other_name]
    pairs = [(name, twin) for twin, name in twins.items() if {name, twin} <= is_correct.keys()]
    return [
        conclusion,
        describe_difference(capsule_name, other_name),
        f"Chance gives {capsules.test_chance_accuracy:.1%}. "
        f"The first has {capsules.weights / other.weights:.2f} times the weights of the second, "
        f"and takes {capsules.latency_seconds / other.latency_seconds:.2f} times as long on one image.",
        *(describe_difference(*pair) for pair in pairs if pair != (capsule_name, other_name)),
    ]


def describe_augmentations(recipes: Mapping[str, Recipe]) -> list[str]:
    """A sentence for each set of models that were trained on the same rotations and shifts."""
    models = defaultdict(list)
    for name, recipe in recipes.items():
        limits = recipe.distortion or Distortion()
        changes = {
            f"rotations of up to {limits.rotation:g} degrees": limits.rotation,
            f"shifts of up to {limits.shift:.0%} of the side": limits.shift,
            f"shifts of up to {recipe.max_shift} pixel{'s' * (recipe.max_shift > 1)}": recipe.max_shift,
        }
        text = " and ".join(text for text, amount in changes.items() if amount)
        models[text or "neither rotations nor shifts"].append(name)
    return [f"Trained with {text}: {', '.join(names)}." for text, names in models.items()]


def render_page(
    results: pd.DataFrame,
    robustness: pd.DataFrame,
    verdict: Sequence[str],
    insides: Mapping[str, Inside],
    recipes: Mapping[str, Recipe],
    caption: str,
    split: Sequence[str],
    method: Sequence[str],
) -> str:
    return html.render_page(
        "comparison.html",
        title="Are capsules worth it on this data?",
        caption=caption,
        verdict=verdict,
        split=split,
        table=_create_table(results),
        robustness=_plot_robustness(robustness, caption),
        augmentations=describe_augmentations(recipes),
        insides=insides,
        method=method,
    )


def _create_table(results: pd.DataFrame) -> pd.DataFrame:
    models = results.groupby("model", sort=False)
    means, accuracies = models.mean(numeric_only=True), models.test_accuracy
    return pd.DataFrame(
        {
            "Test accuracy": list(map(format_accuracy, means.test_accuracy, means.effective_images)),
            "Seeds' range": accuracies.agg(lambda x: f"{100 * x.min():.1f}-{100 * x.max():.1f}"),
            "Balanced accuracy": means.test_balanced_accuracy.map("{:.1%}".format),
            "Weights": means.weights.map("{:,.0f}".format),
            "File": (means.file_bytes / 1e6).map("{:.1f} MB".format),
            "Latency": (1000 * means.latency_seconds).map("{:.1f} ms".format),
            "Training": means.training_seconds.map("{:,.0f} s".format),
        }
    )


def _plot_robustness(robustness: pd.DataFrame, caption: str) -> Figure:
    title = f"Accuracy on up to {robustness.images.max():,} test images: mean and range over the seeds"
    figure = figures.create_figure(title, caption, (9, 4.2))
    for axes, (transform, label) in zip(figure.subplots(1, 2, sharey=True), X_LABELS.items(), strict=True):
        models = robustness[robustness.change == transform].groupby("model", sort=False)
        for index, (model, rows) in enumerate(models):
            seeds, color = rows.groupby("amount").accuracy, figures.COLORS[index % len(figures.COLORS)]
            amounts = seeds.mean().index
            axes.plot(amounts, seeds.mean(), "o-", color=color, label=model)
            axes.fill_between(amounts, seeds.min(), seeds.max(), color=color, alpha=0.2, linewidth=0)
        axes.set(xlabel=label, xticks=amounts)
        figures.format_accuracy_axis(axes)
        axes.label_outer()
    figures.add_legend(figure, 4)
    return figure
