"""A run for each fold, their pooled evaluation, and a last run on all the images."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from caps_keras import files
from caps_keras.datasets import Partition, lazy
from caps_keras.errors import InputError
from caps_keras.inference.calibration import Calibration
from caps_keras.inference.model_files import open_model
from caps_keras.reports import spreadsheet
from caps_keras.reports.evaluation import Evaluation
from caps_keras.training.output_directory import lock_output_directory
from caps_keras.training.run_config import ModelSetup
from caps_keras.workflows.job import TrainedRun, TrainingJob
from caps_keras.workflows.split_file import write_split


def get_fold_directory(directory: Path, index: int) -> Path:
    return directory / "runs" / f"fold-{index + 1}"


def cross_validate(
    job: TrainingJob, setup: ModelSetup, folds: list[Partition], refit: bool, defaults: dict[str, Any]
) -> TrainedRun:
    """The directory gets the model and the split of the last run if `refit`, or else of the first fold."""
    directory, name, seed = job.directory, setup.spec.name, job.options.seed
    if job.context.devices.shard[1] > 1 or not job.context.devices.is_chief:
        raise InputError("--folds and --refit run on one host.")
    configs = [
        job.create_run_config(
            setup,
            fold,
            seed,
            get_fold_directory(directory, n),
            f"{name}, fold {n + 1}/{len(folds)}",
            **defaults,
        )
        for n, fold in enumerate(folds)
    ]
    whole = _merge_parts(folds)
    final = job.create_run_config(
        setup, whole, seed, directory / "runs" / "all", f"{name}, all images", **defaults
    )
    refit = refit or final.directory.model_file.exists()
    job.print_plan(folds[0], configs[:1])
    partition, config = (whole, final) if refit else (folds[0], configs[0])
    settings = {
        "command": "cross-validate",
        "model": name,
        "folds": len(folds),
        **job.source.get_settings(partition),
    }
    with lock_output_directory(directory, settings, ["split"]) as record:
        with job.context.track_progress([*configs, *[final] * refit]):
            evaluations, histories, calibrations = [], [], []
            for fold_config, fold in zip(configs, folds, strict=True):
                # The runs may share one model, which the next of them overwrites.
                run = job.record_run(fold_config, fold, "validation" if len(folds) > 1 else None)
                assert run is not None
                evaluations.append(run.evaluation)
                histories.append(run.history.assign(fold=len(evaluations)))
                calibrations.append(Calibration.from_config(run.model.calibration))
            if refit:
                with job.lock_run(final, whole):
                    job.train_model(final, calibrations)
        write_split(directory, job.source.data, partition)
        with files.write_atomically(directory / "model.keras") as temporary:
            shutil.copyfile(config.directory.model_file, temporary)
        origin = (
            f"The saved model was then trained again, on all {len(final.split.train):,} images."
            if refit
            else "The saved model is the first fold's. --refit trains one on all the images."
        )
        evaluation = _pool_evaluations(evaluations, origin)
        history = pd.concat(histories, ignore_index=True)
        spreadsheet.write_csv(history, directory / "history.csv")
        method = [f"Fold {n + 1}: {' '.join(fold.method)}" for n, fold in enumerate(folds)]
        method += [configs[0].describe(), *(f"Run with {text}." for text in record["environments"])]
        evaluation.write_report(directory, f"{name} on {job.source.caption}", curves=None, method=method)
    return TrainedRun(directory, open_model(directory), history, evaluation)


def _merge_parts(folds: list[Partition]) -> Partition:
    """Trains on every image that a fold trains or validates on."""
    is_used = np.isin([fold.parts for fold in folds], ["train", "validation"]).any(0)
    parts = np.where(is_used, "train", folds[0].parts)
    return Partition(parts, (f"Split: {is_used.sum():,} train.",), folds[0].duplicates)


def _pool_evaluations(evaluations: list[Evaluation], origin: str) -> Evaluation:
    """One evaluation of all the folds' images."""
    first, sizes = evaluations[0], [len(x.labels) for x in evaluations]
    if len(evaluations) == 1:
        return dataclasses.replace(first, notes=(*first.notes, origin))
    rows = [(x.images, index) for x in evaluations for index in range(len(x.labels))]
    images = lazy.LazyImages(
        (sum(sizes), *first.images.shape[1:]),
        lambda indices: np.concatenate([rows[n][0][np.array([rows[n][1]])] for n in indices]),
    )
    accuracies = [x.accuracy for x in evaluations]
    note = (
        f"Each image was scored by the model of the fold that held it out. The {len(sizes)} folds scored "
        f"{', '.join(map('{:.1%}'.format, accuracies))}, a mean of {np.mean(accuracies):.1%}."
    )
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(x, name) for x in evaluations])
        for name in ("scores", "labels", "names")
    }
    return dataclasses.replace(first, images=images, notes=(note, origin), **columns)
