"""One run of `train` or `compare`: its plan on the console, its locked directory and its report."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from caps_keras import machine, spreadsheet, tasks
from caps_keras.datasets import Partition
from caps_keras.datasets.splitting.splitter import label_units
from caps_keras.inference.model_files import open_model
from caps_keras.inference.predictor import Predictor
from caps_keras.ops.hardware import format_device_message
from caps_keras.progress import create_console
from caps_keras.reports.curves import plot_training_curves
from caps_keras.reports.evaluation import Evaluation
from caps_keras.reports.inspection import Inspection
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.engine.devices import Devices, get_all_devices
from caps_keras.training.planning import TrainingRequest
from caps_keras.training.runner import RunContext, execute_run
from caps_keras.training.storage.output_directory import check_output_directory, lock_output_directory
from caps_keras.training.storage.run_directory import VALIDATED_FILE, find_saved_epoch
from caps_keras.training.storage.split_file import write_split


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedRun:
    """The result of `train`.

    Attributes:
        folder: The run directory.
        model: The calibrated model of the last epoch, or of the final pass if the run has one.
        history: A row for each epoch, with its losses, accuracies and seconds.
        evaluation: On the test images, or else on the validation images.

    Examples:
        `print(caps_keras.train("photos", "run").evaluation.accuracy)`
    """

    folder: Path
    model: keras.Model
    history: pd.DataFrame = dataclasses.field(repr=False)
    evaluation: Evaluation = dataclasses.field(repr=False)


def create_context(distribute: bool, verbose: bool) -> RunContext:
    """Also prints the devices."""
    machine.request_cpu_info()  # for the run's record
    context = RunContext(create_console(quiet=not verbose), get_all_devices() if distribute else Devices())
    context.console.print(format_device_message(context.devices.count))
    return context


def describe_plan(request: TrainingRequest, partition: Partition, configs: Sequence[RunConfig]) -> str:
    """The short form of `inspect`, and each recipe."""
    data = request.source.thumbnails
    inspection = Inspection(
        request.source.name, data, tasks.create_task(data), partition, partition.duplicates
    )
    return "\n".join([*inspection.summarize(), *(config.describe() for config in configs)])


def check_run(request: TrainingRequest, config: RunConfig, partition: Partition) -> None:
    """Raise the `InputError` that `lock_run` would, so that a command with several runs changes nothing."""
    check_output_directory(config.directory.path, *_get_settings(request, config, partition))


@contextlib.contextmanager
def lock_run(request: TrainingRequest, config: RunConfig, partition: Partition) -> Iterator[dict[str, Any]]:
    """Lock the run's directory, write its settings and its split, and yield its record."""
    directory, data = config.directory, request.source.thumbnails
    facts: dict[str, Any] = {"source": request.source.location, "notes": (*data.notes, *partition.method)}
    with lock_output_directory(directory.path, *_get_settings(request, config, partition), **facts) as record:
        write_split(directory.path, data, partition)
        if (kept := config.recipe.trim_history(history := directory.read_history())) is not history:
            directory.commit_history(kept)
        yield record


def _get_settings(
    request: TrainingRequest, config: RunConfig, partition: Partition
) -> tuple[dict[str, Any], list[str]]:
    """What identifies the run, and the keys in which it may differ from the stored one."""
    setup, stored = config.setup, config.directory.settings
    settings = {
        "command": "train",
        "model": setup.spec.name,
        "model options": setup.options,
        "model configuration": setup.config_fingerprint,
        "backbone weights": setup.backbone_fingerprint,
        "initial weights": setup.initial_checksum,
        "size": setup.data.image_shape,
        "seed": config.seed,
        "final pass": config.has_final_pass or None,
        **dataclasses.asdict(config.recipe),
        **request.get_data_settings(partition),
    }
    replaced_keys = [] if "model configuration" in stored else ["model configuration"]  # before format 3
    if stored.get("command") == "train" and config.recipe.can_replace(
        Recipe.from_settings(stored), config.directory.read_history()
    ):
        replaced_keys += ["epochs", "start_epoch"]
    return settings, replaced_keys


def record_run(
    request: TrainingRequest,
    config: RunConfig,
    partition: Partition,
    context: RunContext,
    has_manuscript: bool = True,
) -> TrainedRun | None:
    """`execute_run` in a locked directory, which also gets the report. All hosts but the first get None."""
    if not context.devices.is_chief:
        execute_run(config, context)
        return None
    path, name, indices = config.directory.path, config.setup.spec.name, config.split.reported
    with lock_run(request, config, partition) as record:
        result = execute_run(config, context)
        assert result is not None and result.scores is not None and indices is not None
        history = pd.DataFrame(result.history).drop(columns="is_last", errors="ignore")
        epoch, part = int(find_saved_epoch(result.history)["epoch"]), partition.parts[indices[0]]
        note = "They selected neither the epoch nor any setting."
        if part == "validation":
            note += " They calibrated the scores, so the calibration error can be too low."
        if part == "validation" and config.has_final_pass:
            note += f" The scored model is {VALIDATED_FILE}. The saved one was then trained on them too."
        if "is_last" not in result.history[-1]:
            bias = ", which biases the figure upwards" if part == "validation" else ""
            note = f"The model is that of epoch {epoch}, the best on validation{bias}."
        data, predictor = config.setup.data.take(indices), Predictor(result.model)
        evaluation = Evaluation(
            predictor.calibrate_scores(result.scores),
            data.labels,
            predictor.task,
            config.setup.data.list_image_names()[indices],
            data.images,
            (f"These are the {part} images. {note}",),
            label_units(request.source.thumbnails.take(indices))
            if partition.units is None
            else partition.units[indices],
        ).explain_mistakes(predictor)
        curves = plot_training_curves(history, epoch, name, caption := request.source.describe())
        spreadsheet.write_csv(history, path / "history.csv")
        method = [
            *record["notes"],
            f"{config.describe()} The seed is {config.seed}.",
            *(f"Run with {x}." for x in record["environments"]),
        ]
        evaluation.write_report(path, f"{name} on {caption}", method, curves, has_manuscript)
    return TrainedRun(path, open_model(path) if config.has_final_pass else result.model, history, evaluation)
