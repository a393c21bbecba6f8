"""`caps-keras`. Each command imports the library only once its arguments are parsed."""

import ast
import importlib.util
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from caps_keras import __version__
from caps_keras.cli import options, process
from caps_keras.errors import InputError
from caps_keras.files import get_directory_name
from caps_keras.training.options import AUTO, DEFAULT_COMPARISON, MAX_SIZE, Augmentation
from caps_keras.training.progress import create_console

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

AUTOMATIC = "by the amount of data"
Source = Annotated[str, Argument(help=options.SOURCES)]
Model = Annotated[
    Path, Argument(help="A .keras file, the directory of a training run, sample or sign_digits.")
]
Epochs = Annotated[int | None, Option(min=1, metavar="N", show_default=AUTOMATIC)]
BatchSize = Annotated[int | None, Option(min=1, metavar="N", show_default=AUTOMATIC)]
LearningRate = Annotated[
    float | None, Option(metavar="RATE", help="The peak of the schedule.", show_default="by the model")
]
Size = Annotated[
    int | None,
    Option(
        min=1,
        max=MAX_SIZE,
        metavar="N",
        help="The side of a capsule model's images.",
        show_default="by the model",
    ),
]
AugmentationLevel = Annotated[
    Augmentation | None,
    Option(
        help="mild also turns, zooms and relights. strong changes colours too. heavy zooms further.",
        show_default="by the model",
    ),
]
Mirror = Annotated[
    bool, Option("--mirror", help="Also train on mirrored images. It changes digits and signs.")
]
HardEpochs = Annotated[int, Option(min=0, metavar="N", help="Use the hard margins in the last N epochs.")]
Split = Annotated[
    Literal["safe", "random"],
    Option(help="safe keeps the source's parts, groups, copies and frame sequences."),
]
ModelOptions = Annotated[
    list[str] | None,
    Option("--option", metavar="NAME=VALUE", help="For a capsule model, such as head=softmax."),
]
MixedPrecision = Annotated[
    bool | None,
    Option(
        "--mixed-precision/--no-mixed-precision",
        help="Train in bfloat16, which recent CPUs and GPUs do faster.",
        show_default="by the hardware under --model auto",
    ),
]
Distribute = Annotated[bool, Option("--distribute", help="Train on all devices, and on all hosts.")]


