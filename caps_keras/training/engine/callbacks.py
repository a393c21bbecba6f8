"""Callbacks for `fit`."""

import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras

from caps_keras.backend.keras_internals import stop_training
from caps_keras.losses import HARD_MARGINS, Margins


class HardTraining(keras.callbacks.Callback):
    """Tightens the margins of the default loss for a second phase of training.

    Args:
        start_epoch: The first hard epoch, counted from 0 as `fit` counts `initial_epoch`.
        margins: The phase's m+, m- and lambda.

    Raises:
        ValueError: At the start of `fit`, if the model does not use its default margin loss.

    Examples:
        `model.fit(images, labels, epochs=20, callbacks=[HardTraining(start_epoch=10)])`

    Reference: Shiri and Baniasadi, "Convolutional Fully-Connected Capsule Network".
    """

    def __init__(self, start_epoch: int = 0, margins: Margins = HARD_MARGINS) -> None:
        super().__init__()
        self.start_epoch = start_epoch
        self.margins = margins

    def on_train_begin(self, logs: Any = None) -> None:
        if not getattr(self.model, "uses_margin_loss", False):
            raise ValueError("HardTraining needs a CapsuleNetwork that was compiled without a `loss`.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch >= self.start_epoch:
            self.model.margins = self.margins


class EpochCallbacks(keras.callbacks.CallbackList):
    """Shows a user's callbacks one call of `fit`, although the trainer makes one for each epoch."""

    def __init__(self, callbacks: Sequence[Any], model: keras.Model, epochs: int, steps: int) -> None:
        super().__init__(list(callbacks), model=model, epochs=epochs, steps=steps, verbose=0)
        self.on_train_begin()

    def begin_epoch(self, epoch: int) -> list[keras.callbacks.Callback]:
        """Returns the callbacks for that epoch's `fit`."""
        self.on_epoch_begin(epoch)
        hooks = {name: getattr(self, name) for name in ("on_train_batch_begin", "on_train_batch_end")}
        return [keras.callbacks.LambdaCallback(**hooks)] if self.callbacks else []

    def end_epoch(self, epoch: int, row: dict[str, float]) -> bool:
        """Passes a row of the history on under Keras's names. Returns whether a callback ended training."""
        logs = {name.removeprefix("train_").replace("validation", "val"): x for name, x in row.items()}
        self.on_epoch_end(epoch, {name: x for name, x in logs.items() if name != "epoch"})
        return bool(self.model.stop_training)


def create_tensorboard_callback(run_directory: Path) -> keras.callbacks.Callback:
    return keras.callbacks.TensorBoard(str(run_directory / "tensorboard"), write_graph=False)


class ProgressCallback(keras.callbacks.Callback):
    """Reports the number of finished steps, and ends the epoch once the loss is not finite.

    Keras calls it from worker threads, in any order, so that the next step need not wait for this one's loss.
    """

    async_safe = True

    def __init__(self, report: Callable[[int], None]) -> None:
        super().__init__()
        self._report, self._lock, self._step_count = report, threading.Lock(), 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        with self._lock:
            self._step_count = max(self._step_count, batch + 1)
            self._report(self._step_count)
        if not math.isfinite(logs["loss"]):
            stop_training(self)
