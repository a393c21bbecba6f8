"""Several models or settings, on the same splits and over several seeds."""

import contextlib
import dataclasses
import datetime
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from caps_keras import checks
from caps_keras.datasets import Partition
from caps_keras.datasets.sources import Source
from caps_keras.experiments.execution.estimate import estimate_sequential_seconds
from caps_keras.models.registry import SOFTMAX_VARIANTS
from caps_keras.reports import comparison
from caps_keras.training import planning
from caps_keras.training.config import selection
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.options import AUTO, DEFAULT_COMPARISON
from caps_keras.training.planning import TrainingRequest
from caps_keras.training.runner import RunContext
from caps_keras.training.storage.migrations import migrate_comparison
from caps_keras.training.storage.output_directory import check_output_directory, lock_output_directory
from caps_keras.training.storage.run_directory import RunDirectory
from caps_keras.workflows import cross_validation, job
from caps_keras.workflows.comparison.measurements import Measurements
from caps_keras.workflows.comparison.variants import Models, Variant, list_variants


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        verdict: The conclusion and its evidence, in sentences.
        report: The path of `report.html`.
        results: A row for each variant, seed and fold.
        robustness: A row for each of those and each change of the images.
        summary: Each variant's mean and standard deviation of each metric.
        tests: Each variant's paired test against the reference.

    Examples:
        `caps_keras.compare("photos", "study", vary={"routings": [1, 3]}).tests`
    """

    verdict: str
    report: Path
    results: pd.DataFrame = dataclasses.field(repr=False)
    robustness: pd.DataFrame = dataclasses.field(repr=False)
    summary: pd.DataFrame = dataclasses.field(repr=False)
    tests: pd.DataFrame = dataclasses.field(repr=False)


class _Run(NamedTuple):
    variant: Variant
    fold: int
    request: TrainingRequest
    config: RunConfig
    partition: Partition


def compare(
    source: Source,
    out: str | os.PathLike[str],
    models: Models | None = None,
    seeds: int | None = None,
    verbose: bool = True,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    folds: int | None = None,
    reference: str | None = None,
    **options: Any,
) -> Comparison | None:
    """Train each variant with each seed on each fold, and write `out/report.html`. Finished runs are kept.

    Args:
        source: Labelled images, as `datasets.load` takes them.
        out: The directory for the report, the tables and each run.
        models: A list of models, each as `train` takes it. Or a dictionary from names to such models, or to
            dictionaries of model and training options with an optional `"model"`. By default
            `backbone_capsnet` and `lite_capsnet`, their softmax twins and a frozen baseline; with `vary`, the
            model that `train` would select.
        seeds: The number of runs of each variant on a split. By default 3, or 1 with `folds`.
        verbose: Print the plan, the estimated time, the progress and the verdict.
        vary: The values of model or training options. Each model is trained with all the combinations of
            those that apply to it.
        folds: Test on each of this many folds in turn. Each draws its validation images from the others.
        reference: The name of the variant that the others are tested against. By default the first.
        **options: As in `train`. Each model takes those that apply to it.

    Returns:
        The verdict and the tables. Among several hosts, all but the first get None.

    Raises:
        InputError: As in `train`, if an option applies to no model, or without 2 to 256 variants.

    Examples:
        `caps_keras.compare("photos", "study", ["lite_capsnet"], vary={"routings": [1, 3]}, folds=5).verdict`
    """
    seeds = checks.validate_integer("seeds", (1 if folds else 3) if seeds is None else seeds)
    if folds is not None:
        checks.validate_integer("folds", folds, minimum=2)
    context = job.create_context(bool(options.get("distribute")), verbose)
    request = planning.parse_request(source, out, options, verbose)
    directory, is_chief = request.directory.path, context.devices.is_chief

    def select_model(option_names: set[str]) -> str:
        data = request.source.open_images(selection.SMALL_SIDE, min_side=1)
        return selection.select_model(data, option_names, bool(request.options.weights)).model

    default_models = [AUTO] if vary else migrate_comparison(DEFAULT_COMPARISON, request.data_version)
    variants = list_variants(models or default_models, vary or {}, request.options, select_model)
    checks.validate_choice(
        "reference", reference := reference or variants[0].name, [x.name for x in variants]
    )
    runs = _plan_runs(request, variants, seeds, folds, context)
    configs, first_runs = [run.config for run in runs], runs[:: len(runs) // len(variants)]
    descriptions = [run.config.describe(run.variant.name) for run in first_runs]
    settings = {"command": "compare", "folds": folds, **request.get_data_settings(runs[0].partition)}
    if is_chief:
        check_output_directory(directory, settings)
        for run in runs:
            job.check_run(run.request, run.config, run.partition)
    context.console.print(job.describe_plan(request, runs[0].partition, []), *descriptions, sep="\n")
    if verbose and context.devices.count == 1:
        _print_estimate(configs, context)

    measured, lock = Measurements(), lock_output_directory(directory, settings)
    with lock if is_chief else contextlib.nullcontext(dict[str, Any]()) as record:
        with context.track_progress(configs):
            for variant, fold, own_request, config, partition in runs:
                if trained := job.record_run(own_request, config, partition, context, has_manuscript=False):
                    measured.add_run(variant, fold, config, trained, context.get_extraction_seconds(config))
        if not is_chief:
            return None
        verdict = comparison.format_verdict(study := measured.create_study(reference), SOFTMAX_VARIANTS)
        report = comparison.write_report(
            directory,
            study,
            verdict,
            measured.insides,
            {run.variant.name: run.config.recipe for run in first_runs},
            request.source.describe(),
            [f"Fold {x.fold}: {' '.join(x.partition.method)}" for x in runs[:folds]]
            if folds
            else runs[0].partition.method,
            [
                *request.source.thumbnails.notes,
                *descriptions,
                *(f"Run with {x}." for x in record["environments"]),
            ],
        )
    context.console.print(*verdict, f"Report: {report}", sep="\n")
    tables = study.create_metric_tables()[0], study.create_test_tables()[0]
    return Comparison(" ".join(verdict), report, study.results, study.robustness, *tables)


def _plan_runs(
    request: TrainingRequest,
    variants: list[Variant],
    seed_count: int,
    fold_count: int | None,
    context: RunContext,
) -> list[_Run]:
    """By variant, seed and fold. Consecutive folds share a compiled model."""
    root, first_seed = request.directory.path / "runs", request.options.seed
    prefixes = [f"fold-{n + 1}-" for n in range(fold_count)] if fold_count else [""]

    def get_directory(variant: Variant, seed: int, prefix: str) -> RunDirectory:
        return RunDirectory(root / f"{prefix}{variant.directory_name}-seed{seed}")

    def find_first_run(prefix: str) -> RunDirectory:
        """All runs of a fold have the split of the comparison's first seed."""
        stored = [run for path in root.glob(f"{prefix}*") if (run := RunDirectory(path)).settings]
        return min(stored, key=lambda run: run.settings["seed"], default=request.directory)

    requests = [dataclasses.replace(request, options=x.options).add_lineage(x.model) for x in variants]
    setups = [
        planning.create_setup(own_request, variant.model, get_directory(variant, first_seed, prefixes[0]))
        for own_request, variant in zip(requests, variants, strict=True)
    ]
    # What any initial model was trained on is held out for none.
    lineages = {f"{n} {name}": x for n, own in enumerate(requests) for name, x in own.lineages.items()}
    request = dataclasses.replace(request, lineages=lineages)
    with context.console.status("Reading the images"):
        partitions = (
            cross_validation.create_partitions(request, list(map(find_first_run, prefixes)), need_test=True)
            if fold_count
            else [planning.create_partition(request, find_first_run(""), need_test=True)]
        )
    runs, total = list[_Run](), len(variants) * seed_count * len(prefixes)
    for index, seed, fold in itertools.product(
        range(len(variants)), range(first_seed, first_seed + seed_count), range(len(prefixes))
    ):
        variant, partition = variants[index], partitions[fold]
        label = f"[{len(runs) + 1}/{total}] {variant.name}, seed {seed}" + f", fold {fold + 1}" * bool(
            fold_count
        )
        directory = get_directory(variant, seed, prefixes[fold])
        config = planning.create_run_config(requests[index], setups[index], partition, directory, label, seed)
        runs.append(_Run(variant, fold + 1, requests[index], config, partition))
    return runs


def _print_estimate(configs: list[RunConfig], context: RunContext) -> None:
    remaining = [config for config in configs if config.count_remaining_epochs()]
    with context.console.status("Timing a few steps"):
        duration = datetime.timedelta(seconds=round(estimate_sequential_seconds(remaining, context)))
    context.console.print(
        f"{len(remaining)} of {len(configs)} runs remain. Estimated time on this hardware: {duration}."
    )
