"""Resumable training of a capsule network, or of a baseline's head on its backbone's features."""

import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import baselines
from caps_keras import metrics, tasks
from caps_keras.backend import runtime
from caps_keras.errors import InputError
from caps_keras.models.input_pipeline import InputPipelineMixin
from caps_keras.training.augmentation import augment_on_host, draw_parameters
from caps_keras.training.batches import TrainingBatches, compute_scores
from caps_keras.training.callbacks import EpochCallbacks, HardTraining, ProgressCallback
from caps_keras.training.devices import Devices
from caps_keras.training.inputs import Rows, StepInputs
from caps_keras.training.recipe import Recipe
from caps_keras.training.run_config import RunConfig, Split
from caps_keras.training.run_directory import BALANCED_ACCURACY, RunDirectory

LOSS_COLUMNS = ("loss", "margin_loss", "reconstruction_loss")


class _Head(InputPipelineMixin, baselines.Head):
    """Without convolutions, a head is fastest under XLA on every device."""

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs, jit_compile=runtime.can_jit_compile(self))


class Trainer:
    """Trains `model` repeatedly from its initial weights, compiling it only once.

    A copy is fitted, on `devices`. `model` itself stays local and free of the optimiser's state, and
    is what gets scored and saved.
    """

    def __init__(self, model: keras.Model, recipe: Recipe, seed: int, devices: Devices) -> None:
        self.model, self.recipe, self.seed, self.devices = model, recipe, seed, devices
        self._task, self._trained_part = tasks.create_task(model), getattr(model, "head", model)
        with devices.scope():
            model_class = type(model) if self._trained_part is model else _Head
            self._copy = model_class.from_config(self._trained_part.get_config())
            self._copy.set_weights(self._trained_part.get_weights())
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
    ) -> None:
        """Continue from the directory's last epoch. `on_progress` gets each step's fractional epoch."""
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
            directory.load_weights(self.model)
            with self.devices.scope():
                self._copy.set_weights(self._trained_part.get_weights())
        self._trained_part.set_weights(self._copy.get_weights())
        callbacks = EpochCallbacks(config.callbacks, self._copy, self.recipe.epochs, len(batches))
        for epoch in range(len(history), self.recipe.epochs):
            row = self._fit_epoch(batches, epoch, on_progress, callbacks.begin_epoch(epoch))
            weights = self._copy.get_weights()
            if not (math.isfinite(row["loss"]) and all(np.isfinite(x).all() for x in weights)):
                advice = "Train again in another directory, with a lower learning rate."
                saved = self._save_last_valid_model(directory) if epoch and self.devices.is_chief else ""
                raise InputError(f"The loss became NaN in epoch {epoch + 1}. {saved}{advice}")
            if not self.devices.is_chief:
                continue
            self._trained_part.set_weights(weights)
            if history:  # only the last epoch keeps it
                history[-1].pop(metrics.MISTAKES_COLUMN, None)
            history.append(row := row | self._evaluate_epoch(config.split, inputs))
            is_last = callbacks.end_epoch(epoch, row) or not self.recipe.count_remaining_epochs(history)
            if config.split.held_out_part == "validation":
                row["is_last"] = is_last
            if not is_last:
                directory.save_checkpoint(len(history), self._get_state())
            elif config.save_model:
                callbacks.on_train_end()  # which may restore earlier weights
                self._trained_part.set_weights(self._copy.get_weights())
                directory.save_model(self.model)
            directory.commit_history(history)
            on_epoch(row)
            if is_last:
                break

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

    def _evaluate_epoch(self, split: Split, inputs: StepInputs) -> dict[str, Any]:
        if not len(split.held_out):
            return {}
        labels, start = inputs.labels[split.held_out], time.perf_counter()
        scores = compute_scores(self._trained_part, inputs.read_rows, split.held_out)
        seconds = time.perf_counter() - start
        row: dict[str, Any] = {f"{split.held_out_part}_accuracy": self._task.compute_accuracy(labels, scores)}
        if split.held_out_part == "validation":
            losses = keras.ops.convert_to_numpy(
                self._copy.loss(*map(keras.ops.convert_to_tensor, (labels, scores)))
            )
            row["validation_loss"] = float(losses.mean())
            return row | {BALANCED_ACCURACY: self._task.compute_balanced_accuracy(labels, scores)}
        row |= {f"test_{name}": x for name, x in self._task.compute_ranking_metrics(labels, scores).items()}
        row["test_seconds"] = seconds
        row[metrics.MISTAKES_COLUMN] = metrics.encode_mask(~self._task.is_correct(labels, scores))
        if split.early_stopping is not None:
            random, shifts = np.random.default_rng(self.seed), Recipe(1, 1, 0, self.recipe.max_shift)

            def read_shifted(indices: np.ndarray) -> np.ndarray:
                images = inputs.rows[indices]
                return augment_on_host(images, shifts, draw_parameters(shifts, images.shape, random))

            scores = compute_scores(self._trained_part, read_shifted, split.early_stopping)
            row["validation_accuracy"] = self._task.compute_accuracy(
                inputs.labels[split.early_stopping], scores
            )
        return row

    def _save_last_valid_model(self, directory: RunDirectory) -> str:
        directory.save_model(self.model, file := directory.path / "last_good.keras")
        return f"The last valid checkpoint is kept, and its model is {file}. "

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
