"""Fitting a model's `Calibration` to its outputs on training and held-out images."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from caps_keras import tasks
from caps_keras.inference.calibration import (
    Calibration,
    compute_checksum,
    compute_logits,
    compute_nearest_distances,
    normalize_rows,
)
from caps_keras.inference.scoring import Outputs, compute_outputs
from caps_keras.tasks import Task

# The limit of `is_known` is this multiple of the validation images' median distance, and admits from
# MIN_KNOWN_FRACTION to KNOWN_FRACTION of them.
MEDIAN_RATIO, MIN_KNOWN_FRACTION, KNOWN_FRACTION = 1.9, 0.9, 0.98
MAX_PROTOTYPES = 512
TEMPERATURE_RANGE = (0.02, 100)


def fit_calibration(
    model: keras.Model,
    train_features: np.ndarray,
    held_out: tuple[Outputs, np.ndarray] | None,
    others: Sequence[Calibration] = (),
) -> Calibration:
    """From the outputs and the labels of `held_out` images, or else from the medians of `others`."""
    empty_images = model.create_empty_inputs()
    empty_features = compute_outputs(model, empty_images.__getitem__, np.arange(len(empty_images))).features
    prototypes = fit_prototypes(train_features)
    if held_out is None:
        temperature, max_distance = np.median([(x.temperature, x.max_distance) for x in others], 0).tolist()
    else:
        has_scores = held_out[0].scores.any(1)  # which a picture without a hand lacks
        scores, features, labels = (x[has_scores] for x in (*held_out[0], held_out[1]))
        logits = compute_logits(scores.astype("float64"), model.score_activation)
        temperature = fit_temperature(tasks.create_task(model), logits, labels)
        max_distance = fit_max_distance(compute_nearest_distances(features, normalize_rows(prototypes)))
    checksum = compute_checksum(model)
    return Calibration(temperature, max_distance, prototypes, checksum, fit_prototypes(empty_features))


def fit_prototypes(features: np.ndarray) -> np.ndarray:
    """`Calibration.prototypes` for the training images' `features`."""
    from sklearn.cluster import KMeans

    directions = np.unique(normalize_rows(features), axis=0)
    if len(directions) > MAX_PROTOTYPES:
        directions = (
            KMeans(MAX_PROTOTYPES, init="random", n_init=1, max_iter=10, random_state=0)
            .fit(directions)
            .cluster_centers_
        )
    scales = 127 / np.abs(directions).max(1, keepdims=True).clip(1e-12)
    return np.asarray(np.round(scales * directions), "int8")


def fit_max_distance(distances: np.ndarray) -> float:
    """The conformal quantile for `KNOWN_FRACTION`, unless a few outliers put it far above the median."""
    rank = min(len(distances), math.ceil(KNOWN_FRACTION * (len(distances) + 1)))
    lowest = np.quantile(distances, MIN_KNOWN_FRACTION, method="lower")
    limit = np.clip(MEDIAN_RATIO * np.median(distances), lowest, np.sort(distances)[rank - 1])
    return float(limit) + 1e-4  # backends differ by rounding


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimises the cross-entropy. Platt's smoothed targets keep it above 0 if all images are correct."""
    from scipy import optimize

    smoothing, present = 1 / (len(labels) + 2), task.to_indicators(labels)
    targets = np.where(present, 1 - smoothing, smoothing / (1 if task.multi_label else present.shape[1] - 1))

    def compute_loss(log_temperature: float) -> float:
        probabilities = task.compute_probabilities(logits / math.exp(log_temperature)).clip(1e-12, 1 - 1e-12)
        absent_terms = (1 - targets) * np.log1p(-probabilities) if task.multi_label else 0
        return -float(np.sum(targets * np.log(probabilities) + absent_terms))

    return math.exp(optimize.minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_RANGE)).x)
