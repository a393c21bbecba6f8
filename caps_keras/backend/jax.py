"""Asynchronous prediction on JAX. Import it only on that backend."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import keras
import numpy as np


class AsynchronousPredictor:
    """Keeps `queue_size` batches queued on the device, and copies each result back while later ones run."""

    def __init__(self, model: keras.Model, queue_size: int) -> None:
        self.model, self.queue_size = model, queue_size
        # Unlike `predict_function`, this leaves the weights' buffers valid if it is interrupted.
        self._step = jax.jit(lambda state, batch: model.predict_step(state, batch))

    def __call__(self, batches: Iterable[Any]) -> Iterator[np.ndarray]:
        trainable = [variable.value for variable in self.model.trainable_variables]
        non_trainable = [variable.value for variable in self.model.non_trainable_variables]
        pending = collections.deque[Any]()
        for batch in batches:
            output, non_trainable = self._step((trainable, non_trainable), (batch,))
            output.copy_to_host_async()
            pending.append(output)
            if len(pending) > self.queue_size:
                yield np.asarray(pending.popleft())
        for variable, value in zip(self.model.non_trainable_variables, non_trainable, strict=True):
            variable.assign(value)
        yield from map(np.asarray, pending)
