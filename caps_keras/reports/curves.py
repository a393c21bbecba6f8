"""A training run's history, and the quality of its scores, as figures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from caps_keras.reports import figures, score_metrics
from caps_keras.reports.fonts import get_text_properties, replace_missing_glyphs
from caps_keras.tasks import Task

# With more classes, their curves are grey and have no legend.
MAX_NAMED_CLASSES = 10


def plot_training_curves(history: pd.DataFrame, saved_epoch: int, title: str, caption: str) -> Figure:
    figure = figures.create_figure(title, caption, (9, 4))
    loss, accuracy = figure.subplots(1, 2, sharex=True)
    loss.plot(history.epoch, history.loss, ".-", color=figures.COLORS[0], label="train")
    if "validation_loss" in history:
        loss.plot(history.epoch, history.validation_loss, ".-", color=figures.COLORS[1], label="validation")
    terms = history.filter(regex="^(margin|reconstruction)_loss$")
    for color, name in zip(figures.COLORS[2:], terms, strict=False):
        loss.plot(history.epoch, terms[name], ".-", color=color, label=f"train, {name}".removesuffix("_loss"))
    loss.legend(frameon=False)
    loss.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    loss.grid(alpha=0.25)
    for color, part in zip(figures.COLORS, ("train", "validation"), strict=False):
        accuracy.plot(history.epoch, history[f"{part}_accuracy"], ".-", color=color, label=part)
    if saved_epoch < len(history):
        accuracy.axvline(saved_epoch, color="0.5", linestyle=":", label="saved epoch")
    figures.format_epoch_axis(accuracy)
    figures.format_accuracy_axis(accuracy, "Accuracy")
    accuracy.legend(frameon=False)
    return figure


def plot_score_curves(task: Task, labels: np.ndarray, scores: np.ndarray) -> Figure:
    """Each class's ROC and precision-recall curve, and the reliability plot."""
    from sklearn import metrics

    classes = list(score_metrics.iterate_scorable_classes(task, labels))
    figure = Figure(figsize=(10, 4.2))
    roc, precision_recall, reliability = figure.subplots(1, 3)
    figure.subplots_adjust(0.06, 0.28, 0.99, 0.92, wspace=0.28)
    is_named = len(classes) <= MAX_NAMED_CLASSES
    for number, (index, is_present) in enumerate(classes):
        style = {"color": f"C{number}" if is_named else "0.4", "linewidth": 1.2 if is_named else 0.4}
        roc.plot(*metrics.roc_curve(is_present, scores[:, index])[:2], **style)
        curve = metrics.precision_recall_curve(is_present, scores[:, index], drop_intermediate=True)
        precision_recall.plot(*curve[1::-1], drawstyle="steps-post", **style)
    if classes and is_named:
        names = [replace_missing_glyphs(task.class_names[index][:24], f"#{index}") for index, _ in classes]
        legend = figure.legend(
            roc.lines, [f" {x}" for x in names], loc="lower center", ncols=5, frameon=False
        )
        for text in legend.texts:
            text.update(get_text_properties(text.get_text()))
    counts, confidences, accuracies = score_metrics.compute_reliability(task, labels, scores)
    reliability.scatter(confidences, accuracies, 8 + 200 * counts / counts.sum(), figures.COLORS[0])
    for axes in (roc, reliability):
        axes.axline((0, 0), (1, 1), color="0.6", linestyle=":")
    limits = {"xlim": (-0.03, 1.03), "ylim": (-0.03, 1.03)}
    roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity", **limits)
    precision_recall.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", **limits)
    reliability.set(
        title="Reliability (area: images)", xlabel="Confidence", ylabel="Observed frequency", **limits
    )
    return figure
