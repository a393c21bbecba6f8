"""Executing the runs of an experiment's plan, and writing the results."""

import contextlib
import dataclasses
import datetime
import functools
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.markdown import Markdown

import baselines
from caps_keras import files
from caps_keras.datasets.decoding import cache
from caps_keras.datasets.sources import get_source_name
from caps_keras.errors import InputError, format_flag, format_names
from caps_keras.experiments import claims
from caps_keras.experiments.execution import reuse
from caps_keras.experiments.execution.configs import expand_plan
from caps_keras.experiments.execution.rows import list_rows
from caps_keras.experiments.execution.schedule import Schedule
from caps_keras.experiments.plan import Experiment, Request, Scale
from caps_keras.ops.hardware import format_device_message
from caps_keras.reports import markdown
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.runner import RunContext
from caps_keras.training.storage.migrations import get_data_version, sort_networks
from caps_keras.training.storage.output_directory import lock_output_directory
from caps_keras.training.storage.run_directory import RunDirectory


def run_experiment(
    experiment: Experiment,
    request: Request,
    out: Path,
    console: Console | None = None,
    prepare_worker: Callable[[], None] | None = None,
) -> Path:
    """Run or resume `experiment` in the directory `out`. Returns the path of its report.

    With `prepare_worker`, the runs may train in worker processes, each of which calls it first.
    """
    context = RunContext(console := console or Console(quiet=True))
    if unsupported := sorted(request.get_choices().keys() - set(experiment.choices)):
        raise InputError(f"{experiment.name} has no option `{unsupported[0]}`.")
    if experiment.run_study:
        return experiment.run_study(
            request, out, console, experiment.summary, _format_command(experiment, request)
        )
    assert experiment.create_plan
    request = dataclasses.replace(request, data_version=get_data_version(RunDirectory(out).settings))
    plan = experiment.create_plan(request)
    console.print(format_device_message())
    runs = expand_plan(plan, request, out)
    configs = [config for *_, config in runs]
    for config in configs:
        _ = config.setup.backbone_fingerprint  # reports missing weights before any long work
    sources = {get_source_name(c.source or request.source): config.setup.data for c, _, config in runs}
    amounts = (
        f"{len(data):,} images of {name} in {data.num_classes} classes" for name, data in sources.items()
    )
    last_seed = max(config.seed for config in configs)
    seeds = f"seeds {request.seed} to {last_seed}" if last_seed > request.seed else f"seed {request.seed}"
    caption = f"{request.scale} scale, on {' and '.join(amounts)}, {seeds}"
    notes = [note for data in sources.values() for note in data.notes]
    console.print(f"{experiment.name} at {caption}.", *notes, sep="\n")
    image_count = max(len(config.split.train) for config in configs)
    limits = plan.describe_data_limit(image_count) if plan.describe_data_limit else ()
    console.print(*_describe_plan(configs), *limits, sep="\n")
    fingerprints = _fingerprint_inputs([config.setup for config in configs], context, request.data_version)

    settings = {
        "experiment": experiment.name,
        "scale": request.scale,
        "seed": request.seed,
        "data version": request.data_version,
        "data or weights": sorted(set(fingerprints.values())),
        "networks": sort_networks(list({x.name: x.get_settings() for x, *_ in runs}.values())),
    }
    with lock_output_directory(out, settings, command=_format_command(experiment, request)) as record:
        keys = {config: reuse.compute_key(config, fingerprints[config.setup]) for config in configs}
        if count := sum([reuse.copy_run(x.directory, key, experiment.name) for x, key in keys.items()]):
            console.print(f"Reusing {count} of {len(keys)} runs, which another experiment has finished.")
        schedule = Schedule(configs, context)
        with (
            schedule.use_workers(plan.worker_bytes, prepare_worker, plan, request, out)
            if plan.worker_bytes and prepare_worker
            else contextlib.nullcontext()
        ):
            if request.scale is not Scale.SMOKE:
                _print_estimate(schedule, console)
            schedule.execute_runs(lambda x: reuse.register_run(x.directory, keys[x], experiment.name))
        with console.status("Collecting the results"):
            rows = (row for run in runs for row in list_rows(run, context, experiment.name, plan))
            results = pd.DataFrame(rows).assign(scale=str(request.scale), seed=request.seed)
        files.write_text(out / "results.csv", results.to_csv(index=False, float_format="%.6g"))
        method = [*_describe_recipes(configs), *limits, *plan.departures]
        if schedule.worker_count > 1:
            method.append(
                f"{schedule.worker_count} networks trained at a time, each on its share of the cores."
            )
        method += [
            f"Some runs are those of `{x}`." for x in sorted(set(results.trained_by) - {experiment.name})
        ]
        findings = experiment.render_findings(results, caption, out)
        report = markdown.render_experiment_report(
            experiment.summary, caption, findings, method, notes, record
        )
        files.write_text(out / "report.md", report)
    if table := claims.extract_table(findings):
        console.print(Markdown(table), soft_wrap=False)
    return out / "report.md"


