"""Resumable training of a model's trainable part."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from caps_keras import metrics, tasks
from caps_keras.errors import InputError
from caps_keras.inference.scoring import Outputs, Rows, compute_outputs
from caps_keras.training.config.final_pass import mix_indices
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.config.run_config import RunConfig, Split
from caps_keras.training.engine.augmentation import augment_on_host, draw_parameters
from caps_keras.training.engine.batch_statistics import update_batch_statistics
from caps_keras.training.engine.batches import TrainingBatches, select_batch_size
from caps_keras.training.engine.callbacks import (
    EpochCallbacks,
    HardTraining,
    ProgressCallback,
    create_tensorboard_callback,
)
from caps_keras.training.engine.devices import Devices
from caps_keras.training.engine.inputs import StepInputs
from caps_keras.training.storage.run_directory import BALANCED_ACCURACY, History

LOSS_COLUMNS = ("loss", "margin_loss", "reconstruction_loss")


def _is_finite(loss: float, weights: list[np.ndarray]) -> bool:
    return math.isfinite(loss) and all(np.isfinite(x).all() for x in weights)


class Trainer:
    """Trains `model` repeatedly from its initial weights, compiling it only once.

    A copy of its trainable part is fitted, so `model` is scored and saved without the optimiser's state. On
    one device and in float32, that copy shares the layers of `model`.
    """

    def __init__(self, model: keras.Model, recipe: Recipe, seed: int, devices: Devices) -> None:
        self.model, self.recipe, self.seed, self.devices = model, recipe, seed, devices
        self._task, self._trained_part = tasks.create_task(model), model.get_trainable_part()
        is_local = devices.scope is contextlib.nullcontext and not recipe.mixed_precision
        with devices.scope():
            self._copy = self._trained_part.create_copy(share_layers=is_local)
        devices.synchronize_batch_statistics(self._copy)
        if recipe.mixed_precision:
            self._copy.set_compute_policy("mixed_bfloat16")
        self._steps_per_epoch, self._initial_state = 0, list[np.ndarray]()

    def train(
        self,
        config: RunConfig,
        rows: Rows,
        on_progress: Callable[[float], None],
        on_epoch: Callable[[dict[str, float]], None],
    ) -> tuple[History, Outputs | None]:
        """Continue from the directory's last epoch. `on_progress` gets each step's fractional epoch.

        Every epoch but the last is committed, and passed to `on_epoch`. Returns the whole history, and the
        trained model's outputs for the held-out images.
        """
        if (inputs := self._copy.step_inputs) is None or inputs.rows is not rows:
            inputs = self._copy.step_inputs = StepInputs(
                rows, config.setup.data.labels, self.recipe, self.devices
            )
            self._copy.train_function = None  # it may have captured the previous rows
        batches = TrainingBatches(inputs, config.split.train, self._task, self.seed)
        directory, history = config.directory, config.directory.read_history()
        self._reset_state(len(batches))
        if len(history) > self.recipe.start_epoch:
            self._set_state(directory.load_checkpoint(len(history)))
        elif history:
            directory.load_weights(self.model, config.validated_file)
            with self.devices.scope():
                self._copy.set_weights(self._trained_part.get_weights())
        valid_weights, outputs = self._copy.get_weights(), None
        loggers = (
            [create_tensorboard_callback(directory.path)]
            if config.tensorboard and self.devices.is_chief
            else []
        )
        callbacks = EpochCallbacks(
            [*config.callbacks, *loggers], self._copy, self.recipe.epochs, len(batches)
        )
        for epoch in range(len(history), self.recipe.epochs):
            row = self._fit_epoch(batches, epoch, on_progress, callbacks.begin_epoch(epoch))
            if epoch + 1 == self.recipe.epochs:
                self._update_batch_statistics(batches, epoch + 1)
            weights = self._copy.get_weights()
            if not _is_finite(row["loss"], weights):
                raise self._create_nan_error(config, epoch, valid_weights)
            if not self.devices.is_chief:
                continue
            self._trained_part.set_weights(valid_weights := weights)
            if history:  # only the last epoch keeps it
                history[-1].pop(metrics.MISTAKES_COLUMN, None)
            outputs, held_out_columns = self._evaluate_epoch(config.split, inputs)
            history.append(row := row | held_out_columns)
            is_last = callbacks.end_epoch(epoch, row) or not self.recipe.count_remaining_epochs(history)
            if config.split.held_out_part == "validation":
                row["is_last"] = is_last
            if is_last:
                break
            directory.save_checkpoint(len(history), self._get_state())
            directory.commit_history(history)
            on_epoch(row)
        if self.devices.is_chief:
            callbacks.on_train_end()
        if config.callbacks and self.devices.is_chief:  # which may have restored earlier weights
            if self.devices.count == 1:
                self._update_batch_statistics(batches, len(history))
            self._trained_part.set_weights(self._copy.get_weights())
            outputs = self._evaluate_epoch(config.split, inputs)[0]
        return history, outputs

    def train_final_pass(self, config: RunConfig, on_progress: Callable[[float], None]) -> None:
        """After `train`, repeat the end of the schedule with the held-out images. Progress is from 0 to 1."""
        split, inputs, epochs = config.split, self._copy.step_inputs, self.recipe.epochs
        assert split.final_pass is not None
        step_count = math.ceil(config.count_final_epochs() * self._steps_per_epoch)
        batch_size = select_batch_size(inputs, len(split.train))  # of the compiled step
        indices = mix_indices(split.train, split.final_pass, step_count * batch_size, self.seed)
        batches = TrainingBatches(inputs, indices, self._task, self.seed)
        batches.batch_size = batch_size
        schedule_length = (epochs - self.recipe.start_epoch) * self._steps_per_epoch
        with self.devices.scope():
            self._copy.optimizer.iterations.assign(schedule_length - step_count)
        row = self._fit_epoch(batches, epochs, lambda done: on_progress(done - epochs), [])
        with self.devices.scope():
            update_batch_statistics(self._copy, batches, schedule_length)
        if not _is_finite(row["loss"], weights := self._copy.get_weights()):
            raise InputError(
                "The loss became NaN in the final pass. Train again with a lower `learning_rate`."
            )
        self._trained_part.set_weights(weights)

    def _fit_epoch(
        self,
        batches: TrainingBatches,
        epoch: int,
        report: Callable[[float], None],
        callbacks: list[keras.callbacks.Callback],
    ) -> dict[str, float]:
        batches.set_epoch(epoch)
        callbacks.append(ProgressCallback(lambda steps: report(epoch + min(1, steps / len(batches)))))
        if self.recipe.hard_epochs:
            callbacks.append(HardTraining(self.recipe.epochs - self.recipe.hard_epochs))
        start, options = time.perf_counter(), {"shuffle": False, "verbose": 0, "callbacks": callbacks}
        with self.devices.scope():
            logs = self._copy.fit(batches.dataset, initial_epoch=epoch, epochs=epoch + 1, **options).history
        row = {
            "epoch": epoch + 1,
            **{name: float(logs[name][0]) for name in LOSS_COLUMNS if name in logs},
            "train_accuracy": float(logs["accuracy"][0]),
        }
        return row | {"seconds": time.perf_counter() - start}

    def _update_batch_statistics(self, batches: TrainingBatches, epoch_count: int) -> None:
        if not self.recipe.decay:  # the papers' schedule never reaches a rate of 0
            with self.devices.scope():
                step_count = (epoch_count - self.recipe.start_epoch) * len(batches)
                update_batch_statistics(self._copy, batches, step_count)

    def _evaluate_epoch(self, split: Split, inputs: StepInputs) -> tuple[Outputs | None, dict[str, Any]]:
        if not len(split.held_out):
            return None, {}
        labels, start = inputs.labels[split.held_out], time.perf_counter()
        scores, _ = outputs = compute_outputs(self._trained_part, inputs.read_rows, split.held_out)
        seconds = time.perf_counter() - start
        row: dict[str, Any] = {f"{split.held_out_part}_accuracy": self._task.compute_accuracy(labels, scores)}
        if split.held_out_part == "validation":
            losses = keras.ops.convert_to_numpy(
                self._copy.loss(*map(keras.ops.convert_to_tensor, (labels, scores)))
            )
            row["validation_loss"] = float(losses.mean())
            return outputs, row | {BALANCED_ACCURACY: self._task.compute_balanced_accuracy(labels, scores)}
        row |= {f"test_{name}": x for name, x in self._task.compute_ranking_metrics(labels, scores).items()}
        row["test_seconds"] = seconds
        row[metrics.MISTAKES_COLUMN] = metrics.encode_mask(~self._task.is_correct(labels, scores))
        if split.early_stopping is not None:
            random, shifts = np.random.default_rng(self.seed), Recipe(1, 1, 0, self.recipe.max_shift)

            def read_shifted(indices: np.ndarray) -> np.ndarray:
                images = inputs.rows[indices]
                return augment_on_host(images, shifts, draw_parameters(shifts, images.shape, random))

            scores = compute_outputs(self._trained_part, read_shifted, split.early_stopping).scores
            row["validation_accuracy"] = self._task.compute_accuracy(
                inputs.labels[split.early_stopping], scores
            )
        return outputs, row

    def _create_nan_error(self, config: RunConfig, epoch: int, valid_weights: list[np.ndarray]) -> InputError:
        """Also saves the model with the last valid epoch's weights."""
        saved = ""
        if epoch and self.devices.is_chief:
            self._trained_part.set_weights(valid_weights)
            config.directory.save_model(self.model, file := config.directory.path / "last_good.keras")
            saved = f"The last valid checkpoint is kept, and its model is {file}. "
        advice = "Train again in another directory, with a lower `learning_rate`."
        return InputError(f"The loss became NaN in epoch {epoch + 1}. {saved}{advice}")

    def _reset_state(self, steps_per_epoch: int) -> None:
        if self._initial_state:
            self._set_state(self._initial_state)
        if steps_per_epoch != self._steps_per_epoch:
            with self.devices.scope():
                self._copy.compile(self.recipe.create_optimizer(steps_per_epoch))
                self._copy.optimizer.build(self._copy.trainable_variables)
            self._steps_per_epoch, self._initial_state = steps_per_epoch, self._get_state()

    def _list_variables(self) -> list[keras.Variable]:
        """Unlike the weights, these include the state of the layers' random generators."""
        return [*self._copy.variables, *self._copy.optimizer.variables]

    def _get_state(self) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self._list_variables()]

    def _set_state(self, state: list[np.ndarray]) -> None:
        with self.devices.scope():
            for variable, value in zip(self._list_variables(), state, strict=True):
                variable.assign(value)
