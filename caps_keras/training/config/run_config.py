"""Everything that determines one training run."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import keras
import numpy as np

from caps_keras.training.config.final_pass import SCHEDULE_FRACTION
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.storage.run_directory import VALIDATED_FILE, RunDirectory


class Split(NamedTuple):
    """Indices into the data. The `held_out` images are scored after each epoch.

    Attributes:
        held_out_part: `"validation"` or `"test"`, which names their columns in the history.
        early_stopping: The images that `Recipe.stop_at` is measured on, shifted as in training.
        reported: The images whose scores `execute_run` returns.
        final_pass: The held-out images that the run trains on once it has scored them.
    """

    train: np.ndarray
    held_out: np.ndarray
    held_out_part: Literal["validation", "test"] = "test"
    early_stopping: np.ndarray | None = None
    reported: np.ndarray | None = None
    final_pass: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class RunConfig:
    """The argument of `execute_run`. `label` names the run in messages."""

    setup: ModelSetup
    split: Split
    recipe: Recipe
    seed: int
    directory: RunDirectory
    label: str
    save_model: bool = True
    callbacks: Sequence[keras.callbacks.Callback] = ()
    # Returns what a model file records for these training images.
    get_lineage: Callable[[np.ndarray], dict[str, str]] | None = None
    tensorboard: bool = False

    @property
    def has_final_pass(self) -> bool:
        return self.split.final_pass is not None

    @property
    def validated_file(self) -> Path:
        """The model of the last epoch, which never trained on the held-out images."""
        return self.directory.path / VALIDATED_FILE if self.has_final_pass else self.directory.model_file

    def count_final_epochs(self) -> float:
        """The length of the final pass, in epochs."""
        return self.has_final_pass * SCHEDULE_FRACTION * (self.recipe.epochs - self.recipe.start_epoch)

    def count_remaining_epochs(self) -> int:
        return self.recipe.count_remaining_epochs(self.recipe.trim_history(self.directory.read_history()))

    def create_compiled_batch(self) -> tuple[keras.Model, np.ndarray, np.ndarray]:
        """For timing a step: a new model's trained part, compiled, and the inputs and labels of a batch."""
        model, batch = self.setup.create_model(self.seed), self.split.train[: self.recipe.batch_size]
        inputs = (self.setup.data.images if self.setup.landmarks is None else self.setup.landmarks)[batch]
        if model.get_frozen_part() is not None:
            model = model.get_trainable_part()
            inputs = np.ones((len(batch), *model.input_shape[1:]), "float32")
        if self.recipe.mixed_precision:
            model.set_compute_policy("mixed_bfloat16")
        model.compile(self.recipe.create_optimizer(1))
        return model, inputs, self.setup.data.labels[batch]

    def format_epoch(self, row: dict[str, float]) -> str:
        """A log line for a row of the history."""
        part, scores = self.split.held_out_part, f"loss {row['loss']:.3f}"
        if len(self.split.held_out):
            scores += f", {part} accuracy {row[f'{part}_accuracy']:.1%}"
        return f"{self.label}, epoch {row['epoch']}/{self.recipe.epochs}: {scores}"

    def describe(self, name: str | None = None) -> str:
        height, width, _ = self.setup.data.image_shape
        return (
            f"{name or self.setup.spec.name} takes images of {height}x{width}. {self.recipe.describe()}"
            + " A final pass then also trains on the validation images." * self.has_final_pass
            + self.setup.describe_missing_hands()
        )
