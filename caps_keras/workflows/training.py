"""Training one model on a user's images, into a run directory."""

import dataclasses
import os
from typing import Any

import numpy as np

from caps_keras import checks, datasets
from caps_keras.datasets import Partition
from caps_keras.datasets.partitions import create_folds
from caps_keras.datasets.sources import Source
from caps_keras.errors import InputError
from caps_keras.inference.model_files import Model, open_model
from caps_keras.models import get_spec
from caps_keras.training import selection
from caps_keras.training.options import AUTO
from caps_keras.training.output_directory import read_settings
from caps_keras.training.run_config import ModelSetup
from caps_keras.workflows.cross_validation import cross_validate, get_fold_directory
from caps_keras.workflows.job import TrainedRun, TrainingJob
from caps_keras.workflows.setups import ModelChoice, get_model_name
from caps_keras.workflows.split_file import hash_images, read_trained_hashes


def train(
    source: Source,
    out: str | os.PathLike[str],
    model: ModelChoice = AUTO,
    verbose: bool = True,
    *,
    from_model: Model | None = None,
    folds: int | None = None,
    refit: bool = False,
    **options: Any,
) -> TrainedRun | None:
    """Train a model on `source`, or resume doing so, in the directory `out`.

    Among several hosts, all but the first get None.

    Args:
        model: `"auto"`, a name, a Keras model, or a function from (input_shape, num_classes) to one.
        from_model: A trained model to fine-tune: itself, its `.keras` file or its run directory.
        folds: Cross-validate on this many folds.
        refit: After the evaluation, train again on all the images.
        **options: The fields of `TrainOptions` and `ReadOptions`.
    """
    if from_model is not None and model != AUTO:
        raise InputError("--from continues with that model's own network, so it takes no --model.")
    model = model if from_model is None else open_model(from_model)
    if get_model_name(model) == model != AUTO:
        get_spec(model)
    if folds is not None:
        checks.validate_integer("folds", folds, minimum=2)
    job = TrainingJob(source, out, options, verbose, need_test=False)
    if folds and job.options.callbacks:
        raise InputError("`callbacks` could select an epoch on the images that score a fold. Omit `folds`.")
    directory = get_fold_directory(job.directory, 0) if folds or refit else job.directory
    defaults: dict[str, Any] = {}
    if model == AUTO:
        model, defaults = _select_model(job, read_settings(directory).get("model"))
    setup = job.create_setup(model, directory)
    _reject_unused_options(job, setup)
    if folds:
        with job.console.status("Reading the images"):
            partitions = create_folds(job.source.data, folds, job.options.split, job.options.seed)
    else:
        partitions = [job.read_partition()]
    if hashes := [] if from_model is None else read_trained_hashes(from_model):
        is_trained = np.isin(hash_images(job.source.data), hashes)
        partitions = [_move_to_training(partition, is_trained) for partition in partitions]
    run: TrainedRun | None
    if folds or refit:
        run = cross_validate(job, setup, partitions, refit, defaults)
    else:
        config = job.create_run_config(
            setup, partitions[0], job.options.seed, directory, setup.spec.name, **defaults
        )
        job.print_plan(partitions[0], [config])
        with job.context.track_progress([config]):
            run = job.record_run(config, partitions[0])
    if run:
        job.console.print(run.evaluation.summary(), *run.evaluation.notes, sep="\n")
        job.console.print(f"Model: {job.directory / 'model.keras'}\nReport: {job.directory / 'report.html'}")
    return run


def _select_model(job: TrainingJob, stored_name: str | None) -> tuple[str, dict[str, Any]]:
    """The model's name, and the fields of its recipe that follow from the hardware."""
    source, options = job.source, job.options
    data = datasets.stream(source.source, selection.SMALL_SIDE, None, 1, **source.read_options)
    name, reason = selection.select_model(data, options.model_options, bool(options.weights))
    if stored_name:
        name, reason = stored_name, "the run in this directory has it"
    job.console.print(f"Selected {name}: {reason}.")
    use_bfloat16 = options.mixed_precision is None and selection.is_faster_in_bfloat16(name)
    return name, {"mixed_precision": True} if use_bfloat16 else {}


def _reject_unused_options(job: TrainingJob, setup: ModelSetup) -> None:
    name, options = setup.spec.name, job.options
    if setup.spec.trains_on_features and (unused := options.list_capsule_options()):
        raise InputError(f"{name} is a baseline, which has no use for {unused[0]}.")
    if options.weights and not (setup.spec.backbone and setup.weights):
        raise InputError(f"{name} has no backbone to load, so it takes no weights. Choose another --model.")
    if options.hard_epochs and not setup.has_capsules:
        raise InputError("Hard epochs tighten the margins of capsules, and a softmax head has none.")


def _move_to_training(partition: Partition, is_trained: np.ndarray) -> Partition:
    """Images that the initial model was trained on cannot be held out."""
    is_moved = is_trained & np.isin(partition.parts, ["validation", "test"])
    if not is_moved.any():
        return partition
    parts = np.where(is_moved, "train", partition.parts)
    if "validation" not in parts:
        raise InputError(
            "The model of --from was trained on all the validation images. Add new images, "
            "or pass the --seed and --split of its run."
        )
    note = (
        f"The initial model was trained on {is_moved.sum():,} of the held-out images, which moved to train."
    )
    return dataclasses.replace(partition, parts=parts, method=(*partition.method, note))
