"""For `train` and `compare`: from a source and options to `RunConfig`s, and from a run to its report."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

import baselines
from caps_keras import tasks
from caps_keras.datasets import ImageData, Partition
from caps_keras.datasets.names import list_image_names
from caps_keras.datasets.sources import Source, get_source_name
from caps_keras.errors import InputError
from caps_keras.inference.calibration import Calibration
from caps_keras.inference.predictor import Predictor
from caps_keras.reports import figures, spreadsheet
from caps_keras.reports.curves import plot_training_curves
from caps_keras.reports.evaluation import Evaluation
from caps_keras.reports.inspection import Inspection
from caps_keras.training.defaults import create_recipe, resume_recipe
from caps_keras.training.devices import Devices, get_all_devices
from caps_keras.training.hardware import format_device_message
from caps_keras.training.options import TrainOptions
from caps_keras.training.output_directory import lock_output_directory, read_settings
from caps_keras.training.progress import create_console
from caps_keras.training.recipe import Recipe
from caps_keras.training.run_config import ModelSetup, RunConfig, Split
from caps_keras.training.run_directory import RunDirectory, find_saved_epoch
from caps_keras.training.runner import RunContext, execute_run
from caps_keras.workflows import setups
from caps_keras.workflows.partitioned_source import (
    PartitionedSource,
    extract_read_options,
    validate_output_directory,
)
from caps_keras.workflows.split_file import write_split


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedRun:
    """`model` is that of the last epoch. `evaluation` is on the test images, or else on validation."""

    folder: Path
    model: keras.Model
    history: pd.DataFrame = dataclasses.field(repr=False)
    evaluation: Evaluation = dataclasses.field(repr=False)


class TrainingJob:
    def __init__(
        self,
        source: Source,
        out: str | os.PathLike[str],
        options: dict[str, Any],
        verbose: bool,
        need_test: bool,
    ) -> None:
        """`options` are the fields of `TrainOptions` and `ReadOptions`."""
        read_options, self.directory = extract_read_options(options), validate_output_directory(out, source)
        if unknown := sorted(options.keys() - {field.name for field in dataclasses.fields(TrainOptions)}):
            raise InputError(f"There is no option {unknown[0]!r}.")
        self.options, self.console = TrainOptions(**options), create_console(quiet=not verbose)
        callbacks: Any = self.options.callbacks
        if not (
            isinstance(callbacks, Sequence)
            and all(isinstance(x, keras.callbacks.Callback) for x in callbacks)
        ):
            raise InputError("`callbacks` must be a list of keras.callbacks.Callback.")
        split, seed = self.options.split, self.options.seed
        # A callback may select an epoch on the validation images.
        need_test = need_test or bool(callbacks)
        self.source = PartitionedSource(source, read_options, self.directory, split, seed, need_test)
        self.context = RunContext(self.console, get_all_devices() if self.options.distribute else Devices())
        self.console.print(format_device_message(self.context.devices.count))

    def create_setup(self, model: setups.ModelChoice, directory: Path, **changes: Any) -> ModelSetup:
        """Validates the model, its options and its weights before any image is decoded."""
        options = dataclasses.replace(self.options, **changes)
        setup = setups.create_setup(model, self.source, options, read_settings(directory))
        _ = setup.sizes, self.context.load_backbone(setup)
        return setup

    def read_partition(self) -> Partition:
        with self.console.status("Reading the images"):
            return self.source.partition

    def create_run_config(
        self, setup: ModelSetup, partition: Partition, seed: int, path: Path, label: str, **defaults: Any
    ) -> RunConfig:
        """`defaults` are fields of the recipe, for a new run."""
        train, directory = partition.indices("train"), RunDirectory(path)
        if partition.duplicates:  # in the order of their contents, so that names do not affect the batches
            train = train[np.lexsort((self.source.data.strata[train], partition.duplicates.hashes[train]))]
        split = Split(train, partition.indices("validation"), "validation")
        side = min(setup.data.image_shape[:2])
        recipe = create_recipe(setup.spec, self.options, len(train), setup.data.num_classes, side)
        if recipe.hard_epochs and not setup.has_capsules:
            recipe = dataclasses.replace(recipe, hard_epochs=0)
        if (stored := read_settings(path)).get("command") != "train":
            recipe = dataclasses.replace(recipe, **defaults)
        else:
            stored_recipe, history = Recipe.from_settings(stored), directory.read_history()
            recipe = resume_recipe(stored_recipe, recipe, self.options)
            if recipe.epochs > stored_recipe.epochs and not stored_recipe.count_remaining_epochs(history):
                recipe = dataclasses.replace(recipe, start_epoch=len(history))
        return RunConfig(setup, split, recipe, seed, directory, label, callbacks=self.options.callbacks)

    def print_plan(self, partition: Partition, configs: list[RunConfig]) -> None:
        """The short form of `inspect`, and each recipe."""
        data, name = self.source.data, get_source_name(self.source.source)
        inspection = Inspection(name, data, tasks.create_task(data), partition, partition.duplicates)
        self.console.print(*inspection.summarize(), *(config.describe() for config in configs), sep="\n")

    def record_run(
        self, config: RunConfig, partition: Partition, part: str | None = None
    ) -> TrainedRun | None:
        """`execute_run` in a locked directory, which also gets the settings, the split and the report.

        The report is on the images of `part`: by default the test images, or else validation.
        """
        if not self.context.devices.is_chief:
            execute_run(config, self.context)
            return None
        directory, title = config.directory.path, f"{config.setup.spec.name} on {self.source.caption}"
        with self.lock_run(config, partition) as record:
            predictor = self.train_model(config)
            rows = config.directory.read_history()
            history = pd.DataFrame(rows).drop(columns="is_last", errors="ignore")
            epoch = int(find_saved_epoch(rows)["epoch"])
            part = part or ("test" if "test" in partition.parts else "validation")
            if "is_last" in rows[-1]:
                note = f"These are the {part} images. They selected neither the epoch nor any setting."
            else:
                note = (
                    f"These are the {part} images. The model is that of epoch {epoch}, the best on validation"
                )
                note += ", which biases the figure upwards." if part == "validation" else "."
            evaluation = self._evaluate_model(predictor, config.setup, partition.indices(part), note)
            curves = plot_training_curves(history, epoch, config.setup.spec.name, self.source.caption)
            spreadsheet.write_csv(history, directory / "history.csv")
            figures.save_figure(curves, directory / "curves.png")
            method = [
                *record["notes"],
                config.describe(),
                *(f"Run with {x}." for x in record["environments"]),
            ]
            evaluation.write_report(directory, title, curves=curves, method=method)
        return TrainedRun(directory, predictor.model, history, evaluation)

    @contextlib.contextmanager
    def lock_run(self, config: RunConfig, partition: Partition) -> Iterator[dict[str, Any]]:
        """Lock the run's directory, write its settings and its split, and yield its record."""
        source, recipe, path = self.source, config.recipe, config.directory.path
        backbone = self.context.load_backbone(config.setup)
        settings = {
            "command": "train",
            "model": config.setup.spec.name,
            "model options": config.setup.options,
            "backbone weights": None if backbone is None else baselines.compute_fingerprint(backbone),
            "initial weights": config.setup.initial_checksum,
            "size": config.setup.data.image_shape,
            "seed": config.seed,
            **dataclasses.asdict(recipe),
            **source.get_settings(partition),
        }
        is_continued = recipe.start_epoch > read_settings(path).get("start_epoch", 0)
        facts: dict[str, Any] = {"source": source.location, "notes": (*source.data.notes, *partition.method)}
        with lock_output_directory(
            path, settings, ("epochs", "start_epoch") * is_continued, **facts
        ) as record:
            write_split(path, source.data, partition)
            yield record

    def train_model(self, config: RunConfig, calibrations: Sequence[Calibration] = ()) -> Predictor:
        """Finish the run, and calibrate its model. A model that version 0.2.1 finished stays as it is."""
        predictor = Predictor(execute_run(config, self.context) or config.directory.path, self.console)
        if not predictor.calibration and "is_last" in config.directory.read_history()[-1]:
            with self.console.status("Calibrating the scores"):
                predictor.calibrate(self._load_data(config.setup), config.split, calibrations)
            config.directory.save_model(predictor.model)
        return predictor

    def _evaluate_model(
        self, predictor: Predictor, setup: ModelSetup, indices: np.ndarray, note: str
    ) -> Evaluation:
        data = self._load_data(setup).take(indices)
        scores, names = predictor.compute_scores(data.images), list_image_names(setup.data)[indices]
        return Evaluation(scores, data.labels, predictor.task, names, data.images, (note,))

    @staticmethod
    def _load_data(setup: ModelSetup) -> ImageData:
        """A baseline's images are too large to cache."""
        return setup.data if setup.spec.trains_on_features else setup.data.cached()