def _describe_plan(configs: list[RunConfig]) -> Iterator[str]:
    """A line for the runs of each number of epochs and training images."""
    groups: dict[tuple[int, int], list[str]] = {}
    for config in configs:
        groups.setdefault((config.recipe.epochs, len(config.split.train)), []).append(
            config.directory.path.name
        )
    yield f"The plan has {len(configs)} runs."
    for (epochs, image_count), names in groups.items():
        yield f"- {epochs} epoch{'s' * (epochs > 1)} on {image_count:,} images: {format_names(names)}."


def _print_estimate(schedule: Schedule, console: Console) -> None:
    with console.status("Timing a few steps"):
        duration = datetime.timedelta(seconds=round(schedule.estimate_seconds()))
    console.print(f"Estimated time for the remaining runs on this hardware: {duration}.")


def _describe_recipes(configs: list[RunConfig]) -> Iterator[str]:
    """A sentence for each recipe. Of those that differ only in their epochs, the first stands for all."""
    groups: dict[Recipe, list[RunConfig]] = {}
    for config in configs:
        groups.setdefault(dataclasses.replace(config.recipe, epochs=0), []).append(config)
    for first, *others in groups.values():
        epochs = sorted({config.recipe.epochs for config in others} - {first.recipe.epochs})
        variants = f" Other runs have {', '.join(map(str, epochs))} epochs." if epochs else ""
        kind = "Heads" if first.setup.sizes.head_weights else "Networks"
        yield f"{kind}: {first.recipe.describe()}{variants}"


def _fingerprint_inputs(setups: list[ModelSetup], context: RunContext, version: int) -> dict[ModelSetup, str]:
    """Of each setup's images, labels and pretrained weights."""
    compute_digest = functools.cache(lambda data: data.cached().digest())

    def fingerprint_setup(setup: ModelSetup) -> str:
        data, inputs = setup.data, context.load_inputs(setup)
        if isinstance(inputs, baselines.Features):
            return cache.compute_fingerprint((inputs.fingerprint, data.labels.tolist(), data.class_names))
        if (fingerprint := setup.backbone_fingerprint) is None:
            return str(compute_digest(data))
        if version == 1:
            backbone: Any = setup.spec.get_backbone_name(options := setup.resolve_options())
            fingerprint = baselines.compute_fingerprint(
                baselines.create_extractor(backbone, data.image_shape, options["weights"])
            )
        return cache.compute_fingerprint((compute_digest(data), fingerprint))

    return {setup: fingerprint_setup(setup) for setup in dict.fromkeys(setups)}


def _format_command(experiment: Experiment, request: Request) -> str:
    arguments = [
        experiment.name,
        "--data",
        _quote_path(request.source),
        f"--scale {request.scale} --seed {request.seed}",
    ]
    for name, value in request.get_choices().items():
        if name == "weights":
            arguments += [f"--weights {_quote_path(choice)}" for choice in value]
        elif value is True:
            arguments.append(format_flag(name))
        else:
            arguments.append(f"--{name} {','.join(value) if isinstance(value, tuple) else value}")
    for name, value in request.read_options.items():
        arguments += [
            f"{format_flag(name)} {shlex.quote(x)}" for x in ([value] if isinstance(value, str) else value)
        ]
    return f"python -m caps_keras.experiments {' '.join(arguments)}"


def _quote_path(path: str) -> str:
    path = files.abbreviate_path(path)
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)
