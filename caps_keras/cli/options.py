"""The options that several commands share."""

from typing import Annotated, Any, Literal

import typer

SOURCES = (
    "A directory of class directories, a CSV of paths and labels, an .npz file, sample, asl, "
    "kaggle:OWNER/NAME, affine_mnist, affNIST's .mat files, multimnist or a TFDS name."
)

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N")]
MixedPrecision = Annotated[
    bool, typer.Option("--mixed-precision", help="Train in bfloat16, which recent CPUs and GPUs do faster.")
]
Weights = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="A weights file, a directory of BACKBONE.weights.h5 files, or BACKBONE=FILE for each backbone.",
        show_default="ImageNet's, downloaded",
    ),
]


def _declare_read_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the data", show_default=False)


LabelPattern = Annotated[str | None, _declare_read_option("REGEX", "Captures the label from a file's path.")]
GroupPattern = Annotated[
    str | None, _declare_read_option("REGEX", r"Captures the group from a file's path, as in hand(\d).")
]
PathColumn = Annotated[str | None, _declare_read_option("NAME", "A table's column of paths or ids.")]
LabelColumn = Annotated[str | None, _declare_read_option("NAME", "Its labels, or its 0/1 columns as A,B.")]
GroupColumn = Annotated[str | None, _declare_read_option("NAME", "Its groups, or none.")]
LabelSeparator = Annotated[str | None, _declare_read_option("TEXT", "Between several labels in one cell.")]
Resize = Annotated[
    Literal["pad", "crop", "stretch"] | None,
    _declare_read_option("pad|crop|stretch", "For images whose proportions are not the model's."),
]
Fps = Annotated[float | None, _declare_read_option("N", "Frames a second to take from videos.")]
PixelRange = Annotated[
    tuple[float, float] | None,
    _declare_read_option("LOW HIGH", "The values of images of over 8 bits that become 0 and 255."),
]


def split_names(text: str) -> tuple[str, ...]:
    """The names in a list such as `a,b`."""
    return tuple(text.replace(",", " ").split())
