"""A training run's history as a figure."""

import pandas as pd
from matplotlib.figure import Figure

from caps_keras.reports import figures


def plot_training_curves(history: pd.DataFrame, saved_epoch: int, title: str, caption: str) -> Figure:
    figure = figures.create_figure(title, caption, (9, 4))
    loss, accuracy = figure.subplots(1, 2, sharex=True)
    loss.plot(history.epoch, history.loss, ".-", color=figures.COLORS[0], label="total")
    terms = history.filter(regex="^(margin|reconstruction)_loss$")
    for color, name in zip(figures.COLORS[2:], terms, strict=False):
        loss.plot(history.epoch, terms[name], ".-", color=color, label=str(name).removesuffix("_loss"))
    loss.legend(frameon=False)
    loss.set(xlabel="Epoch", ylabel="Training loss", ylim=(0, None))
    loss.grid(alpha=0.25)
    for color, part in zip(figures.COLORS, ("train", "validation"), strict=False):
        accuracy.plot(history.epoch, history[f"{part}_accuracy"], ".-", color=color, label=part)
    if saved_epoch < len(history):
        accuracy.axvline(saved_epoch, color="0.5", linestyle=":", label="saved epoch")
    figures.format_epoch_axis(accuracy)
    figures.format_accuracy_axis(accuracy, "Accuracy")
    accuracy.legend(frameon=False)
    return figure
