"""The options that several commands share, under the names that the library gives them."""

import ast
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from caps_keras.errors import InputError
from caps_keras.training.options import MAX_SIZE, Augmentation, TrainOptions

SOURCES = (
    "A directory of class directories, a table of paths and labels, a .zip or .npz file, sample, asl, "
    "kaggle:OWNER/NAME, affine_mnist, affNIST's .mat files, multimnist or a TFDS name."
)

AUTOMATIC, BY_MODEL = "by the amount of data", "by the model"


def _declare_read_option(metavar: str, text: str, kind: Any = str) -> Any:
    option = Option(metavar=metavar, help=text, rich_help_panel="Reading the data", show_default=False)
    return Annotated[kind | None, option]


TRAINING_OPTIONS: dict[str, Any] = {
    "epochs": Annotated[int | None, Option(min=1, metavar="N", show_default=AUTOMATIC)],
    "seed": Annotated[int, Option(min=0, max=2**32 - 1, metavar="N")],
    "size": Annotated[
        int | None,
        Option(
            min=1,
            max=MAX_SIZE,
            metavar="N",
            help="The side of a capsule model's images.",
            show_default=BY_MODEL,
        ),
    ],
    "batch_size": Annotated[int | None, Option(min=1, metavar="N", show_default=AUTOMATIC)],
    "learning_rate": Annotated[
        float | None, Option(metavar="RATE", help="The peak of the schedule.", show_default=BY_MODEL)
    ],
    "augmentation": Annotated[
        Augmentation | None,
        Option(
            help="mild also turns, zooms and relights. strong changes colours too. heavy zooms further.",
            show_default=BY_MODEL,
        ),
    ],
    "mirror": Annotated[
        bool, Option("--mirror", help="Also train on mirrored images. It changes digits and signs.")
    ],
    "hard_epochs": Annotated[
        int, Option(min=0, metavar="N", help="Use the hard margins in the last N epochs.")
    ],
    "split": Annotated[
        Literal["safe", "random"],
        Option(help="safe keeps the source's parts, groups, copies and frame sequences."),
    ],
    "weights": Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="A weights file, a directory of BACKBONE.weights.h5 files, or BACKBONE=FILE for each one.",
            show_default="ImageNet's, downloaded",
        ),
    ],
    "model_options": Annotated[
        list[str] | None,
        Option("--option", metavar="NAME=VALUE", help="For a capsule model, such as head=softmax."),
    ],
    "mixed_precision": Annotated[
        bool | None,
        Option(
            "--mixed-precision/--no-mixed-precision",
            help="Train in bfloat16, which recent CPUs and GPUs do faster.",
            show_default="off, unless --model auto selects it",
        ),
    ],
    "tensorboard": Annotated[bool, Option("--tensorboard", help="Write event files for TensorBoard.")],
    "distribute": Annotated[bool, Option("--distribute", help="Train on all devices, and on all hosts.")],
}
LABEL_OPTIONS = {
    "label_pattern": _declare_read_option("REGEX", "Captures the label from a file's path."),
    "path_column": _declare_read_option("NAME", "A table's column of paths or ids."),
    "label_column": _declare_read_option("NAME", "Its labels, or its 0/1 columns as A,B."),
    "group_column": _declare_read_option("NAME", "Its groups, or none."),
    "part_column": _declare_read_option("NAME", "Its train, validation and test parts, or none."),
    "label_separator": _declare_read_option("TEXT", "Between several labels in one cell, or none."),
    "exclude": _declare_read_option("GLOB", "Files or directories to leave out. Can be repeated.", list[str]),
}
READ_OPTIONS = LABEL_OPTIONS | {
    "group_pattern": _declare_read_option("REGEX", r"Captures the group from a file's path, as in hand(\d)."),
    "resize": _declare_read_option(
        "pad|crop|stretch",
        "For images whose proportions are not the model's.",
        Literal["pad", "crop", "stretch"],
    ),
    "fps": _declare_read_option("N", "Frames a second to take from videos.", float),
    "pixel_range": _declare_read_option(
        "LOW HIGH", "The values of images of over 8 bits that become 0 and 255.", tuple[float, float]
    ),
}
HAND_OPTIONS = {
    "hand_models": Annotated[
        Path | None,
        Option(metavar="DIR", help="The two networks that find a hand.", show_default="downloaded once"),
    ]
}


def add_options[F: Callable[..., None]](*names: str) -> Callable[[F], F]:
    """A decorator that gives a command the shared options `names`, which its `**options` receive."""

    def decorate(command: Any) -> Any:
        *parameters, _ = inspect.signature(command).parameters.values()
        for name in names:
            default = getattr(TrainOptions, name, None)
            annotation = command.__annotations__[name] = (TRAINING_OPTIONS | READ_OPTIONS | HAND_OPTIONS)[
                name
            ]
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
        command.__signature__ = inspect.Signature(parameters)
        return command

    return decorate


def parse_options(options: dict[str, Any]) -> dict[str, Any]:
    """The `options` that are set, as the library takes them."""
    arguments = {
        name: value for name, value in options.items() if value is not None and name not in HAND_OPTIONS
    }
    if "model_options" in arguments:
        arguments["model_options"] = dict(map(_parse_model_option, arguments["model_options"]))
    return arguments


def _parse_model_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--option takes NAME=VALUE, not {text!r}.")
    return name, _parse_value(value)


def parse_grid(texts: list[str]) -> dict[str, list[Any]]:
    """The values of each `NAME=A,B`. Commas in brackets belong to one value."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not (items := [x.strip() for x in re.findall(r"(?:[(\[].*?[)\]]|[^,])+", values)]):
            raise InputError(f"--vary takes NAME=A,B, not {text!r}.")
        name = name.strip().replace("-", "_")
        # `none` is a level of augmentation.
        grid.setdefault(name, []).extend(items if name == "augmentation" else map(_parse_value, items))
    return grid


def _parse_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError):
        return text


def split_names(text: str) -> tuple[str, ...]:
    """The names in a list such as `a,b`."""
    return tuple(text.replace(",", " ").split())
