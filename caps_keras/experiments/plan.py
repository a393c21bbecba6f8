"""What an experiment declares. Nothing here imports a backend, so listing experiments is instant."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caps_keras.errors import InputError
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.storage.migrations import DATA_VERSION

if TYPE_CHECKING:
    import pandas as pd

SPLITS = ("random", "block")
Renderer = Callable[["pd.DataFrame", str, Path], str]


class Scale(enum.StrEnum):
    SMOKE = "smoke"
    LAPTOP = "laptop"
    PAPER = "paper"


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asks for. What is left empty, the scale decides.

    Attributes:
        backbones: The baselines' backbones.
        weights: For the backbones: a directory, a file, or `BACKBONE=FILE` for each.
        models: The capsule models.
        epochs: Of the capsule models.
        splits: `"random"`, `"block"` or both.
        mixed_precision: Train the capsule models in bfloat16.
        repeats: Runs of each network, on successive seeds.
        read_options: Fields of `datasets.ReadOptions`.
        data_version: That of the output directory, whose work keeps the plan that it began with.
    """

    source: str
    scale: Scale = Scale.LAPTOP
    seed: int = 0
    backbones: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    epochs: int | None = None
    splits: tuple[str, ...] = ()
    mixed_precision: bool = False
    repeats: int | None = None
    read_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    data_version: int = DATA_VERSION

    def list_sources(self) -> list[str]:
        """For the experiments that take several, as `a,b`."""
        sources = [self.source] if Path(self.source).expanduser().exists() else self.source.split(",")
        if len({Path(source).name.lower() for source in sources}) < len(sources):
            raise InputError(f"The sources {self.source} need different names, which label their results.")
        return sources

    def get_choices(self) -> dict[str, Any]:
        """The optional fields that are set."""
        names = ("backbones", "weights", "models", "epochs", "splits", "mixed_precision", "repeats")
        return {name: getattr(self, name) for name in names if getattr(self, name)}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One network and how to train it, which is done once on each split.

    Attributes:
        tags: Its columns in results.csv, which also name its directories.
        model: A name in the zoo, or a baseline's.
        options: For `create_model`.
        image_size: The side that the images are resized to. A baseline has its backbone's.
        fraction: The share of the training images to use.
        source: Its data, in an experiment on several sources.
        repeat: Is added to the seed.
        narrowing: The keys of `options` that make it smaller than the paper's network.
        image_budget: If set, the recipe gets the epochs that show this many training images in total.
        splits: The splits of the plan that it is limited to. Empty means all.
    """

    tags: dict[str, str | int]
    model: str
    recipe: Recipe
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    image_size: int | None = None
    fraction: Fraction = Fraction(1)
    source: str = ""
    repeat: int = 0
    narrowing: tuple[str, ...] = ()
    image_budget: int | None = None
    splits: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-".join(map(str, self.tags.values())).lower().replace("/", "_of_")

    def get_settings(self) -> dict[str, Any]:
        """What a resumed experiment must have in common with the stored one."""
        omitted = ("narrowing", "image_budget", "splits")
        fields = {key: value for key, value in dataclasses.asdict(self).items() if key not in omitted}
        return fields | {"fraction": str(self.fraction), "source": None}


@dataclasses.dataclass(frozen=True)
class Plan:
    """An experiment at one scale.

    Attributes:
        per_class: The most images to use of each class.
        departures: Sentences that tell the reader how this differs from the paper.
        splits: `"random"`, `"block"`, or `"official"` for the source's own training and test parts.
        measure_latency: Also time each network on one image.
        measure_step: Also measure the time and the memory of each network's training step.
        min_side: Square arrays of at least this side are not enlarged.
        worker_bytes: If set, networks train concurrently on a CPU, in processes that need this much memory.
        describe_data_limit: Maps the number of training images to sentences on what that number limits.
    """

    candidates: tuple[Candidate, ...]
    per_class: int | None
    departures: tuple[str, ...]
    splits: tuple[str, ...] = SPLITS
    measure_latency: bool = False
    measure_step: bool = False
    min_side: int | None = None
    worker_bytes: int = 0
    describe_data_limit: Callable[[int], tuple[str, ...]] | None = None


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`render_findings` gets the results, a caption and the directory for figures, and returns the report's
    Markdown body. `choices` are the optional fields of a `Request` that the experiment supports. One
    whose runs are no `Plan`, since they mix several sets, has `run_study` instead."""

    name: str
    summary: str
    default_source: str
    create_plan: Callable[[Request], Plan] | None
    render_findings: Renderer
    choices: tuple[str, ...] = ()
    run_study: Callable[..., Path] | None = None


def repeat_candidates(
    candidates: Iterable[Candidate], count: int | None, first_tag: int | None = None
) -> tuple[Candidate, ...]:
    """Each candidate on `count` successive seeds.

    The tag `repeat`, which names stored directories, counts from `first_tag`. With None it counts from 1, and
    the first seed has no tag.
    """

    def create_tags(index: int) -> dict[str, str | int]:
        if first_tag is None:
            return {"repeat": index + 1} if index else {}
        return {"repeat": first_tag + index}

    pairs = itertools.product(range(count or 1), candidates)
    return tuple(dataclasses.replace(x, tags=x.tags | create_tags(index), repeat=index) for index, x in pairs)


def validate_choices(kind: str, names: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    if unknown := sorted(set(names) - set(known)):
        raise InputError(f"There is no {kind} {unknown[0]!r} here. Choose from {', '.join(known)}.")
    return tuple(name for name in known if name in names)
