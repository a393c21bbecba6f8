"""What a label is. A task owns the loss, the decisions and the metrics that follow from that.

Only the losses need Keras, so they import it themselves.
"""

import abc
import dataclasses
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

type Tensor = Any

# The targets of a model without capsules are smoothed, as the margin loss's 0.9 and 0.1 are.
LABEL_SMOOTHING = 0.1
# Half-way between those margins.
THRESHOLD = 0.5


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """`scores` are (n, classes). `activation` and `compute_loss` are those of a model without capsules."""

    class_names: tuple[str, ...]
    multi_label: ClassVar[bool]
    activation: ClassVar[str]
    accuracy_name: ClassVar[str]

    @abc.abstractmethod
    def compute_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        """Each image's cross-entropy."""

    @abc.abstractmethod
    def compute_probabilities(self, logits: Tensor, xp: ModuleType = np) -> Tensor:
        """`activation` of the logits, with NumPy or with `keras.ops`."""

    @abc.abstractmethod
    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        """The predicted labels."""

    @abc.abstractmethod
    def to_indicators(self, labels: np.ndarray) -> np.ndarray:
        """(n, classes), true where a class is present."""

    @abc.abstractmethod
    def count_reported_classes(self, scores: np.ndarray, top_k: int) -> np.ndarray:
        """(n,) how many of each image's highest-scoring classes `predict` lists."""

    @abc.abstractmethod
    def compute_balanced_accuracy(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """The mean of the accuracies of the classes that are present."""

    @abc.abstractmethod
    def compute_confusion(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        """Image counts with a row for each class, and the names of the columns."""

    def is_correct(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.asarray((self.predict_labels(scores) == labels).reshape(len(labels), -1).all(1))

    def compute_accuracy(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return float(_compute_metric("accuracy_score", labels, self.predict_labels(scores)))

    def compute_chance_accuracy(self, labels: np.ndarray) -> float:
        """The accuracy of always predicting the commonest label, or combination of labels."""
        return float(np.unique(labels, axis=0, return_counts=True)[1].max() / len(labels))

    def compute_ranking_metrics(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """Accuracies that need no threshold, if they differ from `compute_accuracy`."""
        return {}

    def compute_class_metrics(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Precision is NaN for a class that is never predicted."""
        options = {"labels": np.arange(len(self.class_names)), "zero_division": np.nan, "average": None}
        precision, recall, f1, counts = _compute_metric(
            "precision_recall_fscore_support", labels, self.predict_labels(scores), **options
        )
        return {"images": counts.astype(int), "recall": recall, "precision": precision, "f1": f1}

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        """(n,) the mean inverse frequency of each image's classes, or 1 if it has none."""
        present = self.to_indicators(labels)
        counts, (rows, classes) = present.sum(0), present.nonzero()
        totals = np.bincount(rows, counts[counts > 0].mean() / counts[classes], len(labels))
        return np.where(totals > 0, totals / present.sum(1).clip(1), 1).astype("float32")

    def format_labels(self, labels: np.ndarray) -> list[str]:
        names = np.array(self.class_names, object)
        return [" + ".join(names[row]) for row in self.to_indicators(labels)]


class SingleLabelTask(Task):
    """Labels are class indices (n,), and the highest score decides."""

    multi_label, activation, accuracy_name = False, "softmax", "Accuracy"

    def compute_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        from keras import ops

        from caps_keras.losses import to_multi_hot

        targets = to_multi_hot(labels, count := len(self.class_names))
        # Keras clips at 1e-7, below which a wrong prediction would have no gradient.
        logs = ops.log(ops.cast(scores, "float32") + 1e-30)
        return -ops.sum(((1 - LABEL_SMOOTHING) * targets + LABEL_SMOOTHING / count) * logs, axis=-1)

    def compute_probabilities(self, logits: Tensor, xp: ModuleType = np) -> Tensor:
        odds = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
        return odds / xp.sum(odds, axis=-1, keepdims=True)

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        """-1 for scores of 0, which a picture without a hand has."""
        return np.where(scores.any(-1), scores.argmax(-1), -1)

    def to_indicators(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels[:, None] == np.arange(len(self.class_names)))

    def count_reported_classes(self, scores: np.ndarray, top_k: int) -> np.ndarray:
        return np.full(len(scores), top_k)

    def compute_balanced_accuracy(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return float(_compute_metric("balanced_accuracy_score", labels, self.predict_labels(scores)))

    def compute_confusion(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        counts = _compute_metric(
            "confusion_matrix", labels, self.predict_labels(scores), labels=range(scores.shape[1])
        )
        return counts, self.class_names


class MultiLabelTask(Task):
    """Labels are multi-hot rows (n, classes), and each score is compared with `THRESHOLD`."""

    multi_label, activation, accuracy_name = True, "sigmoid", "Exact-match accuracy"

    def compute_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        from keras import ops

        from caps_keras.losses import to_multi_hot

        smoothed = (1 - LABEL_SMOOTHING) * to_multi_hot(labels, len(self.class_names)) + LABEL_SMOOTHING / 2
        return ops.sum(ops.binary_crossentropy(smoothed, scores), axis=-1)

    def compute_probabilities(self, logits: Tensor, xp: ModuleType = np) -> Tensor:
        return 1 / (1 + xp.exp(xp.minimum(-logits, 80.0)))

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        return (scores >= THRESHOLD).astype("uint8")

    def to_indicators(self, labels: np.ndarray) -> np.ndarray:
        return labels > 0

    def count_reported_classes(self, scores: np.ndarray, top_k: int) -> np.ndarray:
        return np.asarray(self.predict_labels(scores).sum(1) if top_k == 1 else np.full(len(scores), top_k))

    def compute_balanced_accuracy(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """A class's accuracy is the mean of its recall and its specificity."""
        counts = self.compute_confusion(labels, scores)[0].reshape(-1, 2, 2)
        counts = counts[labels.any(0)] if labels.any() else counts
        rates = np.ma.masked_equal(counts.sum(2), 0) ** -1.0 * counts.diagonal(axis1=1, axis2=2)
        return float(rates.mean(1).mean())

    def compute_ranking_metrics(self, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """An image with k labels gets its k highest scores: the shares of labels and of images that match."""
        present = self.to_indicators(labels)
        is_selected = np.argsort(np.argsort(-scores)) < present.sum(1, keepdims=True)
        return {
            "top_k_recall": float((present & is_selected).sum() / max(1, present.sum())),
            "top_k_accuracy": float((present == is_selected).all(1).mean()),
        }

    def compute_confusion(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        counts = _compute_metric("multilabel_confusion_matrix", labels, self.predict_labels(scores))
        return counts.reshape(-1, 4), ("true negative", "false positive", "false negative", "true positive")


def create_task(subject: Any) -> Task:
    """The task of a data set or a model. A model without `class_names` has numbers."""
    names = tuple(map(str, subject.class_names or range(subject.num_classes)))
    return (MultiLabelTask if subject.multi_label else SingleLabelTask)(names)


def _compute_metric(name: str, *arguments: np.ndarray, **options: Any) -> Any:
    from sklearn import metrics  # slow to import, and a bare model does not need it

    # It warns when a small sample has few images of each class, or lacks a predicted class.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return getattr(metrics, name)(*arguments, **options)
