"""`execute_run`, through which every command and experiment trains."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from rich.console import Console

from caps_keras import files
from caps_keras.backend.runtime import hide_retracing_warnings
from caps_keras.inference.calibration import Calibration, read_calibration
from caps_keras.inference.model_files import open_model
from caps_keras.inference.scoring import Outputs, Rows, compute_outputs, load_features
from caps_keras.progress import WorkProgress
from caps_keras.training.calibration import calibrate_model
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.engine.devices import Devices
from caps_keras.training.engine.trainer import Trainer
from caps_keras.training.storage.run_directory import History

# Only for the estimated time, in multiply-adds. Larger capsule networks are more efficient, so an image's
# time grows about as the root of its arithmetic.
ROOT_FACTOR, EPOCH_OVERHEAD = 1e4, 1.5e10


class RunContext:
    """What successive runs share: the devices, the progress bar, the loaded inputs and the compiled step."""

    def __init__(self, console: Console, devices: Devices | None = None) -> None:
        self.console, self.devices = console, devices or Devices()
        self.progress = WorkProgress(0, console)
        self.epoch_seconds: dict[RunConfig, float] = {}
        self._inputs: dict[Any, Rows] = {}
        self._trainers: dict[Any, Trainer] = {}

    def load_inputs(self, setup: ModelSetup) -> Rows:
        """What the model's trainable part takes: landmarks, its frozen part's features, or the images."""
        if setup.landmarks is not None:
            return setup.landmarks
        frozen_part = setup.get_frozen_part()
        if (key := (setup.data, frozen_part and setup.backbone_fingerprint)) not in self._inputs:
            if frozen_part is not None:
                self._inputs[key] = load_features(frozen_part, setup.data.images, self.console)
            else:
                with self.console.status("Reading the images"):
                    self._inputs[key] = setup.data.cached().images
        return self._inputs[key]

    def get_extraction_seconds(self, config: RunConfig) -> float:
        """What computing the training images' features took, whenever that was."""
        return getattr(self.load_inputs(config.setup), "seconds_per_image", 0.0) * len(config.split.train)

    def has_trainer(self, config: RunConfig) -> bool:
        """Consecutive runs of one model, recipe and seed share a trainer, so they compile once."""
        return (config.setup, config.recipe, config.seed) in self._trainers

    def get_trainer(self, config: RunConfig) -> Trainer:
        key = config.setup, config.recipe, config.seed
        if not self.has_trainer(config):
            self._trainers.clear()
            model = config.setup.create_model(config.seed)
            self._trainers[key] = Trainer(model, config.recipe, config.seed, self.devices)
        return self._trainers[key]

    def estimate_epoch_work(self, config: RunConfig) -> float:
        """The seconds of an epoch if they were measured, or else a number that is about proportional."""
        sizes = config.setup.sizes
        per_image = 2 * sizes.head_weights or ROOT_FACTOR * math.sqrt(sizes.multiply_adds)
        return self.epoch_seconds.get(config, per_image * len(config.split.train) + EPOCH_OVERHEAD)

    def estimate_remaining_work(self, config: RunConfig, epochs_done: float = 0) -> float:
        """`epochs_done` is the fractional epoch of a run in progress, which is ahead of its checkpoint."""
        epochs = min(config.count_remaining_epochs(), config.recipe.epochs - epochs_done)
        return self.estimate_epoch_work(config) * (epochs and epochs + config.count_final_epochs())

    @contextlib.contextmanager
    def track_progress(self, configs: Sequence[RunConfig]) -> Iterator[None]:
        """Show one progress bar for the `execute_run` calls inside."""
        total_work = sum(map(self.estimate_remaining_work, configs))
        self.progress = WorkProgress(total_work, self.console, has_estimate=bool(self.epoch_seconds))
        with self.progress, hide_retracing_warnings():
            yield


class RunResult(NamedTuple):
    """A finished run. `scores` are the model's own, for the images of `Split.reported`.

    If a final pass trained on those images, `model` is the one from before it.
    """

    model: keras.Model
    history: History
    scores: np.ndarray | None


