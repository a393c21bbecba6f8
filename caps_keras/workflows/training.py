"""Training one model on a user's images, into a run directory."""

import dataclasses
import os
from typing import Any

from caps_keras import checks
from caps_keras.datasets.sources import Source
from caps_keras.errors import InputError
from caps_keras.inference.model_files import Model, open_model
from caps_keras.models import get_spec
from caps_keras.training import planning
from caps_keras.training.config import selection
from caps_keras.training.config.final_pass import needs_final_pass
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.options import AUTO, TrainOptions
from caps_keras.training.planning import ModelChoice, TrainingRequest
from caps_keras.workflows import cross_validation, job
from caps_keras.workflows.job import TrainedRun


def train(
    source: Source,
    out: str | os.PathLike[str],
    model: ModelChoice = AUTO,
    verbose: bool = True,
    *,
    from_model: Model | None = None,
    folds: int | None = None,
    refit: bool | None = None,
    **options: Any,
) -> TrainedRun | None:
    """Train a model on `source`, or resume doing so, in the directory `out`.

    Args:
        source: Labelled images, as `datasets.load` takes them.
        out: The run directory, which gets `model.keras`, `report.html` and the tables.
        model: `"auto"`, a name, a Keras model, or a function from (input_shape, num_classes) to one.
        verbose: Print the plan, the progress and the result.
        from_model: A trained model to fine-tune: itself, its `.keras` file or its run directory.
        folds: Cross-validate on this many folds.
        refit: After the evaluation, train again on all the images. By default, a short final pass adds the
            validation images if they were drawn as whole groups or sequences. False prevents that.
        **options: The fields of `TrainOptions` and `ReadOptions`.

    Returns:
        The model with its history and evaluation. Among several hosts, all but the first get None.

    Raises:
        InputError: If the source, the model or an option is invalid, if `out` holds other work, or if the
            loss becomes NaN.

    Examples:
        `caps_keras.train("photos", "run", "lite_capsnet", epochs=20).model.summary()`
    """
    if from_model is not None and model != AUTO:
        raise InputError("`from_model` continues with that model's own network, so it takes no `model`.")
    context = job.create_context(bool(options.get("distribute")), verbose)
    model = model if from_model is None else open_model(from_model)
    if planning.get_model_name(model) == model != AUTO:
        get_spec(model)
    if folds is not None:
        checks.validate_integer("folds", folds, minimum=2)
    request = planning.parse_request(source, out, options, verbose)
    request = request.add_lineage(model, from_model)
    if folds and request.options.callbacks:
        raise InputError("`callbacks` could select an epoch on the images that score a fold. Omit `folds`.")
    directories = (
        cross_validation.list_fold_directories(request, folds) if folds or refit else [request.directory]
    )
    if model == AUTO:
        model, reason, request = _select_model(request, directories[0].settings)
        context.console.print(f"Selected {model}: {reason}.")
        if verbose and selection.shows_hands(request.source):
            context.console.print(
                "These are photos of hands. --model hand_capsnet reads new people's signs better."
            )
    setup = planning.create_setup(request, model, directories[0])
    _reject_unused_options(request.options, setup)
    with context.console.status("Reading the images"):
        partitions = (
            cross_validation.create_partitions(request, directories)
            if folds
            else [planning.create_partition(request, directories[0])]
        )
    run: TrainedRun | None
    if folds or refit:
        run = cross_validation.cross_validate(request, setup, partitions, directories, bool(refit), context)
    else:
        # Callbacks may restore an earlier epoch, and only the first of several hosts knows that a run ended.
        allows_final_pass = refit is None and not request.options.callbacks and context.devices.shard[1] == 1
        config = planning.create_run_config(
            request,
            setup,
            partitions[0],
            directories[0],
            setup.spec.name,
            has_final_pass=allows_final_pass and needs_final_pass(request.source.thumbnails, partitions[0]),
        )
        if config.has_final_pass and not allows_final_pass:
            raise InputError(
                f"The run in {out} has a final pass. Resume it on one host, without `refit` or `callbacks`."
            )
        context.console.print(job.describe_plan(request, partitions[0], [config]))
        with context.track_progress([config]):
            run = job.record_run(request, config, partitions[0], context)
    if run:
        context.console.print(run.evaluation.summary(), *run.evaluation.notes, sep="\n")
        context.console.print(f"Model: {run.folder / 'model.keras'}\nReport: {run.folder / 'report.html'}")
    return run


def _select_model(request: TrainingRequest, stored: dict[str, Any]) -> tuple[str, str, TrainingRequest]:
    """The model's name, the reason for it, and the request with the precision that suits this hardware."""
    options, name, reason = request.options, stored.get("model"), "the run in this directory has it"
    if not name:
        data = request.source.open_images(selection.SMALL_SIDE, min_side=1)
        name, reason = selection.select_model(data, options.model_options, bool(options.weights))
    if options.mixed_precision is None and stored.get(
        "mixed_precision", selection.is_faster_in_bfloat16(name)
    ):
        options = dataclasses.replace(options, mixed_precision=True)
    return name, reason, dataclasses.replace(request, options=options)


def _reject_unused_options(options: TrainOptions, setup: ModelSetup) -> None:
    if unused := [name for name in setup.ignored_options if getattr(options, name)]:
        raise InputError(f"{setup.spec.name} does not accept `{unused[0]}`.")
    if options.weights and not (setup.spec.backbone and setup.weights):
        raise InputError(
            f"{setup.spec.name} has no backbone, so it does not accept `weights`. Choose another `model`."
        )
