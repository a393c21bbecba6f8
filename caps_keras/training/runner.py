"""`execute_run`, through which every command and experiment trains."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from rich.console import Console

from caps_keras.training.devices import Devices
from caps_keras.training.features import load_features
from caps_keras.training.inputs import Rows
from caps_keras.training.progress import WorkProgress
from caps_keras.training.run_config import ModelSetup, RunConfig
from caps_keras.training.trainer import Trainer

# Only for the estimated time, in multiply-adds. Larger capsule networks are more efficient, so an image's
# time grows about as the root of its arithmetic.
ROOT_FACTOR, EPOCH_OVERHEAD = 1e4, 1.5e10


class RunContext:
    """What successive runs share: the devices, the progress bar, the loaded inputs and the compiled step."""

    def __init__(self, console: Console, devices: Devices | None = None) -> None:
        self.console, self.devices = console, devices or Devices()
        self.progress = WorkProgress(0, console)
        self.epoch_seconds: dict[RunConfig, float] = {}
        self._backbones: dict[Any, keras.layers.Layer] = {}
        self._inputs: dict[Any, Rows] = {}
        self._trainers: dict[Any, Trainer] = {}

    def load_backbone(self, setup: ModelSetup) -> keras.layers.Layer | None:
        """Call it before any long work, so that missing weights are reported at once."""
        if (name := setup.spec.get_backbone_name(options := setup.resolve_options())) is None:
            return None
        key = setup.spec.build, name, options["weights"], setup.data.image_shape
        if key not in self._backbones:
            self._backbones[key] = setup.spec.load_backbone(setup.data.image_shape, **options)
        return self._backbones[key]

    def load_inputs(self, setup: ModelSetup) -> Rows:
        """What the trained layers take: the decoded images, or a frozen backbone's features."""
        extractor = self.load_backbone(setup) if setup.spec.trains_on_features else None
        if (key := (setup.data, extractor)) not in self._inputs:
            if extractor is not None:
                self._inputs[key] = load_features(extractor, setup.data.images, self.console)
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

    def estimate_remaining_work(self, config: RunConfig) -> float:
        return self.estimate_epoch_work(config) * config.count_remaining_epochs()

    @contextlib.contextmanager
    def track_progress(self, configs: Sequence[RunConfig]) -> Iterator[None]:
        """Show one progress bar for the `execute_run` calls inside."""
        total_work = sum(map(self.estimate_remaining_work, configs))
        self.progress = WorkProgress(total_work, self.console, has_estimate=bool(self.epoch_seconds))
        with self.progress:
            yield


def execute_run(config: RunConfig, context: RunContext) -> keras.Model | None:
    """Train the epochs that `config.directory` lacks. Returns the model, or None if the run was finished."""
    epochs, progress = config.recipe.epochs, context.progress
    if not (remaining_count := config.count_remaining_epochs()):
        progress.log_message(f"{config.label}: keeping the finished run in {config.directory.path}.")
        return None
    if (first_epoch := epochs - remaining_count) > 0:
        progress.log_message(f"{config.label}: resuming after epoch {first_epoch}.")

    def log_epoch(row: dict[str, float]) -> None:
        if config.split.held_out_part == "validation" or not config.count_remaining_epochs():
            progress.log_message(config.format_epoch(row))

    on_progress = progress.create_reporter(
        config.label, context.estimate_epoch_work(config), first_epoch, epochs
    )
    trainer = context.get_trainer(config)
    trainer.train(config, context.load_inputs(config.setup), on_progress, log_epoch)
    return trainer.model
