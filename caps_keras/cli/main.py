"""`caps-keras`. Each command imports the library only once its arguments are parsed."""

import importlib.util
import itertools
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from caps_keras import __version__
from caps_keras.cli import process
from caps_keras.cli.options import (
    LABEL_OPTIONS,
    READ_OPTIONS,
    SOURCES,
    TRAINING_OPTIONS,
    add_options,
    parse_grid,
    parse_options,
    split_names,
)
from caps_keras.errors import InputError
from caps_keras.files import get_directory_name
from caps_keras.progress import create_console, suppress_stderr
from caps_keras.training.options import AUTO, DEFAULT_COMPARISON

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

Source = Annotated[str, Argument(help=SOURCES)]
Model = Annotated[Path, Argument(help="A .keras file, a run directory, sample, sign_digits or asl_alphabet.")]
KnownThreshold = Annotated[
    float, Option(metavar="FACTOR", help="Multiplies the limit of is_known. Below 1, fewer images are known.")
]


@app.callback(invoke_without_command=True)
def main(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Train capsule networks on your own images, and learn whether they beat transfer learning."""
    if version:
        typer.echo(__version__)


@app.command()
@add_options("seed", *READ_OPTIONS)
def inspect(
    context: typer.Context,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="results/inspect/SOURCE")] = None,
    **options: Any,
) -> None:
    """Show how a source is read and split: classes, groups, sizes, duplicates and sample images."""
    with process.run_command(context):
        from caps_keras.workflows import inspection

        directory = out or Path("results", "inspect", get_directory_name(source))
        create_console().print(str(inspection.inspect(source, directory, **parse_options(options))))
        create_console().print(f"\nReport: {directory / 'report.html'}")


@app.command()
@add_options(*TRAINING_OPTIONS, *READ_OPTIONS, "hand_models")
def train(
    context: typer.Context,
    source: Source,
    out: Annotated[Path, Option(metavar="DIR", help="The run directory, for model.keras and a report.")],
    model: Annotated[str, Option(metavar="NAME", help="See `caps-keras models`.")] = AUTO,
    from_model: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Fine-tune this model, also on other classes.")
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="Cross-validate, in whole groups.")] = None,
    refit: Annotated[
        bool | None,
        Option(
            help="After the evaluation, train again on all the images.",
            show_default="a short pass, if groups or sequences were held out",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Train a model. The same command resumes an interrupted run, and a higher --epochs continues one."""
    with process.run_command(context, resumable=True):
        from caps_keras.workflows import training

        training.train(
            source, out, model, from_model=from_model, folds=folds, refit=refit, **parse_options(options)
        )


@app.command()
@add_options("pixel_range", "hand_models")
def predict(
    context: typer.Context,
    model: Model,
    paths: Annotated[list[Path], Argument(help="Images, videos, and directories to search for them.")],
    top_k: Annotated[int, Option(min=1, metavar="K", help="Rows for each image, the best first.")] = 1,
    fps: Annotated[float | None, Option(metavar="N", help="Frames a second.", show_default="all")] = None,
    segments: Annotated[
        bool, Option("--segments", help="A row for each run of frames of one label.")
    ] = False,
    known_threshold: KnownThreshold = 1,
    **options: Any,
) -> None:
    """Label images and the frames of videos, as CSV on standard output."""
    unreadable = []

    def report_unreadable(error: InputError) -> None:
        unreadable.append(error)
        process.print_error(error, context)

    with process.run_command(context):
        from caps_keras import spreadsheet
        from caps_keras.inference.inputs import CHUNK_SIZE
        from caps_keras.workflows import prediction

        columns, rows = prediction.predict_rows(
            model, paths, top_k, options["pixel_range"], fps, segments, known_threshold, report_unreadable
        )
        for index, chunk in enumerate(itertools.batched(rows, CHUNK_SIZE)):
            sys.stdout.buffer.write(spreadsheet.format_rows([*[columns] * (not index), *chunk]).encode())
            sys.stdout.buffer.flush()
    raise typer.Exit(int(bool(unreadable)))


@app.command()
@add_options(*LABEL_OPTIONS, "group_pattern", "pixel_range", "hand_models")
def evaluate(
    context: typer.Context,
    model: Model,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write report.html and the tables.")] = None,
    part: Annotated[
        Literal["train", "validation", "test", "all"] | None, Option(show_default="the most held-out")
    ] = None,
    **options: Any,
) -> None:
    """Score a model on labelled images: accuracy, classes, confusions and the worst mistakes."""
    with process.run_command(context):
        from caps_keras.workflows import evaluation

        create_console().print(str(evaluation.evaluate(model, source, out, part, **parse_options(options))))
        if out:
            create_console().print(f"\nReport: {out / 'report.html'}")


@app.command()
@add_options(*TRAINING_OPTIONS, *READ_OPTIONS, "hand_models")
def compare(
    context: typer.Context,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="results/compare/SOURCE")] = None,
    models: Annotated[str | None, Option(metavar="A,B", show_default=", ".join(DEFAULT_COMPARISON))] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="A model or training option to vary. Several make a grid."),
    ] = None,
    seeds: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Runs of each model.", show_default="3, or 1 with --folds"),
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="Cross-validate, in whole groups.")] = None,
    reference: Annotated[
        str | None,
        Option(metavar="NAME", help="What the others are tested against.", show_default="the first"),
    ] = None,
    **options: Any,
) -> None:
    """Compare models, or settings of one. By default: are capsules worth it on your data?"""
    with process.run_command(context, resumable=True):
        from caps_keras.workflows.comparison import runs

        directory = out or Path("results", "compare", get_directory_name(source))
        study: dict[str, Any] = {"vary": parse_grid(vary or []), "folds": folds, "reference": reference}
        runs.compare(source, directory, split_names(models or ""), seeds, **parse_options(options) | study)


