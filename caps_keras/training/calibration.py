"""Calibrating a run's model on samples of its training and validation images."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from caps_keras.datasets import ImageData
from caps_keras.datasets.splitting.splits import sample_fraction
from caps_keras.inference.calibration import Calibration
from caps_keras.inference.calibration_fit import MAX_PROTOTYPES, fit_calibration
from caps_keras.inference.scoring import Outputs

# The most training images, and the most validation images, that a calibration takes.
MAX_SAMPLE_SIZE = 2000
# A few classes need only enough training images to fill the prototypes.
SAMPLES_PER_CLASS = 20


def calibrate_model(
    model: keras.Model,
    data: ImageData,
    score_rows: Callable[[np.ndarray], Outputs],
    train: np.ndarray,
    validation: np.ndarray,
    others: Sequence[Calibration],
) -> None:
    """Set `model.calibration` from the indices `validation` or, if there are none, the median of `others`."""
    examples = None
    if len(validation):
        sample = _sample_rows(data.strata[validation])
        scores, features = score_rows(validation)
        examples = Outputs(scores[sample], features[sample]), data.labels[validation[sample]]
    count = max(MAX_PROTOTYPES, SAMPLES_PER_CLASS * data.num_classes)
    features = score_rows(train[_sample_rows(data.strata[train], count)]).features
    model.calibration = fit_calibration(model, features, examples, others).get_config()


def _sample_rows(strata: np.ndarray, count: int = MAX_SAMPLE_SIZE) -> np.ndarray:
    """The indices of a stratified sample of about `count` rows, within `MAX_SAMPLE_SIZE`."""
    return sample_fraction(strata, min(1, min(count, MAX_SAMPLE_SIZE) / len(strata)))
