"""How well a model's scores match the labels, as figures, tables and text."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from caps_keras import files, metrics, spreadsheet
from caps_keras.datasets import Preprocessor
from caps_keras.datasets.decoding.lazy import Images, LazyImages
from caps_keras.inference.explanations import Explanation, explain_images
from caps_keras.inference.predictor import Predictor
from caps_keras.reports import html, score_metrics
from caps_keras.reports.score_metrics import format_number
from caps_keras.skeleton import NO_HAND
from caps_keras.tasks import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES_SHOWN = 40
MISTAKES_SHOWN = 12
CLASS_TITLES = {
    "label": "Class",
    "images": "Images",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
}
METRICS_METHOD = (
    "The metrics are from scikit-learn. F1, the area under the ROC curve (ROC AUC) and average precision are "
    "means over the classes, each against all the others. The expected calibration error (ECE) has "
    f"{score_metrics.BIN_COUNT} equal bins."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`: scores with their labels and metrics. Printing it shows all of them.

    Attributes:
        scores: (n, classes), in the order of `class_names`.
        labels: (n,) indices into `class_names`, or multi-hot rows.
        names: (n,) each image's name.
        notes: Which images these are, in sentences.
        units: (n,) an index shared by the images of one group, sequence or set of copies.
        folds: (n,) the number of the fold that held each image out, after cross-validation.
        explanations: Those of the worst mistakes, by index.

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
    folds: np.ndarray | None = None
    explanations: Mapping[int, Explanation] = dataclasses.field(default_factory=dict)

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

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """`accuracy`, `balanced_accuracy`, `macro_f1`, `kappa`, `roc_auc`, `average_precision` and
        `calibration_error`."""
        return score_metrics.compute_metrics(self.task, self.labels, self.scores)

    @property
    def score_table(self) -> pd.DataFrame:
        """Rows of `image`, `fold`, `label`, `predicted`, and `score: CLASS` for each class."""
        table = {
            "image": self.names,
            "fold": self.folds,
            "label": self.task.format_labels(self.labels),
            "predicted": self._format_predictions(self.scores),
        }
        return pd.DataFrame(table).join(
            pd.DataFrame(self.scores, columns=[f"score: {x}" for x in self.class_names])
        )

    @property
    def per_class(self) -> pd.DataFrame:
        """For the classes that are present. `recall` is the sensitivity. An undefined value is NaN."""
        columns = score_metrics.compute_class_metrics(self.task, self.labels, self.scores)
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
            "predicted": self._format_predictions(scores),
            "score": scores.max(-1, where=~present, initial=0),
            "label_score": scores.min(-1, where=present, initial=1),
        }
        frame = pd.DataFrame(table, indices)
        return frame.iloc[np.argsort(frame.label_score - frame.score, kind="stable")]

    def _format_predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(scores.any(1), self.task.format_labels(self.task.predict_labels(scores)), NO_HAND)

    def explain_mistakes(self, predictor: Predictor) -> Self:
        """This evaluation with `explanations`, from the predictor of a Keras model."""
        if not len(indices := self.mistakes.index[:MISTAKES_SHOWN].to_numpy()):
            return self
        pictures = Preprocessor(**vars(predictor.model.preprocessor)).convert_images(self.images[indices])[:]
        explanations = explain_images(predictor, pictures, list(self.names[indices]))
        return dataclasses.replace(self, explanations=dict(zip(indices.tolist(), explanations, strict=True)))

    def list_worst_mistakes(self) -> list[tuple[Any, dict[str, np.ndarray]]]:
        """Each one's row of `mistakes`, and its pictures by caption."""
        return [
            (
                row,
                {
                    "Image": self.images[np.array([index])][0],
                    **(x.draw_maps() if (x := self.explanations.get(index)) else {}),
                },
            )
            for index, row in zip(
                self.mistakes.index[:MISTAKES_SHOWN], self.mistakes.itertuples(), strict=False
            )
        ]

    def plot_curves(self) -> "Figure":
        """Each class's ROC and precision-recall curve, and the reliability plot."""
        from caps_keras.reports.curves import plot_score_curves

        return plot_score_curves(self.task, self.labels, self.scores)

    def create_class_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`per_class` as numbers, and as text under `CLASS_TITLES`."""
        values = self.per_class.reset_index()[list(CLASS_TITLES)]
        text = values.map(lambda x: format_number(x) if isinstance(x, float) else str(x))
        return values, text.rename(columns=CLASS_TITLES)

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
            ", ".join(
                f"{score_metrics.TITLES[k]} {format_number(x)}" for k, x in list(self.metrics.items())[2:]
            )
            + ".",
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

    def write_tables(self, directory: Path) -> None:
        tables = {
            "metrics": pd.DataFrame([self.metrics]),
            "per_class": self.per_class.reset_index(),
            "confusion": self.confusion.reset_index(allow_duplicates=True),
            "mistakes": self.mistakes,
            "scores": self.score_table,
        }
        for name, table in tables.items():
            spreadsheet.write_csv(table, directory / f"{name}.csv")

    def write_report(
        self,
        directory: Path,
        title: str,
        method: Sequence[str] = (),
        curves: "Figure | None" = None,
        has_manuscript: bool = True,
    ) -> Path:
        """Write the tables as CSV, the files for a manuscript, and `report.html`, whose path is returned.

        `method` describes the data, the split, the recipe and the versions. `curves` shows the history.
        """
        from caps_keras.reports import figures, manuscript

        self.write_tables(directory)
        values, method = pd.DataFrame([self.metrics]), [*method, METRICS_METHOD]
        tables = {
            "metrics": (values, values.map(format_number).rename(columns=score_metrics.TITLES)),
            "per_class": self.create_class_tables(),
        }
        score_curves = self.plot_curves()
        if has_manuscript:
            sentences = [f"The model is {title}.", *self.notes, *method]
            manuscript.write_manuscript(
                directory, tables, {"curves": curves, "scores": score_curves}, sentences
            )
        if curves:
            figures.save_figure(curves, directory / "curves.png")
        text = html.render_page(
            "evaluation.html",
            title=title,
            evaluation=self,
            tables={name: text for name, (_, text) in tables.items()},
            confusion=self.confusion if len(self.class_names) <= MAX_CLASSES_SHOWN else None,
            curves=curves and (directory / "curves.png").read_bytes(),
            score_curves=score_curves,
            method=method,
        )
        files.write_text(directory / "report.html", text)
        return directory / "report.html"


def pool_evaluations(folds: Sequence[Evaluation]) -> Evaluation:
    """One evaluation of the images of all `folds`, without notes."""
    rows = [(fold, index) for fold in folds for index in range(len(fold.labels))]
    images = LazyImages(
        (len(rows), *folds[0].images.shape[1:]),
        lambda indices: np.concatenate([rows[n][0].images[np.array([rows[n][1]])] for n in indices]),
    )
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(x, name) for x in folds]) for name in ("scores", "labels", "names")
    }
    # Each fold's units are its own: another model scored them.
    columns["units"] = np.concatenate([x.unit_indices * len(folds) + n for n, x in enumerate(folds)])
    columns["folds"] = np.repeat(np.arange(len(folds)) + 1, [len(x.labels) for x in folds])
    explanations = {n: x.explanations[index] for n, (x, index) in enumerate(rows) if index in x.explanations}
    return dataclasses.replace(folds[0], images=images, notes=(), explanations=explanations, **columns)