@app.callback(invoke_without_command=True)
def main(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Train capsule networks on your own images, and learn whether they beat transfer learning."""
    if version:
        typer.echo(__version__)


@app.command()
def inspect(
    context: typer.Context,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="results/inspect/SOURCE")] = None,
    seed: options.Seed = 0,
    label_pattern: options.LabelPattern = None,
    group_pattern: options.GroupPattern = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    label_separator: options.LabelSeparator = None,
    resize: options.Resize = None,
    fps: options.Fps = None,
    pixel_range: options.PixelRange = None,
) -> None:
    """Show how a source is read and split: classes, groups, sizes, duplicates and sample images."""
    with process.run_command():
        from caps_keras.workflows import inspection

        directory = out or Path("results", "inspect", get_directory_name(source))
        create_console().print(str(inspection.inspect(**_collect_arguments(context, out=directory))))
        create_console().print(f"\nReport: {directory / 'report.html'}")


@app.command()
def train(
    context: typer.Context,
    source: Source,
    out: Annotated[Path, Option(metavar="DIR", help="The run directory, for model.keras and a report.")],
    model: Annotated[str, Option(metavar="NAME", help="See `caps-keras models`.")] = AUTO,
    from_model: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Fine-tune this model, also on other classes.")
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="Cross-validate, in whole groups.")] = None,
    refit: Annotated[bool, Option("--refit", help="After the evaluation, train on all the images.")] = False,
    epochs: Epochs = None,
    seed: options.Seed = 0,
    size: Size = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    augmentation: AugmentationLevel = None,
    mirror: Mirror = False,
    hard_epochs: HardEpochs = 0,
    split: Split = "safe",
    weights: options.Weights = None,
    model_options: ModelOptions = None,
    mixed_precision: MixedPrecision = None,
    distribute: Distribute = False,
    label_pattern: options.LabelPattern = None,
    group_pattern: options.GroupPattern = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    label_separator: options.LabelSeparator = None,
    resize: options.Resize = None,
    fps: options.Fps = None,
    pixel_range: options.PixelRange = None,
) -> None:
    """Train a model. The same command resumes an interrupted run, and a higher --epochs continues one."""
    with process.run_command(resumable=True):
        from caps_keras.workflows import training

        training.train(**_collect_arguments(context))


@app.command()
def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(help="Images, videos, and directories to search for them.")],
    top_k: Annotated[int, Option(min=1, metavar="K", help="Rows for each image, the best first.")] = 1,
    pixel_range: options.PixelRange = None,
    fps: Annotated[float | None, Option(metavar="N", help="Frames a second.", show_default="all")] = None,
    segments: Annotated[
        bool, Option("--segments", help="A row for each run of frames of one label.")
    ] = False,
) -> None:
    """Label images and the frames of videos, as CSV on standard output."""
    unreadable = []

    def report_unreadable(error: InputError) -> None:
        unreadable.append(error)
        process.print_error(error)

    with process.run_command():
        from caps_keras.reports import spreadsheet
        from caps_keras.workflows import prediction

        process.print_device()
        for index, rows in enumerate(
            prediction.predict_in_chunks(model, paths, top_k, pixel_range, fps, segments, report_unreadable)
        ):
            sys.stdout.buffer.write(spreadsheet.format_csv(rows, header=not index).encode())
            sys.stdout.buffer.flush()
    raise typer.Exit(int(bool(unreadable)))


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write report.html and the tables.")] = None,
    part: Annotated[
        Literal["train", "validation", "test", "all"] | None, Option(show_default="the most held-out")
    ] = None,
    label_pattern: options.LabelPattern = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    label_separator: options.LabelSeparator = None,
    pixel_range: options.PixelRange = None,
) -> None:
    """Score a model on labelled images: accuracy, classes, confusions and the worst mistakes."""
    with process.run_command():
        from caps_keras.workflows import evaluation

        process.print_device()
        create_console().print(str(evaluation.evaluate(**_collect_arguments(context))))
        if out:
            create_console().print(f"\nReport: {out / 'report.html'}")


@app.command()
def compare(
    context: typer.Context,
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="results/compare/SOURCE")] = None,
    models: Annotated[str | None, Option(metavar="A,B", show_default=", ".join(DEFAULT_COMPARISON))] = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="Runs of each model.")] = 3,
    epochs: Epochs = None,
    seed: options.Seed = 0,
    size: Size = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    augmentation: AugmentationLevel = None,
    mirror: Mirror = False,
    hard_epochs: HardEpochs = 0,
    split: Split = "safe",
    weights: options.Weights = None,
    model_options: ModelOptions = None,
    mixed_precision: MixedPrecision = None,
    distribute: Distribute = False,
    label_pattern: options.LabelPattern = None,
    group_pattern: options.GroupPattern = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    label_separator: options.LabelSeparator = None,
    resize: options.Resize = None,
    fps: options.Fps = None,
    pixel_range: options.PixelRange = None,
) -> None:
    """Are capsules worth it on your data? Trains them, their twins and a baseline, for an HTML report."""
    with process.run_command(resumable=True):
        from caps_keras.workflows import comparison

        directory = out or Path("results", "compare", get_directory_name(source))
        comparison.compare(
            **_collect_arguments(context, out=directory, models=options.split_names(models or ""))
        )


@app.command()
def export(
    model: Model,
    format: Annotated[Literal["litert", "onnx"], Option()] = "litert",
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
) -> None:
    """Write a model for phones or for ONNX runtimes, with its class names."""
    if importlib.util.find_spec("tensorflow"):
        os.environ["KERAS_BACKEND"] = "tensorflow"
    with process.run_command():
        from caps_keras.inference.export import get_labels_file
        from caps_keras.workflows import export

        with process.suppress_stderr():
            path = export.export(model, out, format, quantize, input_size)
        size = path.stat().st_size / 1e6
        create_console().print(f"Model: {path} ({size:.2f} MB)\nClass names: {get_labels_file(path)}")


@app.command()
def serve(
    model: Model = Path("sign_digits"),
    port: Annotated[int | None, Option(min=1, max=65535, metavar="N", show_default="from 7860")] = None,
) -> None:
    """Open a page on this machine that labels a live camera, images and videos."""
    with process.run_command():
        from caps_keras.cli import serving

        serving.serve_model(model, port)


@app.command()
def models(classes: Annotated[int, Option(min=2, metavar="N")] = 10, size: Size = None) -> None:
    """List the models with their sizes and cost, for RGB images."""
    with process.run_command():
        from caps_keras.workflows import catalogue

        create_console().print(catalogue.format_models(catalogue.describe_models(classes, size)))


def _collect_arguments(context: typer.Context, **changes: Any) -> dict[str, Any]:
    """The command's options that are set, which have the names that the library gives them."""
    arguments = {name: value for name, value in context.params.items() if value is not None}
    if "model_options" in arguments:
        arguments["model_options"] = dict(map(_parse_option, arguments["model_options"]))
    return arguments | changes


def _parse_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--option takes NAME=VALUE, not {text!r}.")
    try:
        return name, ast.literal_eval(value.capitalize() if value.isalpha() else value)
    except (ValueError, SyntaxError):
        return name, value
