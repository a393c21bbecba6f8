"""From the arguments of `train` and `compare` to `RunConfig`s. A resumed run keeps its stored choices."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from caps_keras import datasets, skeleton
from caps_keras.datasets import Partition
from caps_keras.datasets.sources import ScannedSource, Source, validate_output_directory
from caps_keras.datasets.splitting.partitions import list_absent_classes
from caps_keras.errors import InputError
from caps_keras.inference import lineage
from caps_keras.inference.calibration import compute_checksum
from caps_keras.inference.model_files import Model
from caps_keras.models import custom, get_spec
from caps_keras.training.config.defaults import create_recipe, resume_recipe
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.config.run_config import RunConfig, Split
from caps_keras.training.options import TrainOptions
from caps_keras.training.storage import migrations, split_file
from caps_keras.training.storage.run_directory import RunDirectory

# A name, a model whose weights training starts from, or a builder.
type ModelChoice = str | keras.Model | custom.Builder


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingRequest:
    """The validated arguments. `data_version` is that of the work in `directory`.

    `lineages` has what each initial model was trained on, by its name.
    """

    source: ScannedSource
    options: TrainOptions
    directory: RunDirectory
    data_version: int
    verbose: bool = False
    lineages: Mapping[str, lineage.Lineage] = dataclasses.field(default_factory=dict)

    def add_lineage(self, model: ModelChoice, origin: Model | None = None) -> Self:
        """This request, with what `model` was trained on. `origin` is what it was opened from."""
        if not isinstance(model, keras.Model):
            return self
        added = split_file.read_lineage(model, model if origin is None else origin)
        return dataclasses.replace(self, lineages={**self.lineages, model.name: added})

    def find_seen_images(self) -> np.ndarray | None:
        if not (merged := lineage.merge_lineages(self.lineages.values())):
            return None
        return lineage.find_seen_images(merged, self.source.thumbnails, self.source.open_thumbnails)

    def get_data_settings(self, partition: Partition) -> dict[str, Any]:
        """What identifies the data and its split in `settings.json`."""
        version = {"data version": self.data_version, "resize": self.source.thumbnails.resize}
        return version | {"data": self.source.digest, "split": split_file.fingerprint_parts(partition.parts)}

    def read_partition(self, directory: RunDirectory) -> Partition | None:
        return split_file.read_partition(directory, self.source, self.options.split, self.options.seed)


def parse_request(
    source: Source, out: str | os.PathLike[str], options: dict[str, Any], verbose: bool = False
) -> TrainingRequest:
    """Scans `source`, and decodes nothing. `options` are the fields of `TrainOptions` and `ReadOptions`."""
    read_names, train_names = (
        {field.name for field in dataclasses.fields(x)} for x in (datasets.ReadOptions, TrainOptions)
    )
    if unknown := sorted(options.keys() - read_names - train_names):
        raise InputError(f"There is no option {unknown[0]!r}.")
    train_options = TrainOptions(**{name: options[name] for name in train_names & options.keys()})
    callbacks: Any = train_options.callbacks
    if not (
        isinstance(callbacks, Sequence) and all(isinstance(x, keras.callbacks.Callback) for x in callbacks)
    ):
        raise InputError("`callbacks` must be a list of keras.callbacks.Callback.")
    directory = RunDirectory(validate_output_directory(out, source))
    version = migrations.get_data_version(directory.settings)
    read_options = {
        name: value for name, value in options.items() if name in read_names and value is not None
    }
    scanned = ScannedSource(source, **migrations.migrate_read_options(read_options, version))
    return TrainingRequest(scanned, train_options, directory, version, verbose)


def get_model_name(model: ModelChoice) -> str:
    if isinstance(model, str | keras.Model):
        return str(getattr(model, "name", model))
    if not callable(model):
        raise InputError(f"`model` must be a name, a Keras model or a builder, not {type(model).__name__}.")
    return custom.create_builder_spec(model).name


def create_setup(request: TrainingRequest, model: ModelChoice, directory: RunDirectory) -> ModelSetup:
    """Builds the first seed's model, so that its errors precede any decoding. A stored run keeps its size."""
    options, stored_size = request.options, tuple(directory.settings.get("size", ())[:2])
    if isinstance(model, keras.Model):
        setup = _create_transfer_setup(request, model, options.size or stored_size)
    else:
        spec = get_spec(model) if isinstance(model, str) else custom.create_builder_spec(model)
        spec, options = (
            migrations.migrate_spec(spec, request.data_version),
            options.reset_fields(spec.ignored_options),
        )
        size: Any = options.size or stored_size
        # Small arrays keep their size, unless the model cannot be built for it.
        small, data = (
            request.source.open_images(size or spec.size, None if size else x)
            for x in (spec.min_side and 1, spec.min_side)
        )
        setup = ModelSetup(spec, small, dict(options.model_options), options.list_weights())
        if small.image_shape != data.image_shape:
            with contextlib.suppress(InputError):
                setup.prepare_model(options.seed)
                return setup
            setup = dataclasses.replace(setup, data=data)
    setup.prepare_model(options.seed)
    return setup


