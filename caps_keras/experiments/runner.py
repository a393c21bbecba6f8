"""Executing the runs of an experiment's plan, and writing the results."""

import dataclasses
import datetime
import functools
import shlex
from collections.abc import Iterator
from pathlib import Path

import keras
import pandas as pd
from rich.console import Console

import baselines
from caps_keras import files
from caps_keras.datasets import cache
from caps_keras.datasets.options import format_flag
from caps_keras.datasets.sources import get_source_name
from caps_keras.errors import InputError
from caps_keras.experiments import reuse
from caps_keras.experiments.configs import expand_plan
from caps_keras.experiments.estimate import estimate_seconds
from caps_keras.experiments.plan import Experiment, Request, Scale
from caps_keras.experiments.rows import list_rows
from caps_keras.reports import markdown
from caps_keras.training.hardware import format_device_message
from caps_keras.training.output_directory import abbreviate_path, get_data_version, lock_output_directory
from caps_keras.training.recipe import Recipe
from caps_keras.training.run_config import ModelSetup, RunConfig
from caps_keras.training.runner import RunContext, execute_run


def run_experiment(
    experiment: Experiment, request: Request, out: Path, console: Console | None = None
) -> Path:
    """Run or resume `experiment` in the directory `out`. Returns the path of its report."""
    context = RunContext(console := console or Console(quiet=True))
    if unsupported := sorted(request.get_choices().keys() - set(experiment.choices)):
        raise InputError(f"{experiment.name} has no option {format_flag(unsupported[0])}.")
    request = dataclasses.replace(request, data_version=get_data_version(out))
    plan = experiment.create_plan(request)
    console.print(format_device_message())
    runs = expand_plan(plan, request, out)
    configs = [config for *_, config in runs]
    for config in configs:
        context.load_backbone(config.setup)
    sources = {get_source_name(c.source or request.source): config.setup.data for c, _, config in runs}
    amounts = (
        f"{len(data):,} images of {name} in {data.num_classes} classes" for name, data in sources.items()
    )
    last_seed = max(config.seed for config in configs)
    seeds = f"seeds {request.seed} to {last_seed}" if last_seed > request.seed else f"seed {request.seed}"
    caption = f"{request.scale} scale, on {' and '.join(amounts)}, {seeds}"
    notes = [note for data in sources.values() for note in data.notes]
    console.print(f"{experiment.name} at {caption}.", *notes, sep="\n")
    if request.scale is Scale.PAPER:
        with console.status("Timing a few steps"):
            duration = datetime.timedelta(seconds=round(estimate_seconds(configs, context)))
        console.print(f"Estimated time for the remaining runs on this hardware: {duration}.")
    fingerprints = _fingerprint_inputs([config.setup for config in configs], context, request.data_version)

    settings = {
        "experiment": experiment.name,
        "scale": request.scale,
        "seed": request.seed,
        "data version": request.data_version,
        "data or weights": sorted(set(fingerprints.values())),
        "networks": [candidate.get_settings() for candidate in plan.candidates],
    }
    with lock_output_directory(out, settings, command=_format_command(experiment, request)) as record:
        _execute_runs(experiment.name, configs, fingerprints, context)
        with console.status("Collecting the results"):
            rows = (row for run in runs for row in list_rows(run, context, experiment.name, plan))
            results = pd.DataFrame(rows).assign(scale=str(request.scale), seed=request.seed)
        files.write_text(out / "results.csv", results.to_csv(index=False, float_format="%.6g"))
        method = [*_describe_recipes(configs), *plan.departures]
        method += [
            f"Some runs are those of `{x}`." for x in sorted(set(results.trained_by) - {experiment.name})
        ]
        findings = experiment.render_findings(results, caption, out)
        report = markdown.render_experiment_report(
            experiment.summary, caption, findings, method, notes, record
        )
        files.write_text(out / "report.md", report)
    return out / "report.md"


def _describe_recipes(configs: list[RunConfig]) -> Iterator[str]:
    """A sentence for each recipe. Of those that differ only in their epochs, the first stands for all."""
    groups: dict[Recipe, list[RunConfig]] = {}
    for config in configs:
        groups.setdefault(dataclasses.replace(config.recipe, epochs=0), []).append(config)
    for first, *others in groups.values():
        epochs = sorted({config.recipe.epochs for config in others} - {first.recipe.epochs})
        variants = f" Other runs have {', '.join(map(str, epochs))} epochs." if epochs else ""
        kind = "Heads" if first.setup.spec.trains_on_features else "Networks"
        yield f"{kind}: {first.recipe.describe()}{variants}"


def _execute_runs(
    name: str, configs: list[RunConfig], inputs: dict[ModelSetup, str], context: RunContext
) -> None:
    keys = {config: reuse.compute_key(config, inputs[config.setup]) for config in configs}
    if count := sum([reuse.copy_run(config.directory, key, name) for config, key in keys.items()]):
        context.console.print(f"Reusing {count} of {len(keys)} runs, which another experiment has finished.")
    with context.track_progress(configs):
        for config, key in keys.items():
            if config.count_remaining_epochs() and not context.has_trainer(config):
                keras.utils.clear_session()  # frees the previous model's compiled steps
            if execute_run(config, context):
                reuse.register_run(config.directory, key, name)


def _fingerprint_inputs(setups: list[ModelSetup], context: RunContext, version: int) -> dict[ModelSetup, str]:
    """Of each setup's images, labels and pretrained weights."""
    compute_digest = functools.cache(lambda data: data.cached().digest())

    def fingerprint_setup(setup: ModelSetup) -> str:
        data, inputs = setup.data, context.load_inputs(setup)
        if isinstance(inputs, baselines.Features):
            return cache.compute_fingerprint((inputs.fingerprint, data.labels.tolist(), data.class_names))
        if (backbone := setup.spec.get_backbone_name(options := setup.resolve_options())) is None:
            return str(compute_digest(data))
        extractor = context.load_backbone(setup)
        if version == 1:
            extractor = baselines.create_extractor(backbone, data.image_shape, options["weights"])
        return cache.compute_fingerprint((compute_digest(data), baselines.compute_fingerprint(extractor)))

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
    arguments += [f"{format_flag(name)} {shlex.quote(text)}" for name, text in request.read_options.items()]
    return f"python -m caps_keras.experiments {' '.join(arguments)}"


def _quote_path(path: str) -> str:
    path = abbreviate_path(path)
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)
