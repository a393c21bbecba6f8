"""The margin loss, the spread loss and accuracy, for integer, one-hot or multi-hot labels."""

from typing import Any, NamedTuple

import keras
from keras import ops

from caps_keras.backend.runtime import Tensor


class Margins(NamedTuple):
    """The margin loss's m+, m- and lambda."""

    positive: float = 0.9
    negative: float = 0.1
    absent_weight: float = 0.5


HARD_MARGINS = Margins(0.95, 0.05)


def to_multi_hot(labels: Tensor, num_classes: int) -> Tensor:
    """Labels as (batch, classes), with 1 for each class that is present."""
    labels = ops.convert_to_tensor(labels)
    if len(labels.shape) == 2 and labels.shape[1] == num_classes:
        return ops.cast(labels, "float32")
    if tuple(labels.shape[1:]) not in ((), (1,)):
        raise ValueError(
            f"Labels must have shape (n,) or (n, {num_classes}) for {num_classes} classes, "
            f"not {tuple(labels.shape)}."
        )
    classes = ops.cast(ops.reshape(labels, (-1, 1)), "float32")
    return ops.cast(ops.equal(classes, ops.arange(num_classes, dtype="float32")), "float32")


def compute_margin_loss(labels: Tensor, lengths: Tensor, margins: Any = Margins()) -> Tensor:  # noqa: B008
    """Each image's sum over classes of T max(0, m+ - |v|)^2 + lambda (1 - T) max(0, |v| - m-)^2."""
    present = to_multi_hot(labels, lengths.shape[-1])
    positive_term = ops.square(ops.relu(margins[0] - lengths))
    negative_term = ops.square(ops.relu(lengths - margins[1]))
    loss = ops.sum(present * positive_term + margins[2] * (1 - present) * negative_term, axis=-1)
    return _mark_invalid_labels(loss, labels, present)


def _mark_invalid_labels(loss: Tensor, labels: Tensor, present: Tensor) -> Tensor:
    """A compiled step cannot raise. A class number with no capsule shows as NaN, with no gradient."""
    if tuple(labels.shape[1:]) == tuple(present.shape[1:]):
        return loss
    return loss + ops.where(ops.any(present > 0, axis=-1), 0.0, float("nan"))


@keras.saving.register_keras_serializable("caps_keras")
class MarginLoss(keras.losses.Loss):
    """The margin loss, for a model of your own whose output is the capsules' lengths.

    Args:
        positive: m+, the length that a present class should reach.
        negative: m-, the length that an absent class should stay under.
        absent_weight: lambda, the weight of the absent classes.

    It takes labels (n,) or (n, classes) and lengths (n, classes). A class index out of range gives NaN.

    Examples:
        >>> round(float(MarginLoss()(ops.array([0]), ops.array([[0.4, 0.1]]))), 4)
        0.25
    """

    def __init__(
        self, positive: float = 0.9, negative: float = 0.1, absent_weight: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.margins = Margins(positive, negative, absent_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return compute_margin_loss(y_true, y_pred, self.margins)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.margins._asdict()}


@keras.saving.register_keras_serializable("caps_keras")
class SpreadLoss(keras.losses.Loss):
    """The sum of max(0, m - (a_t - a_i))^2 over each present class t and each absent class i.

    Args:
        margin: m. The paper raises it from 0.2 to 0.9 during training. To do so, compile again between
            epochs, with the same optimiser.

    It takes labels (n,) or (n, classes) and lengths (n, classes). A class index out of range gives NaN.

    Examples:
        >>> round(float(SpreadLoss()(ops.array([0]), ops.array([[0.5, 0.1]]))), 4)
        0.25

    Reference: Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing", 2018, equation 3.
    """

    def __init__(self, margin: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin = margin

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = to_multi_hot(y_true, y_pred.shape[-1])
        shortfall = ops.relu(self.margin - (y_pred[:, :, None] - y_pred[:, None]))
        loss = ops.sum(present[:, :, None] * (1 - present[:, None]) * ops.square(shortfall), axis=(1, 2))
        return _mark_invalid_labels(loss, y_true, present)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin}


@keras.saving.register_keras_serializable("caps_keras")
def accuracy(labels: Tensor, lengths: Tensor) -> Tensor:
    """1 for each image whose present classes all score above all its absent ones."""
    targets = to_multi_hot(labels, lengths.shape[-1])
    # Comparing with the largest target also serves smoothed labels.
    present = targets > ops.max(targets, axis=-1, keepdims=True) / 2
    min_present = ops.min(ops.where(present, lengths, float("inf")), axis=-1)
    max_absent = ops.max(ops.where(present, float("-inf"), lengths), axis=-1)
    return ops.cast(ops.logical_and(ops.any(present, axis=-1), min_present > max_absent), "float32")
