"""The choices for one training run. Imports no backend."""

import dataclasses
import importlib.util
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, get_args

from caps_keras import checks
from caps_keras.errors import InputError

AUTO = "auto"
DEFAULT_COMPARISON = (
    "backbone_capsnet",
    "backbone_softmax",
    "lite_capsnet",
    "lite_softmax",
    "mobilenet_v2_mlp",
)
MAX_SIZE = 256
Augmentation = Literal["none", "shifts", "mild", "strong", "heavy"]


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """The training options of `train` and `compare`. What is None follows from the model and the data.

    Attributes:
        epochs: The number of epochs. A higher one continues a finished run.
        seed: Of the split, the initial weights and the batches.
        batch_size: The images in each step.
        learning_rate: The peak of the schedule.
        size: The side that a capsule model's images are resized to.
        mirror: Also train on mirrored images. That changes digits, letters and signs.
        hard_epochs: How many of a capsule model's last epochs use the hard margins.
        split: `"safe"` or `"random"`; see `caps_keras.datasets.partition`.
        weights: A backbone's: a file, a directory of `<backbone>.weights.h5`, or a list of `BACKBONE=FILE`.
        model_options: For a capsule model, as `create_model` takes them.
        distribute: Train on all devices, and on all hosts if the environment names several.
        augmentation: `"none"`; `"shifts"` alone; `"mild"`, which also turns, zooms and changes the light;
            `"strong"`, which does more of each and changes colours too; or `"heavy"`, which zooms further.
        mixed_precision: Train a capsule model in bfloat16.
        callbacks: Keras callbacks, which see each run as one call of `fit`.
        tensorboard: Write event files to each run's subdirectory `tensorboard`. It needs that extra.

    Raises:
        InputError: If a value has the wrong type or is out of range.

    Examples:
        >>> TrainOptions(epochs=5, augmentation="mild").seed
        0
    """

    epochs: int | None = None
    seed: int = 0
    size: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    mirror: bool = False
    hard_epochs: int = 0
    split: str = "safe"
    weights: str | os.PathLike[str] | Sequence[str] | None = None
    model_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    distribute: bool = False
    augmentation: Augmentation | None = None
    mixed_precision: bool | None = None
    callbacks: Sequence[Any] = ()
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name, minimum in {"epochs": 1, "size": 1, "batch_size": 1, "seed": 0, "hard_epochs": 0}.items():
            if getattr(self, name) is not None:
                checks.validate_integer(name, getattr(self, name), minimum)
        if self.augmentation:
            checks.validate_choice("augmentation", self.augmentation, get_args(Augmentation))
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"`learning_rate` must be above 0, not {self.learning_rate}.")
        if self.tensorboard and not all(map(importlib.util.find_spec, ("tensorboard", "tensorflow"))):
            raise InputError(
                '`tensorboard` needs TensorFlow and TensorBoard. Run `pip install ".[tensorboard]"`.'
            )
        if (self.size or 0) > MAX_SIZE:
            raise InputError(f"`size` may be at most {MAX_SIZE}, not {self.size}. Larger images are shrunk.")

    def list_weights(self) -> Sequence[str]:
        """`weights` as a list."""
        return (
            [os.fspath(self.weights)] if isinstance(self.weights, str | os.PathLike) else self.weights or ()
        )

    def reset_fields(self, names: Sequence[str]) -> Self:
        """These options with the defaults of the fields `names`."""
        return dataclasses.replace(self, **{name: getattr(TrainOptions(), name) for name in names})
