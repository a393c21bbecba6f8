"""`python -m caps_keras.experiments`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from caps_keras import files
from caps_keras.cli import process
from caps_keras.cli.options import LABEL_OPTIONS, SOURCES, add_options, split_names
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.plan import Request, Scale
from caps_keras.progress import create_console

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
@add_options("seed", "weights", "mixed_precision", "hand_models", *LABEL_OPTIONS)
def main(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="The experiment. Leave it out to list them.")] = None,
    data: Annotated[
        str | None, typer.Option(metavar="SOURCE", help=SOURCES, show_default="the paper's data")
    ] = None,
    scale: Annotated[
        Scale,
        typer.Option(help="smoke: about a minute. laptop: about 30 minutes on two cores. paper: in full."),
    ] = Scale.LAPTOP,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", show_default="results/NAME/DATA-SCALE-seedN")
    ] = None,
    backbones: Annotated[str, typer.Option(metavar="A,B", help="The baselines' backbones.")] = "",
    models: Annotated[str, typer.Option(metavar="A,B", help="The capsule models to compare.")] = "",
    epochs: Annotated[int | None, typer.Option(min=1, help="Of the capsule models.")] = None,
    splits: Annotated[
        str, typer.Option(metavar="A,B", help="Of the ASL experiments.", show_default="random,block")
    ] = "",
    repeats: Annotated[int | None, typer.Option(min=1, help="Runs of each network.")] = None,
    **options: Any,
) -> None:
    """Run an experiment and write its report. The same command resumes an interrupted one."""
    console = create_console()
    if name is None:
        for experiment in EXPERIMENTS.values():
            console.print(f"{experiment.name:27}{experiment.summary}")
        return
    if name not in EXPERIMENTS:
        raise typer.BadParameter(f"{name!r} is not one of: {', '.join(EXPERIMENTS)}.", param_hint="NAME")
    source = EXPERIMENTS[name].default_source if data is None else data
    with process.run_command(context, resumable=True):
        from caps_keras.experiments.execution.runner import run_experiment

        request = Request(
            source,
            scale,
            seed := options["seed"],
            backbones=split_names(backbones),
            weights=tuple(options["weights"] or ()),
            models=split_names(models),
            epochs=epochs,
            splits=split_names(splits),
            mixed_precision=bool(options["mixed_precision"]),
            repeats=repeats,
            read_options={name: options[name] for name in LABEL_OPTIONS if options[name] is not None},
        )
        directory = out or Path("results", name, f"{files.get_directory_name(source)}-{scale}-seed{seed}")
        report = run_experiment(EXPERIMENTS[name], request, directory, console, process.prepare_process)
        console.print(f"Report: {report}")