def _create_transfer_setup(request: TrainingRequest, model: keras.Model, size: Any) -> ModelSetup:
    shape, options = custom.get_image_shape(model), request.options
    if shape and options.size and shape[:2] != (options.size,) * 2:
        raise InputError(
            f"{model.name} takes images of {shape[0]}x{shape[1]}, so `size` cannot be {options.size}."
        )
    data = request.source.open_images((shape[0], shape[1]) if shape else size or None)
    if shape and shape != data.image_shape:
        images = datasets.Preprocessor(channels=shape[2]).convert_images(data.cached().images)
        data = dataclasses.replace(data, images=images)
    adapted = custom.adapt_model(model, data.image_shape, data.multi_label)
    spec = custom.create_transfer_spec(adapted, data.class_names)
    return ModelSetup(spec, data, dict(options.model_options), initial_checksum=compute_checksum(adapted))


def create_partition(request: TrainingRequest, directory: RunDirectory, need_test: bool = False) -> Partition:
    """The split that is stored in `directory`, or else a new one."""
    options = request.options
    need_test = need_test or bool(options.callbacks)  # which may select an epoch on the validation images
    if (stored := request.read_partition(directory)) and ("test" in stored.parts or not need_test):
        return stored
    data = request.source.thumbnails
    return datasets.partition(data, options.split, options.seed, need_test, request.find_seen_images())


def _select_hands(request: TrainingRequest, landmarks: np.ndarray, partition: Partition) -> np.ndarray:
    """(n,) whether each image has a hand."""
    if request.source.options.resize not in (None, "pad"):
        raise InputError("A hand model searches each whole picture, so `resize` can only be pad.")
    is_found = skeleton.has_hand(landmarks)
    for part in ("train", "validation"):
        if part in partition.parts and not is_found[partition.indices(part)].any():
            raise InputError(f"No hand was found in the {part} images. Choose another `model`.")
    data, is_trained = request.source.thumbnails, is_found & (partition.parts == "train")
    if missing := list_absent_classes(data, is_trained):
        raise InputError(
            f"No training image of {missing} shows a hand. Add some, or choose a model of pixels."
        )
    return is_found


def create_run_config(
    request: TrainingRequest,
    setup: ModelSetup,
    partition: Partition,
    directory: RunDirectory,
    label: str,
    seed: int | None = None,
    reported_part: str = "test",
    has_final_pass: bool = False,
) -> RunConfig:
    """`seed` defaults to the request's. Without images in `reported_part`, the run reports on validation.

    A stored run keeps its own `has_final_pass`.
    """
    options = request.options.reset_fields(setup.ignored_options)
    is_usable = np.ones(len(partition.parts), bool)
    if (landmarks := setup.find_landmarks(request.verbose)) is not None:
        is_usable = _select_hands(request, landmarks, partition)

    def list_trainable(part: str) -> np.ndarray:
        indices = np.flatnonzero(is_usable & (partition.parts == part))
        if partition.sort_keys is None:
            return indices
        # Sorted, so that names do not affect the batches.
        return indices[np.lexsort((setup.data.strata[indices], partition.sort_keys[indices]))]

    train = list_trainable("train")
    reported = partition.indices(reported_part if reported_part in partition.parts else "validation")
    split = Split(
        train, partition.indices("validation"), "validation", reported=reported if len(reported) else None
    )
    side = min(setup.data.image_shape[:2])
    recipe = create_recipe(setup.spec, options, len(train), setup.data.num_classes, side)
    if directory.settings.get("command") == "train":
        stored, history = Recipe.from_settings(directory.settings), directory.read_history()
        recipe, has_final_pass = (
            resume_recipe(stored, recipe, options),
            bool(directory.settings.get("final pass")),
        )
        if recipe.epochs > stored.epochs and not stored.count_remaining_epochs(history):
            recipe = dataclasses.replace(recipe, start_epoch=len(history))
    if has_final_pass:
        split = split._replace(final_pass=list_trainable("validation"))
    seed = options.seed if seed is None else seed

    def get_lineage(indices: np.ndarray) -> dict[str, str]:
        own = lineage.create_lineage(request.source.thumbnails.take(indices))
        return lineage.merge_lineages([request.lineages.get(setup.spec.name, {}), own])

    return RunConfig(
        setup,
        split,
        recipe,
        seed,
        directory,
        label,
        True,
        options.callbacks,
        get_lineage,
        options.tensorboard,
    )
