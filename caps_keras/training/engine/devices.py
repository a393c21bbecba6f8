"""Training on one device, or on all the devices of one or more hosts through Keras's own engines."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from caps_keras.backend.keras_internals import list_sublayers
from caps_keras.errors import InputError


@dataclasses.dataclass(frozen=True)
class Devices:
    """The default is one device.

    Attributes:
        scope: Models are built and fitted within it.
        count: The devices of all hosts, which share each batch.
        is_chief: Whether this is the one process that validates and writes.
        shard: The index of this process's part of each batch, and the number of parts.
    """

    scope: Callable[[], Any] = contextlib.nullcontext
    count: int = 1
    is_chief: bool = True
    shard: tuple[int, int] = (0, 1)

    def synchronize_batch_statistics(self, model: keras.Model) -> None:
        """JAX normalises over the whole batch by itself; TensorFlow must be asked."""
        for layer in list_sublayers(model):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = self.count > 1 and keras.backend.backend() == "tensorflow"

    def round_batch_size(self, size: int) -> int:
        if size < self.count:
            raise InputError(f"A batch of {size} images cannot be shared among {self.count} devices.")
        return size - size % self.count

    def get_shard(self, batch: np.ndarray) -> np.ndarray:
        return np.split(batch, self.shard[1])[self.shard[0]]


@functools.cache
def get_all_devices() -> Devices:
    """Joins the other hosts, if the environment names any. That must precede any other use of the backend."""
    if keras.backend.backend() == "jax":
        import jax

        if "KERAS_DISTRIBUTION_JOB_ADDRESSES" in os.environ:
            keras.distribution.initialize()
        distribution = keras.distribution.DataParallel(auto_shard_dataset=False)
        process = jax.process_index()
        return Devices(distribution.scope, jax.device_count(), process == 0, (process, jax.process_count()))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if "TF_CONFIG" in os.environ:
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
            return Devices(strategy.scope, strategy.num_replicas_in_sync, strategy.extended.should_checkpoint)
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        strategy = tf.distribute.MirroredStrategy([device.name for device in devices])
        return Devices(strategy.scope, strategy.num_replicas_in_sync)
    raise InputError("`distribute` needs the TensorFlow or the JAX backend. Set KERAS_BACKEND.")
