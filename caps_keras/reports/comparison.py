"""The report of `compare`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from caps_keras import files, spreadsheet
from caps_keras.metrics import estimate_accuracy_difference, format_accuracy
from caps_keras.reports import figures, html, manuscript
from caps_keras.reports.evaluation import METRICS_METHOD
from caps_keras.reports.fonts import get_text_properties, replace_missing_glyphs
from caps_keras.reports.inside import Inside
from caps_keras.reports.study import Study
from caps_keras.training.config.recipe import Distortion, Recipe

CONCLUSIONS = {
    1: "Yes: capsules were more accurate.",
    0: "This test cannot tell which is more accurate.",
    -1: "Not for accuracy: a model without capsules won.",
}
X_LABELS = {"rotation": "Rotation (degrees, either way)", "shift": "Shift (% of the side, any of four ways)"}


def format_verdict(study: Study, twins: Mapping[str, str]) -> list[str]:
    """The conclusion, then its evidence. `twins` maps softmax twins to their models."""

    def compare_selections(first: Sequence[str], second: Sequence[str]) -> tuple[int, str]:
        """The sign of the difference, or 0 if its interval includes 0, and a sentence."""
        masks = study.get_correct_mask(first), study.get_correct_mask(second)
        difference, margin = estimate_accuracy_difference(*masks, study.units)
        low, high = 100 * np.clip([difference - margin, difference + margin], -1, 1)
        return int(np.sign(difference)) * (abs(difference) > margin), (
            f"{_name_selection(first)} reached {masks[0].mean():.1%} "
            f"and {_name_selection(second)} {masks[1].mean():.1%}, "
            f"a difference of {100 * difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
        )

    best, chance = (
        study.select_best(),
        f"Chance gives {study.pool_first_seed(study.reference).chance_accuracy:.1%}.",
    )
    if study.results.has_capsules.nunique() == 1:
        conclusion = f"The best on validation is {_name_selection(best)}."
        if set(best) != {study.reference}:
            return [
                conclusion,
                f"On the test images, {compare_selections(best, [study.reference])[1]}",
                chance,
            ]
        accuracy = format_accuracy(study.get_correct_mask(best).mean(), study.count_effective_images(best))
        return [conclusion, f"On the test images, its accuracy and 95% interval are {accuracy}.", chance]
    capsules, other = study.select_best(True), study.select_best(False)
    sign, evidence = compare_selections(capsules, other)
    first, second = (study.get_rows(x).mean(numeric_only=True) for x in (capsules, other))
    pairs = [(name, twin) for twin, name in twins.items() if {name, twin} <= set(study.names)]
    return [
        CONCLUSIONS[sign],
        f"On the test images, {evidence}",
        f"{chance} The first has {first.weights / second.weights:.2f} times the weights of the second, "
        f"and takes {first.latency_seconds / second.latency_seconds:.2f} times as long on one image.",
        *(compare_selections([a], [b])[1] for a, b in pairs if ({a}, {b}) != (set(capsules), set(other))),
    ]


def _name_selection(selection: Sequence[str]) -> str:
    return selection[0] if len(set(selection)) == 1 else f"each fold's choice ({'; '.join(selection)})"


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


def write_report(
    directory: Path,
    study: Study,
    verdict: Sequence[str],
    insides: Mapping[str, Inside],
    recipes: Mapping[str, Recipe],
    caption: str,
    split: Sequence[str],
    method: Sequence[str],
) -> Path:
    """Write the tables, the files for a manuscript and `report.html`, whose path is returned."""
    best, method = (
        study.pool_first_seed(selection := study.select_best()),
        [*method, *study.describe_statistics(), METRICS_METHOD],
    )
    tables = {
        "metrics": study.create_metric_tables(),
        "tests": study.create_test_tables(),
        "per_class": best.create_class_tables(),
    }
    plots = {"robustness": _plot_robustness(study.robustness, caption), "scores": best.plot_curves()}
    scores = [
        evaluation.score_table.assign(fold=row.fold).set_index(
            [[row.model] * row.test_images, [row.seed] * row.test_images]
        )
        for row, evaluation in zip(study.results.itertuples(), study.evaluations, strict=True)
    ]
    spreadsheet.write_csv(study.results, directory / "results.csv")
    spreadsheet.write_csv(study.robustness, directory / "robustness.csv")
    spreadsheet.write_csv(pd.concat(scores).reset_index(names=["model", "seed"]), directory / "scores.csv")
    manuscript.write_manuscript(directory, tables, plots, [f"The data are {caption}.", *split, *method])
    is_mixed = study.results.has_capsules.nunique() > 1
    page = html.render_page(
        "comparison.html",
        title="Are capsules worth it on this data?" if is_mixed else "Which variant is best on this data?",
        caption=caption,
        verdict=verdict,
        split=split,
        table=_create_table(study),
        tables={name: text for name, (_, text) in tables.items()},
        plots=plots,
        best=best,
        best_name=f"The first seed of {_name_selection(selection)}",
        augmentations=describe_augmentations(recipes),
        insides=insides,
        method=method,
    )
    files.write_text(directory / "report.html", page)
    return directory / "report.html"


def _create_table(study: Study) -> pd.DataFrame:
    models = study.results.groupby("model", sort=False)
    means, accuracies = models.mean(numeric_only=True), models.test_accuracy
    return pd.DataFrame(
        {
            "Test accuracy": [
                format_accuracy(study.get_correct_mask(x).mean(), study.count_effective_images(x))
                for x in study.names
            ],
            "Runs' range": accuracies.agg(lambda x: f"{100 * x.min():.1f}-{100 * x.max():.1f}"),
            "Balanced accuracy": means.test_balanced_accuracy.map("{:.1%}".format),
            "Weights": means.weights.map("{:,.0f}".format),
            "File": (means.file_bytes / 1e6).map("{:.1f} MB".format),
            "Latency": (1000 * means.latency_seconds).map("{:.1f} ms".format),
            "Training": means.training_seconds.map("{:,.0f} s".format),
        }
    ).reset_index(names="Model")


def _plot_robustness(robustness: pd.DataFrame, caption: str) -> Figure:
    title = f"Accuracy on up to {robustness.images.max():,} test images: mean and range over the runs"
    figure = figures.create_figure(title, caption, (9, 4.2))
    for axes, (transform, label) in zip(figure.subplots(1, 2, sharey=True), X_LABELS.items(), strict=True):
        models = robustness[robustness.change == transform].groupby("model", sort=False)
        for index, (model, rows) in enumerate(models):
            seeds, color = rows.groupby("amount").accuracy, figures.COLORS[index % len(figures.COLORS)]
            amounts = seeds.mean().index
            axes.plot(amounts, seeds.mean(), "o-", color=color, label=f" {replace_missing_glyphs(model)}")
            axes.fill_between(amounts, seeds.min(), seeds.max(), color=color, alpha=0.2, linewidth=0)
        axes.set(xlabel=label, xticks=amounts)
        figures.format_accuracy_axis(axes)
        axes.label_outer()
    figures.add_legend(figure, 4 if robustness.model.str.len().max() < 20 else 2)
    for text in figure.legends[0].texts:
        text.update(get_text_properties(text.get_text()))
    return figure
