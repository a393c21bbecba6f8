"""The statistics of several variants, each trained with several seeds or on several folds."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from caps_keras import metrics
from caps_keras.reports.evaluation import Evaluation, pool_evaluations
from caps_keras.reports.score_metrics import TITLES, format_number

VALIDATION = "validation_balanced_accuracy"


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """A selection is a list with a variant's name for each fold. Without cross-validation there is one fold.

    Attributes:
        results: A row for each `model`, `seed` and `fold`, in that order.
        evaluations: For each row, on its test images.
        robustness: A row for each run and change of the images.
        reference: The variant that the others are tested against.
    """

    results: pd.DataFrame
    evaluations: Sequence[Evaluation]
    robustness: pd.DataFrame
    reference: str

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.results.model.unique())

    @functools.cached_property
    def fold_count(self) -> int:
        return int(self.results.fold.max())

    @functools.cached_property
    def units(self) -> np.ndarray:
        return self.pool_first_seed(self.reference).unit_indices

    def select_best(self, has_capsules: bool | None = None) -> list[str]:
        """For each fold, the variant that is best on that fold's own validation images."""
        rows = (
            self.results if has_capsules is None else self.results[self.results.has_capsules == has_capsules]
        )
        return list(rows.pivot_table(VALIDATION, "fold", "model", sort=False).idxmax(axis=1))

    def get_rows(self, selection: str | Sequence[str]) -> pd.DataFrame:
        """The runs of a selection, or of one variant, by seed and then by fold."""
        names = np.broadcast_to(np.array(selection, object), self.fold_count)
        return self.results[self.results.model == names[self.results.fold - 1]].sort_values(["seed", "fold"])

    def get_correct_mask(self, selection: str | Sequence[str]) -> np.ndarray:
        """(seeds, the test images of all folds)."""
        rows = self.get_rows(selection)
        return np.concatenate([self.evaluations[n].is_correct for n in rows.index]).reshape(
            rows.seed.nunique(), -1
        )

    def pool_first_seed(self, selection: str | Sequence[str]) -> Evaluation:
        return pool_evaluations(
            [self.evaluations[n] for n in self.get_rows(selection).index[: self.fold_count]]
        )

    def count_effective_images(self, selection: str | Sequence[str]) -> float:
        return metrics.count_effective_images(self.get_correct_mask(selection), self.units)

    def create_metric_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each variant's mean and standard deviation over its runs: as numbers, and as text."""
        titles = {VALIDATION: "Validation", **{f"test_{name}": title for name, title in TITLES.items()}}
        variants = self.results.groupby("model", sort=False)[list(titles)]
        means, deviations = variants.mean(), variants.std()
        text = means.map(format_number) + deviations.map(lambda x: "" if np.isnan(x) else f" ± {x:.3f}")
        values = means.join(deviations.add_suffix("_std"))
        return values.reset_index(), text.rename(columns=titles).reset_index(names="Model")

    def create_test_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The paired tests of accuracy against `reference`: as numbers, and as text."""
        rows = []
        for name in (x for x in self.names if x != self.reference):
            masks = self.get_correct_mask(name), self.get_correct_mask(self.reference), self.units
            difference, margin = metrics.estimate_accuracy_difference(*masks)
            low, high = np.clip([difference - margin, difference + margin], -1, 1)
            rows.append((name, self.reference, difference, low, high, metrics.compute_p_value(*masks)))
        values = pd.DataFrame(rows, columns=["model", "reference", "difference", "low", "high", "p_value"])
        values["holm_p_value"] = metrics.adjust_p_values(values.p_value.to_numpy())
        signed = values[["difference", "low", "high"]].map("{:+.3f}".format)
        p_values = values[["p_value", "holm_p_value"]].map(lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}")
        text = {
            f"Against {self.reference}": values.model,
            "Difference in accuracy": signed.difference,
            "95% interval": signed.low + " to " + signed.high,
            "p": p_values.p_value,
            "p (Holm)": p_values.holm_p_value,
        }
        return values, pd.DataFrame(text)

    def describe_statistics(self) -> list[str]:
        seeds = self.results.seed.unique()
        runs = f"the seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
        folds = f" on each of {self.fold_count} folds" * (self.fold_count > 1)
        return [
            f"Each variant was trained with {runs}{folds}, and each run keeps its last epoch.",
            "The best variant is chosen by its mean balanced accuracy on the validation images"
            f"{' of each fold, for that fold' * (self.fold_count > 1)}, so the test images choose nothing.",
            "The tables give the mean and the standard deviation over the runs.",
            f"Differences in accuracy from {self.reference} have two-sided paired t-tests, with Holm's "
            f"correction. Their variance is the jackknife's over the {self.units.max() + 1:,} independent "
            "units of the test images (groups, sequences, sets of copies or single images), "
            "plus that over the seeds.",
        ]
