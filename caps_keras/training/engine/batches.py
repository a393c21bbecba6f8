"""Feeding `fit` with batches of one size, so that its step is compiled once."""

import functools
from typing import Any

import keras
import numpy as np

from caps_keras.tasks import Task
from caps_keras.training.engine.inputs import StepInputs


def select_batch_size(inputs: StepInputs, image_count: int) -> int:
    return inputs.devices.round_batch_size(min(inputs.recipe.batch_size, image_count))


class TrainingBatches(keras.utils.PyDataset):
    """Shuffled and augmented batches that depend on the seed and the epoch alone, so a run resumes exactly.

    The few images that do not fill a last batch are skipped in that epoch.
    """

    def __init__(self, inputs: StepInputs, indices: np.ndarray, task: Task, seed: int) -> None:
        super().__init__()
        self.inputs, self.indices, self.seed = inputs, indices, seed
        self.batch_size = select_batch_size(inputs, len(indices))
        self.sample_weights = np.ones(len(inputs.labels), "float32")
        self.sample_weights[indices] = task.compute_sample_weights(inputs.labels[indices])
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.order = np.random.default_rng([self.seed, epoch]).permutation(self.indices)

    def __len__(self) -> int:
        return len(self.order) // self.batch_size

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        indices = self.order[step * self.batch_size : (step + 1) * self.batch_size]
        x = self.inputs.encode(indices, np.random.default_rng([self.seed, self.epoch, step + 1]))
        shard = self.inputs.devices.get_shard(indices)
        y = self.inputs.labels[shard]
        return (x, y, self.sample_weights[shard]) if self.inputs.recipe.balanced else (x, y)

    @functools.cached_property
    def dataset(self) -> Any:
        """What to pass to `fit`. It follows `set_epoch`."""
        if keras.backend.backend() != "tensorflow":
            return self
        from caps_keras.backend import tensorflow

        return tensorflow.create_dataset(self.__getitem__, len(self))
