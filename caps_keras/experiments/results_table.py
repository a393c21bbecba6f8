"""Summaries of an experiment's results.csv, which has a row for each epoch of each run."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from caps_keras import metrics
from caps_keras.reports import markdown

SPLIT_NOTE = (
    "The **random** split is the paper's: 70% of each class to train on, drawn at random. When the "
    "images are frames of a video, as in ASL, it puts near-copies on both sides and flatters every "
    "model. The **block** split trains on each class's first 70% and tests on the rest. For images in "
    "no particular order the two are alike."
)


def complete_columns(results: pd.DataFrame) -> pd.DataFrame:
    """Adds `is_narrow`, and the columns that a results.csv of version 0.2.1 lacks."""
    if "full_weights" not in results:
        is_full = (results.scale == "paper") | (results.get("head_weights", 0) > 0)
        results = results.join(
            results[["weights", "decoder_weights"]].where(is_full, axis=0).add_prefix("full_")
        )
    schedule = results.reindex(columns=["schedule"]).schedule.astype(object).fillna("short")
    is_narrow = results.weights != results.full_weights
    return results.assign(repeat=results.get("repeat", 1), schedule=schedule, is_narrow=is_narrow)


def select_final_epochs(results: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The last row of each run, which `keys` and the split identify, with its `total_seconds`."""
    runs = results.groupby([*keys, "split"], sort=False)
    return results.assign(total_seconds=runs.seconds.transform("sum")).loc[runs.epoch.idxmax()]


def summarize_seeds(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean over the seeds for each of `keys` and the split, with these columns on its test accuracy.

    `deviation` is the seeds' standard deviation. `low` and `high` are the mean less and plus that or, for one
    seed, Wilson's interval. `margin` is half of a 95% interval that covers the test images and the seeds.
    `is_correct` is a (seeds, test images) mask, or None if a run did not record its mistakes.
    """
    groups = rows.groupby([*keys, "split"], sort=False)
    summary = groups.mean(numeric_only=True).assign(
        seed_count=groups.size(), deviation=groups.test_accuracy.std()
    )
    accuracy, counts, deviation = summary.test_accuracy, summary.seed_count, summary.deviation
    low, high = np.transpose(list(map(metrics.compute_wilson_interval, accuracy, summary.test_images)))
    seed_margin = (stats.t.ppf(0.975, counts - 1) * deviation / np.sqrt(counts)).fillna(0)
    return summary.assign(
        low=(accuracy - deviation).where(counts > 1, np.minimum(low, accuracy)),
        high=(accuracy + deviation).where(counts > 1, np.maximum(high, accuracy)),
        is_correct=pd.Series([_stack_correct_masks(runs) for _, runs in groups], summary.index, object),
        margin=np.hypot((high - low) / 2, seed_margin),
    ).reset_index()


def _stack_correct_masks(runs: pd.DataFrame) -> np.ndarray | None:
    if metrics.MISTAKES_COLUMN not in runs or (texts := runs[metrics.MISTAKES_COLUMN]).isna().any():
        return None
    return ~np.stack([metrics.decode_mask(text, int(runs.test_images.iloc[0])) for text in texts])


def summarize_networks(results: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """`summarize_seeds` of each run's last epoch."""
    return summarize_seeds(select_final_epochs(results, [*keys, "repeat"]), keys)


def describe_scale(networks: pd.DataFrame, shows_accuracy: bool = True) -> str:
    """For a figure's caption: the networks' width, and what the error bars or bands are."""
    seed_count = networks.seed_count.max()
    spread = "One seed" + ", with the 95% interval of its accuracy" * shows_accuracy
    if seed_count > 1:
        spread = f"Mean and standard deviation of {seed_count} seeds"
    return f"{'Narrowed capsule networks. ' * bool(networks.is_narrow.any())}{spread}"


def describe_weights(networks: pd.DataFrame) -> str:
    if networks.full_weights.isna().any():
        return "Some weights are those of narrowed networks"
    return "The weights are those of the networks at the paper's width"


def format_accuracies(networks: pd.DataFrame, digits: int = 1) -> list[str]:
    """Of `summarize_seeds`: the interval of one seed, or the standard deviation of several."""
    return [
        f"{row.test_accuracy:.{digits}%} ± {100 * row.deviation:.{digits}f}"
        if row.seed_count > 1
        else metrics.format_accuracy(row.test_accuracy, row.test_images, digits)
        for row in networks.itertuples()
    ]


def get_label_accuracy(results: pd.DataFrame) -> pd.Series:
    """The test accuracy or, where an image has k labels, the share of labels among its k highest scores."""
    return results.reindex(columns=["test_top_k_recall"]).test_top_k_recall.fillna(results.test_accuracy)


def format_accuracy_columns(networks: pd.DataFrame, keys: list[str], digits: int = 1) -> dict[str, pd.Series]:
    """A column for each split, indexed by `keys`, of the accuracies with their intervals."""
    splits = networks.assign(text=format_accuracies(networks, digits)).groupby("split", sort=False)
    return {f"{str(split).capitalize()} split": runs.set_index(keys).text for split, runs in splits}


def format_accuracy_note(final: pd.DataFrame) -> str:
    run = final.iloc[int(final.train_images.argmax())]
    chance = "" if "test_top_k_recall" in final else f"Chance is {1 / run.classes:.1%}. "
    images = f"{run.test_images:,.0f} images held out from {run.train_images + run.test_images:,.0f}"
    if (seed_count := run.get("seed_count", 1)) > 1:
        return (
            f"Each figure is the test accuracy after the last epoch, on {images}: the mean and the standard "
            f"deviation of {seed_count} seeds, which share the split. {chance}".strip()
        )
    return (
        f"Each figure is the test accuracy after the last epoch, from one seed, on {images}. {chance}"
        "The 95% intervals (Wilson's) reflect the test set's size alone; another seed or other images "
        "could move a figure further."
    )


def format_split_sections(
    final: pd.DataFrame, format_verdict: Callable[[pd.DataFrame], str], table: pd.DataFrame, table_note: str
) -> list[str]:
    """The Markdown paragraphs that compare splits: `format_verdict` of each split's runs, then `table`."""
    splits = final.groupby("split", sort=False)
    verdicts = (f"**{str(split).capitalize()} split:** {format_verdict(runs)}" for split, runs in splits)
    table_text = markdown.format_table(table)
    return [markdown.format_list(verdicts), format_accuracy_note(final), table_text, table_note, SPLIT_NOTE]
