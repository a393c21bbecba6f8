"""The final pass, in which a run that has been scored also trains on its validation images.

Whole people or scenes must be held out for an honest accuracy, but a model that never saw them is worse.
"""

import math

import numpy as np

from caps_keras.datasets import ImageData, Partition

# The fraction of the schedule that the pass repeats, and the validation images' share of its images.
SCHEDULE_FRACTION, VALIDATION_SHARE = 1 / 3, 1 / 3


def needs_final_pass(data: ImageData, partition: Partition) -> bool:
    """Whether the split drew the validation images itself, and mostly as whole groups or sequences."""
    if partition.duplicates is None or partition.units is None:
        return False
    duplicates, validation = partition.duplicates, partition.indices("validation")
    is_related = (partition.units < 0) | (duplicates.kinds[duplicates.clusters] == "frames")
    return bool((data.parts[validation] == "train").all() and is_related[validation].mean() > 0.5)


def mix_indices(train: np.ndarray, validation: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The pass's `count` indices. The images of each part occur about equally often."""
    random, validation_count = np.random.default_rng(seed), math.ceil(VALIDATION_SHARE * count)
    parts = (validation, validation_count), (train, count - validation_count)
    return np.concatenate([np.resize(random.permutation(indices), size) for indices, size in parts])