def execute_run(
    config: RunConfig, context: RunContext, calibrations: Sequence[Calibration] = ()
) -> RunResult | None:
    """Train the epochs that `config.directory` lacks, then calibrate the model, save it and score it.

    A run with validation images is calibrated on them, and one with none takes the median of `calibrations`.
    Among several hosts, all but the first get None.
    """
    directory, split, rows = config.directory, config.split, context.load_inputs(config.setup)
    if is_unfinished := bool(config.count_remaining_epochs()):
        model, history, held_out = _train_model(config, context, rows)
    if not context.devices.is_chief:
        return None
    # A final pass must not reach the reported figures of the images that it trains on.
    is_validated = split.reported is None or np.array_equal(split.reported, split.held_out)
    scored_file = config.validated_file if is_validated else directory.model_file
    if not is_unfinished:
        context.progress.log_message(f"{config.label}: keeping the finished run in {directory.path}.")
        model, history, held_out = open_model(scored_file), directory.read_history(), None

    def score_rows(indices: np.ndarray) -> Outputs:
        if held_out is not None and np.array_equal(indices, split.held_out):
            return held_out
        return compute_outputs(model.get_trainable_part(), rows.__getitem__, indices)

    # Runs on a test part lack `is_last`, as do those that version 0.2.1 finished. They stay uncalibrated.
    if needs_calibration := "is_last" in history[-1] and not read_calibration(model):
        with context.console.status("Calibrating the scores"):
            calibrate_model(model, config.setup.data, score_rows, split.train, split.held_out, calibrations)
    if is_unfinished and config.get_lineage:
        model.lineage = config.get_lineage(split.train)
    if is_unfinished:
        context.progress.log_message(config.format_epoch(history[-1]))
    if is_unfinished and config.has_final_pass:
        _execute_final_pass(model, config, context, score_rows)
        model = open_model(scored_file) if is_validated else model
    elif config.save_model and (is_unfinished or needs_calibration):
        directory.save_model(model, scored_file)
    if is_unfinished:
        directory.commit_history(history)
    return RunResult(model, history, None if split.reported is None else score_rows(split.reported).scores)


def _execute_final_pass(
    model: keras.Model, config: RunConfig, context: RunContext, score_rows: Callable[[np.ndarray], Outputs]
) -> None:
    """Save `model` as the validated one, train it on, and save the result with the same calibration."""
    work = context.estimate_epoch_work(config) * config.count_final_epochs()
    trained = np.r_[config.split.train, config.split.final_pass]
    calibrations = [Calibration.from_config(model.calibration)]
    # Neither file is replaced until both are ready, so an interrupted pass restarts with the last epoch.
    with files.write_atomically(config.validated_file) as temporary:
        model.save(temporary)
        on_progress = context.progress.create_reporter(f"{config.label}, final pass", work)
        context.get_trainer(config).train_final_pass(config, on_progress)
        with context.console.status("Calibrating the scores"):
            calibrate_model(model, config.setup.data, score_rows, trained, trained[:0], calibrations)
        if config.get_lineage:
            model.lineage = config.get_lineage(trained)
        config.directory.save_model(model)


def _train_model(
    config: RunConfig, context: RunContext, rows: Rows
) -> tuple[keras.Model, History, Outputs | None]:
    epochs, progress = config.recipe.epochs, context.progress
    if (first_epoch := epochs - config.count_remaining_epochs()) > 0:
        progress.log_message(f"{config.label}: resuming after epoch {first_epoch}.")

    def log_epoch(row: dict[str, float]) -> None:
        if config.split.held_out_part == "validation":
            progress.log_message(config.format_epoch(row))

    on_progress = progress.create_reporter(
        config.label, context.estimate_epoch_work(config), first_epoch, epochs
    )
    trainer = context.get_trainer(config)
    return trainer.model, *trainer.train(config, rows, on_progress, log_epoch)
