"""The metrics that papers report, from scikit-learn. Averages are over the classes that are present."""

import warnings
from collections.abc import Iterator

import numpy as np

from caps_keras.tasks import Task

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "kappa": "Kappa",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "calibration_error": "ECE",
}
BIN_COUNT = 15


def compute_metrics(task: Task, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The values of `TITLES`. One that the labels leave undefined is NaN."""
    from sklearn import metrics

    columns, predicted = compute_class_metrics(task, labels, scores), task.predict_labels(scores)
    is_present, (counts, confidences, accuracies) = (
        columns["images"] > 0,
        compute_reliability(task, labels, scores),
    )
    pairs = (
        zip(labels.T[is_present], predicted.T[is_present], strict=True)
        if task.multi_label
        else [(labels, predicted)]
    )
    with warnings.catch_warnings(action="ignore"):  # for the undefined values
        return {
            "accuracy": task.compute_accuracy(labels, scores),
            "balanced_accuracy": task.compute_balanced_accuracy(labels, scores),
            "macro_f1": float(np.mean(columns["f1"][is_present])),
            "kappa": float(np.nanmean([metrics.cohen_kappa_score(*pair) for pair in pairs])),
            **{name: float(np.nanmean(columns[name])) for name in ("roc_auc", "average_precision")},
            "calibration_error": float(np.average(np.abs(accuracies - confidences), weights=counts)),
        }


def compute_class_metrics(task: Task, labels: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    """`Task.compute_class_metrics`, with each class's specificity and areas against all the other classes."""
    from sklearn import metrics

    columns = {
        name: np.full(scores.shape[1], np.nan) for name in ("specificity", "roc_auc", "average_precision")
    }
    is_predicted = task.to_indicators(task.predict_labels(scores))
    for index, is_present in iterate_scorable_classes(task, labels):
        columns["specificity"][index] = 1 - is_predicted[~is_present, index].mean()
        columns["roc_auc"][index] = metrics.roc_auc_score(is_present, scores[:, index])
        columns["average_precision"][index] = metrics.average_precision_score(is_present, scores[:, index])
    return task.compute_class_metrics(labels, scores) | columns


def iterate_scorable_classes(task: Task, labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The index and the images' mask of each class that some images have and others lack."""
    return ((n, x) for n, x in enumerate(task.to_indicators(labels).T) if x.any() and not x.all())


def compute_reliability(
    task: Task, labels: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean confidence and accuracy of each filled bin of `BIN_COUNT` equal ones.

    The confidence is an image's highest score. With several labels, it is each class's score.
    """
    from sklearn.calibration import calibration_curve

    if task.multi_label:
        outcomes, confidences = task.to_indicators(labels).ravel(), scores.ravel()
    else:
        outcomes, confidences = task.is_correct(labels, scores), scores.max(1)
    confidences = confidences.astype("float64").clip(0, 1)
    accuracies, means = calibration_curve(
        outcomes, confidences, pos_label=True, n_bins=BIN_COUNT, strategy="uniform"
    )
    bins = np.searchsorted(np.linspace(0, 1, BIN_COUNT + 1)[1:-1], confidences)
    return np.unique(bins, return_counts=True)[1], means, accuracies


def format_number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.3f}"
