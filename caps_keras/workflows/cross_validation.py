"""A run for each fold, their pooled evaluation, and a last run on all the images."""

import dataclasses
import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from caps_keras import files, spreadsheet
from caps_keras.datasets import Partition
from caps_keras.datasets.splitting.partitions import create_folds
from caps_keras.errors import InputError
from caps_keras.inference.calibration import Calibration
from caps_keras.inference.model_files import open_model
from caps_keras.reports.evaluation import Evaluation, pool_evaluations
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.planning import TrainingRequest, create_run_config
from caps_keras.training.runner import RunContext, execute_run
from caps_keras.training.storage.output_directory import (
    check_output_directory,
    lock_output_directory,
    write_record,
)
from caps_keras.training.storage.run_directory import VALIDATED_FILE, RunDirectory
from caps_keras.training.storage.split_file import write_split
from caps_keras.workflows import job
from caps_keras.workflows.job import TrainedRun


def list_fold_directories(request: TrainingRequest, fold_count: int | None) -> list[RunDirectory]:
    """Without `fold_count`, the one run that precedes a refit, which may be an ordinary run so far."""
    if not fold_count and request.directory.settings.get("command") == "train":
        return [request.directory]
    return [RunDirectory(request.directory.path / "runs" / f"fold-{n + 1}") for n in range(fold_count or 1)]


def create_partitions(
    request: TrainingRequest, directories: list[RunDirectory], need_test: bool = False
) -> list[Partition]:
    """A partition for each fold's directory. The folds that have started keep their stored ones."""
    options, is_resumed = request.options, request.directory.settings.get("folds") == len(directories)
    stored: list[Any] = list(itertools.takewhile(bool, map(request.read_partition, directories * is_resumed)))
    data, is_seen = request.source.thumbnails, request.find_seen_images()
    return create_folds(data, len(directories), options.split, options.seed, stored, is_seen, need_test)


def cross_validate(
    request: TrainingRequest,
    setup: ModelSetup,
    folds: list[Partition],
    fold_directories: list[RunDirectory],
    refit: bool,
    context: RunContext,
) -> TrainedRun:
    """The directory gets the model and the split of the last run if `refit`, or else of the first fold."""
    directory, name = request.directory.path, setup.spec.name
    if context.devices.shard[1] > 1 or not context.devices.is_chief:
        raise InputError("`folds` and `refit` run on one host.")
    part = "validation" if len(folds) > 1 else "test"
    configs = [
        create_run_config(request, setup, fold, run, f"{name}, fold {n + 1}/{len(folds)}", reported_part=part)
        for n, (fold, run) in enumerate(zip(folds, fold_directories, strict=True))
    ]
    whole, final_directory = _merge_parts(folds), RunDirectory(directory / "runs" / "all")
    final = create_run_config(
        request, setup, whole, final_directory, f"{name}, all images", reported_part="validation"
    )
    if not final_directory.settings:
        final = dataclasses.replace(final, recipe=dataclasses.replace(configs[0].recipe, start_epoch=0))
    refit = refit or final_directory.model_file.exists()
    context.console.print(job.describe_plan(request, folds[0], configs[:1]))
    partition, config = (whole, final) if refit else (folds[0], configs[0])
    settings = {
        "command": "cross-validate",
        "model": name,
        "folds": len(folds),
        **request.get_data_settings(partition),
    }
    # The runs check their own splits. The directory's changes only with its model.
    split_fingerprint, is_ordinary = settings.pop("split"), configs[0].directory is request.directory
    check_output_directory(directory, settings, ["command", "folds"] * is_ordinary)
    for arguments in [*zip(configs, folds, strict=True), *[(final, whole)] * refit]:
        job.check_run(request, *arguments)
    if is_ordinary:
        with job.lock_run(request, configs[0], folds[0]):
            configs[0] = dataclasses.replace(configs[0], directory=_copy_run(directory))
    with lock_output_directory(directory, settings, ["command", "folds"] * is_ordinary) as record:
        names = "history.json", "curves.png", VALIDATED_FILE
        for file in [*(directory / name for name in names), *directory.glob("epoch-*.npz")]:
            file.unlink(missing_ok=True)  # an ordinary run's, which `_copy_run` has kept
        with context.track_progress([*configs, *[final] * refit]):
            evaluations, histories, calibrations = [], [], []
            for fold_config, fold in zip(configs, folds, strict=True):
                # The runs may share one model, which the next of them overwrites.
                run = job.record_run(request, fold_config, fold, context, has_manuscript=False)
                assert run is not None
                evaluations.append(run.evaluation)
                histories.append(run.history.assign(fold=len(evaluations)))
                calibrations.append(Calibration.from_config(run.model.calibration))
            if refit:
                with job.lock_run(request, final, whole):
                    execute_run(final, context, calibrations)
        write_split(directory, request.source.thumbnails, partition)
        write_record(directory, record | {"settings": record["settings"] | {"split": split_fingerprint}})
        with files.write_atomically(directory / "model.keras") as temporary:
            shutil.copyfile(config.directory.model_file, temporary)
        origin = (
            f"The saved model was then trained again, on all {len(final.split.train):,} images."
            if refit
            else "The saved model is the first fold's. `refit` trains one on all the images."
        )
        evaluation = _pool_evaluations(evaluations, origin)
        history = pd.concat(histories, ignore_index=True)
        spreadsheet.write_csv(history, directory / "history.csv")
        method = [f"Fold {n + 1}: {' '.join(fold.method)}" for n, fold in enumerate(folds)]
        method += [configs[0].describe(), *(f"Run with {text}." for text in record["environments"])]
        evaluation.write_report(directory, f"{name} on {request.source.describe()}", method)
    return TrainedRun(directory, open_model(directory), history, evaluation)


def _copy_run(directory: Path) -> RunDirectory:
    """Copy the ordinary run in `directory` to where a refit keeps the run that precedes it."""
    shutil.copytree(
        directory,
        target := directory / "runs" / "fold-1",
        ignore=shutil.ignore_patterns("runs", ".*"),
        dirs_exist_ok=True,
    )
    return RunDirectory(target)


def _merge_parts(folds: list[Partition]) -> Partition:
    """Trains on every image that a fold trains or validates on."""
    is_used = np.isin([fold.parts for fold in folds], ["train", "validation"]).any(0)
    parts = np.where(is_used, "train", folds[0].parts)
    return dataclasses.replace(folds[0], parts=parts, method=(f"Split: {is_used.sum():,} train.",))


def _pool_evaluations(evaluations: list[Evaluation], origin: str) -> Evaluation:
    """One evaluation of all the folds' images."""
    first = evaluations[0]
    if len(evaluations) == 1:
        return dataclasses.replace(first, notes=(*first.notes, origin))
    accuracies = [x.accuracy for x in evaluations]
    note = (
        f"Each image was scored by the model of the fold that held it out. The {len(evaluations)} folds "
        f"scored {', '.join(map('{:.1%}'.format, accuracies))}, a mean of {np.mean(accuracies):.1%} "
        f"and a standard deviation of {100 * np.std(accuracies, ddof=1):.1f} points. "
        "Each fold's images calibrated its scores, so the calibration error can be too low."
    )
    return dataclasses.replace(pool_evaluations(evaluations), notes=(note, origin))
