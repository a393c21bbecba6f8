"""Where a training step gets its inputs: from the host, or from a copy of the data set on the GPU."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.random import Generator

from caps_keras.backend.runtime import Tensor
from caps_keras.inference.scoring import Rows
from caps_keras.ops.dispatch import select_implementation
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.engine.augmentation import apply_augmentation, augment_on_host, draw_parameters
from caps_keras.training.engine.devices import Devices

# 87,000 RGB images of 64x64 pixels fit, and leave most of a small GPU to the model.
MAX_RESIDENT_BYTES = 2**30


class StepInputs:
    """The host calls `encode` for each batch, and the compiled step gives the result to `decode`."""

    def __init__(self, rows: Rows, labels: np.ndarray, recipe: Recipe, devices: Devices) -> None:
        self.rows, self.labels, self.recipe, self.devices = rows, labels, recipe, devices
        self.first_example = first_row, _ = rows[np.arange(1)], labels[:1]
        self.on_gpu = select_implementation() == "gpu"
        fits = first_row.nbytes * len(rows) <= MAX_RESIDENT_BYTES
        resident = self.on_gpu and fits and devices.count == 1
        self.resident_rows = ops.convert_to_tensor(rows[np.arange(len(rows))]) if resident else None

    def read_rows(self, indices: np.ndarray) -> Tensor:
        if self.resident_rows is None:
            return self.rows[indices]
        return ops.take(self.resident_rows, indices.astype("int32"), axis=0)

    def encode(self, indices: np.ndarray, random: Generator) -> dict[str, Any]:
        """This process's shard of the batch at `indices`, with any augmentation that is left to the step."""
        batch: dict[str, Any] = {}
        shard = self.devices.get_shard(indices)
        if self.resident_rows is None:
            batch["rows"] = self.rows[shard]
        else:
            batch["indices"] = shard.astype("int32")
            if keras.backend.backend() == "jax":  # which would compile a captured array into the step
                batch["rows"] = self.resident_rows
        if self.recipe.augments:
            parameters = draw_parameters(
                self.recipe, (len(indices), *self.first_example[0].shape[1:]), random
            )
            parameters = self.devices.get_shard(parameters)
            if self.on_gpu:
                batch["augmentation"] = parameters
            else:  # on a CPU, NumPy is faster at this than the backends are
                batch["rows"] = augment_on_host(batch["rows"], self.recipe, parameters)
        return batch

    def decode(self, batch: dict[str, Tensor]) -> Tensor:
        x = batch.get("rows", self.resident_rows)
        if "indices" in batch:
            x = ops.take(x, batch["indices"], axis=0)
        if "augmentation" in batch:
            x = apply_augmentation(ops, x, self.recipe, batch["augmentation"])
        return x