@app.command()
@add_options("hand_models")
def explain(
    context: typer.Context,
    model: Model,
    images: Annotated[list[Path], Argument(help="Images, and directories to search for them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets a picture for each image.")] = Path(
        "results/explain"
    ),
    **options: Any,
) -> None:
    """Draw Grad-CAM and the coupling map over each image. The pictures are listed as CSV."""
    with process.run_command(context):
        from caps_keras import spreadsheet
        from caps_keras.workflows import explanation

        for index, (item, file) in enumerate(explanation.iterate_explanations(model, images, out)):
            header = [("path", "label", "score", "picture")] * (not index)
            sys.stdout.buffer.write(
                spreadsheet.format_rows([*header, (item.name, item.label, item.score, str(file))]).encode()
            )


@app.command()
def export(
    context: typer.Context,
    model: Model,
    format: Annotated[Literal["litert", "mediapipe", "onnx"], Option()] = "litert",
    quantize: Annotated[bool, Option("--quantize", help="LiteRT with 8-bit weights.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", show_default="beside the model")] = None,
    input_size: Annotated[
        tuple[int, int] | None,
        Option(
            metavar="HEIGHT WIDTH",
            help="Resize images of this size in the graph.",
            show_default="the model's",
        ),
    ] = None,
    known_threshold: KnownThreshold = 1,
) -> None:
    """Write a model for phones or for ONNX runtimes, with its class names."""
    if importlib.util.find_spec("tensorflow"):
        os.environ["KERAS_BACKEND"] = "tensorflow"
    with process.run_command(context):
        from caps_keras.inference.conversion.export import get_labels_file
        from caps_keras.workflows import export

        with suppress_stderr():
            path = export.export(model, out, format, quantize, input_size, known_threshold)
        size = path.stat().st_size / 1e6
        create_console().print(f"Model: {path} ({size:.2f} MB)\nClass names: {get_labels_file(path)}")


@app.command()
@add_options("hand_models")
def serve(
    context: typer.Context,
    model: Model = Path("asl_alphabet"),
    port: Annotated[int | None, Option(min=1, max=65535, metavar="N", show_default="from 7860")] = None,
    project: Annotated[
        Path, Option(metavar="DIR", help="Where Teach keeps its examples and its model.")
    ] = Path("caps-keras-project"),
    known_threshold: KnownThreshold = 1,
    **options: Any,
) -> None:
    """Open a page on this machine that reads a live camera, photos and videos, and learns your own signs."""
    with process.run_command(context):
        from caps_keras.cli import serving

        serving.serve_model(model, port, project, known_threshold)


@app.command()
@add_options("size")
def models(
    context: typer.Context, classes: Annotated[int, Option(min=2, metavar="N")] = 10, **options: Any
) -> None:
    """List the models with their sizes and cost, for RGB images."""
    with process.run_command(context):
        from caps_keras.workflows import catalogue

        create_console().print(catalogue.format_models(catalogue.describe_models(classes, options["size"])))
