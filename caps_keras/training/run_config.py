"""Everything that determines one training run."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import keras
import numpy as np

import baselines
from caps_keras.datasets import ImageData
from caps_keras.errors import InputError
from caps_keras.models import cost
from caps_keras.models.spec import ModelSpec
from caps_keras.training.recipe import Recipe
from caps_keras.training.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True, eq=False)
class ModelSetup:
    """A model and its data, which is at the model's image size and not yet decoded.

    Attributes:
        options: For `create_model`.
        weights: Each is `BACKBONE=FILE`, or a file or directory for any backbone.
        initial_checksum: Of the weights that training starts from, if they are a user's.
    """

    spec: ModelSpec
    data: ImageData
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    weights: Sequence[str] = ()
    initial_checksum: int | None = None

    @functools.cached_property
    def sizes(self) -> cost.Sizes:
        try:
            return self.spec.count_sizes(self.data.image_shape, self.data.num_classes, **self.options)
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot build {self.spec.name}: {error}") from error

    @functools.cached_property
    def has_capsules(self) -> bool:
        return self.spec.has_capsules(self.data.image_shape, self.data.num_classes, **self.options)

    def create_model(self, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        options = {**self.resolve_options(), "multi_label": self.data.multi_label}
        model = self.spec.create_model(self.data.image_shape, self.data.num_classes, **options)
        model.class_names = self.data.class_names
        model.resize, model.pixel_range = self.data.resize, self.data.pixel_range
        return model

    def resolve_options(self) -> dict[str, Any]:
        """`options`, with the `weights` of the backbone if there is one."""
        paths = {"": self.spec.options.get("weights", "imagenet")}
        for choice in self.weights:
            name, equals, path = choice.partition("=")
            if not equals or Path(choice).expanduser().exists():
                name, path = "", choice
            elif name not in baselines.BACKBONES:
                names = ", ".join(baselines.BACKBONES)
                raise InputError(f"--weights {choice} names no backbone. They are {names}.")
            paths[name] = path
        backbone = self.spec.get_backbone_name(self.options)
        return ({"weights": paths.get(backbone, paths[""])} if backbone else {}) | dict(self.options)


class Split(NamedTuple):
    """Indices into the data. The `held_out` images are scored after each epoch.

    Attributes:
        held_out_part: `"validation"` or `"test"`, which names their columns in the history.
        early_stopping: The images that `Recipe.stop_at` is measured on, shifted as in training.
    """

    train: np.ndarray
    held_out: np.ndarray
    held_out_part: Literal["validation", "test"] = "test"
    early_stopping: np.ndarray | None = None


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

    def count_remaining_epochs(self) -> int:
        return self.recipe.count_remaining_epochs(self.directory.read_history())

    def create_compiled_batch(self) -> tuple[keras.Model, np.ndarray, np.ndarray]:
        """For timing a step: a new model's trained part, compiled, and the inputs and labels of a batch."""
        model, batch = self.setup.create_model(self.seed), self.split.train[: self.recipe.batch_size]
        inputs = self.setup.data.images[batch]
        if self.setup.spec.trains_on_features:
            model, inputs = model.head, np.ones((len(batch), model.extractor.output_shape[-1]), "float32")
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

    def describe(self) -> str:
        height, width, _ = self.setup.data.image_shape
        return f"{self.setup.spec.name} takes images of {height}x{width}. {self.recipe.describe()}"
