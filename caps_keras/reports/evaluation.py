"""How well a model's scores match the labels, as figures, tables and text."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from caps_keras import files, metrics, spreadsheet
from caps_keras.datasets.decoding.lazy import Images
from caps_keras.reports import html
from caps_keras.skeleton import NO_HAND
from caps_keras.tasks import Task

MAX_CLASSES_SHOWN = 40
MISTAKES_SHOWN = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`: scores with their labels and metrics. Printing it shows all of them.

    Attributes:
        scores: (n, classes), in the order of `class_names`.
        labels: (n,) indices into `class_names`, or multi-hot rows.
        names: (n,) each image's name.
        notes: Which images these are, in sentences.
        units: (n,) an index shared by the images of one group, sequence or set of copies.

    Examples:
        `print(caps_keras.evaluate("run", "photos").per_class)`
    """

    scores: np.ndarray
    labels: np.ndarray
    task: Task
    names: np.ndarray
    images: Images
    notes: tuple[str, ...] = ()
    units: np.ndarray | None = None

    @property
    def unit_indices(self) -> np.ndarray:
        """`units`, numbered from 0. Without them, each image is its own."""
        return np.unique(range(len(self.labels)) if self.units is None else self.units, return_inverse=True)[
            1
        ]

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.task.class_names

    @property
    def is_correct(self) -> np.ndarray:
        return self.task.is_correct(self.labels, self.scores)

    @property
    def accuracy(self) -> float:
        return self.task.compute_accuracy(self.labels, self.scores)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `accuracy`, which counts the independent `units`."""
        return metrics.compute_wilson_interval(
            self.accuracy, metrics.count_effective_images(self.is_correct, self.units)
        )

    @property
    def chance_accuracy(self) -> float:
        """The accuracy of always predicting the commonest label."""
        return self.task.compute_chance_accuracy(self.labels)

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the classes' accuracies."""
        return self.task.compute_balanced_accuracy(self.labels, self.scores)

    @property
    def confusion(self) -> pd.DataFrame:
        """Image counts by class (rows) and prediction (columns)."""
        counts, columns = self.task.compute_confusion(self.labels, self.scores)
        return pd.DataFrame(counts, pd.Index(self.class_names, name="label"), list(columns))

    @property
    def per_class(self) -> pd.DataFrame:
        """For the classes that are present. Precision is NaN for one that was never predicted."""
        columns = self.task.compute_class_metrics(self.labels, self.scores)
        return pd.DataFrame(columns, pd.Index(self.class_names, name="label"))[columns["images"] > 0]

    @property
    def mistakes(self) -> pd.DataFrame:
        """The misclassified images, indexed as in `images`, the most confident first.

        `score` is the highest of an absent class, and `label_score` the lowest of a present one.
        """
        indices = np.flatnonzero(~self.is_correct)
        scores, present = self.scores[indices], self.task.to_indicators(self.labels[indices])
        table = {
            "image": self.names[indices],
            "label": self.task.format_labels(self.labels[indices]),
            "predicted": np.where(
                scores.any(1), self.task.format_labels(self.task.predict_labels(scores)), NO_HAND
            ),
            "score": scores.max(-1, where=~present, initial=0),
            "label_score": scores.min(-1, where=present, initial=1),
        }
        frame = pd.DataFrame(table, indices)
        return frame.iloc[np.argsort(frame.label_score - frame.score, kind="stable")]

    def summary(self) -> str:
        """The accuracy, its interval, chance and the balanced accuracy, in two sentences."""
        (low, high), unit_count = self.interval, self.unit_indices.max() + 1
        units = f" in {unit_count:,} independent unit{'s' * int(unit_count > 1)}" * bool(
            unit_count < 0.9 * len(self.labels)
        )
        return (
            f"{self.task.accuracy_name} {self.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}) on "
            f"{len(self.labels):,} images{units}, where chance gives {self.chance_accuracy:.1%}. "
            f"Balanced accuracy: {self.balanced_accuracy:.1%}."
        )

    def __repr__(self) -> str:
        sections = [
            "\n".join([self.summary(), *self.notes]),
            self.per_class.reset_index().to_string(index=False, float_format="{:.1%}".format, na_rep="-"),
        ]
        if len(self.class_names) <= MAX_CLASSES_SHOWN:
            counts = self.confusion.rename_axis(None)
            counts = counts if self.task.multi_label else counts.set_axis(range(len(counts)), axis=1)
            counts = counts.set_axis([f"{n} {name}" for n, name in enumerate(self.class_names)])
            sections.append(f"Confusion matrix (rows: class, columns: predicted)\n{counts.to_string()}")
        if len(worst := self.mistakes.head(MISTAKES_SHOWN)):
            sections.append(f"Worst mistakes\n{worst.to_string(index=False, float_format='{:.3f}'.format)}")
        return "\n\n".join(sections)

    def write_report(self, directory: Path, title: str, **page: Any) -> Path:
        """Write the tables as CSV, and `report.html`, whose path is returned."""
        spreadsheet.write_csv(self.per_class.reset_index(), directory / "per_class.csv")
        spreadsheet.write_csv(self.confusion.reset_index(allow_duplicates=True), directory / "confusion.csv")
        spreadsheet.write_csv(self.mistakes, directory / "mistakes.csv")
        worst = self.mistakes.head(MISTAKES_SHOWN)
        images = self.images[worst.index.to_numpy()] if len(worst) else []
        text = html.render_page(
            "evaluation.html",
            title=title,
            evaluation=self,
            confusion=self.confusion if len(self.class_names) <= MAX_CLASSES_SHOWN else None,
            mistakes=list(zip(images, worst.itertuples(), strict=True)),
            **page,
        )
        files.write_text(directory / "report.html", text)
        return directory / "report.html"
