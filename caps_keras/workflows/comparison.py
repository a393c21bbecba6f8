"""Capsule networks against baselines, on one split and over several seeds."""

import contextlib
import dataclasses
import functools
import itertools
import os
import timeit
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from caps_keras import checks, files, spreadsheet
from caps_keras.datasets.sources import Source
from caps_keras.errors import InputError, format_names
from caps_keras.inference.robustness import measure_robustness
from caps_keras.metrics import count_effective_images
from caps_keras.models import cost, get_spec
from caps_keras.models.registry import SOFTMAX_VARIANTS
from caps_keras.reports import comparison
from caps_keras.reports.inside import Inside
from caps_keras.training import planning
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.options import DEFAULT_COMPARISON
from caps_keras.training.planning import ModelChoice, TrainingRequest
from caps_keras.training.storage.migrations import migrate_comparison
from caps_keras.training.storage.output_directory import check_output_directory, lock_output_directory
from caps_keras.training.storage.run_directory import BALANCED_ACCURACY, RunDirectory, find_saved_epoch
from caps_keras.workflows import job
from caps_keras.workflows.job import TrainedRun
from caps_keras.workflows.visualization import compute_inside

SELECTION = (
    "Each run keeps its last epoch. The verdict is between the capsule network and the other model that "
    "are best on validation, so the test images choose nothing."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """`results` has a row for each model and seed, and `robustness` one for each change of the images too."""

    verdict: str
    report: Path
    results: pd.DataFrame = dataclasses.field(repr=False)
    robustness: pd.DataFrame = dataclasses.field(repr=False)


def compare(
    source: Source,
    out: str | os.PathLike[str],
    models: Sequence[ModelChoice] | None = None,
    seeds: int = 3,
    verbose: bool = True,
    **options: Any,
) -> Comparison | None:
    """Train each of `models` with each of `seeds` seeds, or resume doing so, and write `out/report.html`.

    Args:
        source: Labelled images, as `datasets.load` takes them.
        out: The directory for the report, the tables and each run.
        models: Each as `train` takes it. By default `backbone_capsnet` and `lite_capsnet`, their softmax
            variants, and a frozen baseline.
        seeds: The number of runs of each model, on one split.
        verbose: Print the plan, the progress and the verdict.
        **options: As in `train`. Each model takes those that apply to it.

    Returns:
        The `verdict`, the path of the `report`, and the tables `results` and `robustness`. Among several
        hosts, all but the first get None.

    Raises:
        InputError: As in `train`, or if all or none of `models` have capsules.

    Examples:
        `caps_keras.compare("photos", "comparison", ["lite_capsnet", "lite_softmax"]).verdict`
    """
    checks.validate_integer("seeds", seeds)
    context = job.create_context(bool(options.get("distribute")), verbose)
    request = planning.parse_request(source, out, options, verbose)
    directory, first_seed = request.directory.path, request.options.seed
    setups = _create_setups(request, models or migrate_comparison(DEFAULT_COMPARISON, request.data_version))
    request = functools.reduce(TrainingRequest.add_lineage, models or (), request)
    # All runs have the split of the comparison's first seed.
    stored = [run for path in directory.glob("runs/*") if (run := RunDirectory(path)).settings]
    first_run = min(stored, key=lambda run: run.settings["seed"], default=request.directory)
    with context.console.status("Reading the images"):
        partition, configs = planning.create_partition(request, first_run, need_test=True), list[RunConfig]()
    for setup, seed in itertools.product(setups, range(first_seed, first_seed + seeds)):
        label = f"[{len(configs) + 1}/{len(setups) * seeds}] {setup.spec.name}, seed {seed}"
        run_directory = _get_run_directory(directory, setup.spec.name, seed)
        configs.append(planning.create_run_config(request, setup, partition, run_directory, label, seed))
    recipes = {config.setup.spec.name: config.recipe for config in configs}
    context.console.print(job.describe_plan(request, partition, configs[::seeds]))

    measured, is_chief = _Measurements(), context.devices.is_chief
    settings = {"command": "compare", **request.get_data_settings(partition)}
    if is_chief:
        check_output_directory(directory, settings)
        for config in configs:
            job.check_run(request, config, partition)
    lock = lock_output_directory(directory, settings)
    with lock if is_chief else contextlib.nullcontext(dict[str, Any]()) as record:
        with context.track_progress(configs):
            for config in configs:
                if trained := job.record_run(request, config, partition, context):
                    measured.add_run(config, trained, context.get_extraction_seconds(config))
        if not is_chief:
            return None
        results, robustness = pd.DataFrame(measured.results), pd.DataFrame(measured.robustness)
        is_correct, units = {k: np.stack(v) for k, v in measured.is_correct.items()}, measured.units
        results["effective_images"] = [count_effective_images(is_correct[x], units) for x in results.model]
        verdict = comparison.format_verdict(results, is_correct, SOFTMAX_VARIANTS, units)
        environments = [f"Run with {text}." for text in record["environments"]]
        method = [
            *request.source.thumbnails.notes,
            *(x.describe() for x in configs[::seeds]),
            SELECTION,
            *environments,
        ]
        caption, split = f"{request.source.describe()}, {seeds} seed{'s' * (seeds > 1)}", partition.method
        spreadsheet.write_csv(results, directory / "results.csv")
        spreadsheet.write_csv(robustness, directory / "robustness.csv")
        page = comparison.render_page(
            results, robustness, verdict, measured.insides, recipes, caption, split, method
        )
        files.write_text(report := directory / "report.html", page)
    context.console.print(*verdict, f"Report: {report}", sep="\n")
    return Comparison(" ".join(verdict), report, results, robustness)


def _create_setups(request: TrainingRequest, models: Sequence[ModelChoice]) -> list[ModelSetup]:
    if isinstance(models, str) or not isinstance(models, Sequence):
        raise InputError(f"`models` must be a list, not an object of type {type(models).__name__}.")
    named = {planning.get_model_name(model): model for model in models}
    if len(named) < len(set(models)):
        raise InputError(f"The models need different names, but have only {format_names(list(named))}.")
    setups, unused = [], dict(request.options.model_options)
    for name, model in named.items():
        known = get_spec(model).list_options() if isinstance(model, str) else set()
        model_options = {key: value for key, value in request.options.model_options.items() if key in known}
        unused = {key: value for key, value in unused.items() if key not in known}
        variant = dataclasses.replace(
            request, options=dataclasses.replace(request.options, model_options=model_options)
        )
        directory = _get_run_directory(request.directory.path, name, request.options.seed)
        setups.append(planning.create_setup(variant, model, directory))
    if unused:
        raise InputError(f"None of {format_names(list(named))} has the option {next(iter(unused))!r}.")
    if len({setup.has_capsules for setup in setups}) < 2:
        example = ",".join(DEFAULT_COMPARISON)
        raise InputError(f"Compare at least one capsule model and one baseline or softmax twin: {example}.")
    return setups


def _get_run_directory(directory: Path, name: str, seed: int) -> RunDirectory:
    return RunDirectory(directory / "runs" / f"{quote(name, safe='')}-seed{seed}")


class _Measurements:
    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []
        self.robustness: list[dict[str, Any]] = []
        self.is_correct: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self.insides: dict[str, Inside] = {}
        self.units: np.ndarray | None = None
        self._latency: dict[str, float] = {}

    def add_run(self, config: RunConfig, run: TrainedRun, extraction_seconds: float) -> None:
        name, test = config.setup.spec.name, run.evaluation
        tags = {"model": name, "seed": config.seed}
        if name not in self._latency:
            convert_image = functools.partial(run.model.preprocessor.convert_image, test.images[:1][0])
            # Which includes a hand model's search for the hand.
            self._latency[name] = cost.measure_latency(run.model) + min(
                timeit.repeat(convert_image, number=1)
            )
            if getattr(run.model, "decoder", None):
                self.insides[name] = compute_inside(run.model, test.images, test.labels, test.task)
        self.is_correct[name].append(test.is_correct)
        self.units = test.units
        self.robustness += [tags | row for row in measure_robustness(run.model, test.images, test.labels)]
        self.results.append(
            {
                **tags,
                "test_accuracy": test.accuracy,
                "test_balanced_accuracy": test.balanced_accuracy,
                "test_chance_accuracy": test.chance_accuracy,
                "test_images": len(test.labels),
                BALANCED_ACCURACY: find_saved_epoch(config.directory.read_history())[BALANCED_ACCURACY],
                "has_capsules": config.setup.has_capsules,
                **config.setup.sizes._asdict(),
                "file_bytes": config.directory.model_file.stat().st_size,
                "latency_seconds": self._latency[name],
                "training_seconds": run.history.seconds.sum() + extraction_seconds,
            }
        )
