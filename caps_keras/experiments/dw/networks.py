"""The networks and recipes of Phong and Ribeiro's experiments. With these in common, they share runs."""

import dataclasses
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from caps_keras.experiments.plan import (
    SPLITS,
    Candidate,
    Plan,
    Request,
    Scale,
    repeat_candidates,
    validate_choices,
)
from caps_keras.training.config.recipe import Recipe

# The panels of the paper's figure 4: the image size, and the options that each adds.
PANELS: dict[str, tuple[int, dict[str, bool]]] = {
    "a": (32, {}),
    "b": (32, {"extra_conv": True}),
    "c": (32, {"extra_conv": True, "pool": True}),
    "d": (64, {"extra_conv": True, "pool": True}),
}
# Each zoo model's convolution, panel and kernel size.
MODELS = {
    f"{kind.lower()}_capsnet{form}": (kind, panel, kernel_size)
    for form, panel, kernel_size in [("", "a", 9), ("_mini", "c", 5), ("_max", "d", 9)]
    for kind in ("DW", "SC")
}
BACKBONES = ("inception_v3", "mobilenet_v1", "mobilenet_v2", "densenet201", "nasnet_mobile")
HEADS = ("mlp", "lstm")
UNPUBLISHED = (
    "The paper gives no optimiser, batch size or augmentation, so the recipes are this project's own."
)
LONG_SCHEDULE = (
    "The comparisons use a short schedule, which is the same for all networks. As in the paper, the Mini "
    "pair also has a long one, for its final accuracy. There it has 32 filters."
)
READING = (
    "No code was published. The layers' sizes are inferred from the paper's figure 1 and its size ratios, "
    "and Mini is taken to have 5x5 kernels."
)


PAPER_PER_CLASS, PAPER_TRAINING_IMAGE_COUNT = 1500, 30_450
MINI = ("c", 5)


class Budget(NamedTuple):
    """The data, the width and the recipes of one scale.

    Attributes:
        per_class: The most images to use of each class.
        filters: Of each convolution, or None for the paper's width.
        recipe: Of the capsule networks.
        head_recipe: Of the baselines' heads.
        image_budget: If set, it replaces the epochs of `recipe`; see `Candidate`.
        head_image_budget: The same for `head_recipe`.
    """

    per_class: int
    filters: int | None
    recipe: Recipe
    head_recipe: Recipe = Recipe(epochs=10, batch_size=64, learning_rate=0.001)
    image_budget: int | None = None
    head_image_budget: int | None = None

    def replace_epochs(self, epochs: int | None) -> "Budget":
        """The same budget, with the capsule networks trained for `epochs` if that is given."""
        if not epochs:
            return self
        return self._replace(recipe=dataclasses.replace(self.recipe, epochs=epochs), image_budget=None)

    def create_candidate(
        self,
        convolution: str,
        panel: str,
        kernel_size: int,
        tags: dict[str, Any],
        splits: tuple[str, ...] = (),
    ) -> Candidate:
        image_size, form = PANELS[panel]
        narrow = {"primary_dim": 8, "capsule_dim": 16, "decoder": None}
        width = {"filters": self.filters, "primary_filters": self.filters, **narrow} if self.filters else {}
        return Candidate(
            tags,
            f"{convolution.lower()}_capsnet",
            self.recipe,
            {"kernel_size": kernel_size, **form, **width},
            image_size,
            narrowing=tuple(width),
            image_budget=self.image_budget,
            splits=splits,
        )

    def create_baseline(self, name: str, tags: dict[str, Any], fraction: Fraction = Fraction(1)) -> Candidate:
        """All fractions get the epochs of the whole training set."""
        image_budget = self.head_image_budget and round(self.head_image_budget * fraction)
        return Candidate(tags, name, self.head_recipe, fraction=fraction, image_budget=image_budget)

    def create_plan(
        self, candidates: Iterable[Candidate], departures: Iterable[str], request: Request
    ) -> Plan:
        """`candidates` on the request's seeds and splits."""
        return Plan(
            repeat_candidates(candidates, request.repeats),
            self.per_class,
            (*departures, UNPUBLISHED),
            validate_choices("split", request.splits or SPLITS, SPLITS),
            worker_bytes=0 if request.scale is Scale.SMOKE else (2 if self.filters else 6) * 2**30,
            describe_data_limit=describe_data_limit,
        )

    def list_capsule_departures(self) -> tuple[str, ...]:
        narrower = (
            f"Narrower capsule networks, DW and SC alike: {self.filters} filters in each convolution "
            "in place of 512 and 256, capsules of 8 and 16 dimensions in place of 16 and 32, and no decoder."
        )
        scaled = (
            "For the capsule networks each image is standardised and the initialisers preserve variance, "
            "without which they stay at chance."
        )
        return (narrower, scaled, READING) if self.filters else (scaled, READING)


def _create_muon_recipe(epochs: int, batch_size: int, learning_rate: float, max_shift: int) -> Recipe:
    return Recipe(epochs, batch_size, learning_rate, max_shift, muon=True, weight_decay=0.01)


# The image budgets are 7 and 6 epochs, and 24 for the long schedule, on 70% of 600 images a class.
BUDGETS = {
    Scale.SMOKE: Budget(40, 16, Recipe(2, 32, 0.01), Recipe(2, 32, 0.001)),
    Scale.LAPTOP: Budget(
        PAPER_PER_CLASS,
        16,
        _create_muon_recipe(7, 64, 0.02, 0),
        image_budget=85_260,
        head_image_budget=73_080,
    ),
    Scale.PAPER: Budget(PAPER_PER_CLASS, None, _create_muon_recipe(20, 64, 0.005, 2)),
}
LONG_MINI_BUDGET = Budget(PAPER_PER_CLASS, 32, _create_muon_recipe(24, 32, 0.01, 1), image_budget=292_320)
FIXED_LAPTOP_BUDGET = Budget(200, 32, _create_muon_recipe(8, 32, 0.01, 2))
# An experiment of an earlier data version resumes with the budget that it began with.
STORED_BUDGETS = {
    (1, Scale.LAPTOP): Budget(200, 32, Recipe(8, 32, 0.01, 2)),
    (1, Scale.PAPER): Budget(PAPER_PER_CLASS, None, Recipe(20, 64, 0.001, 2)),
    (2, Scale.LAPTOP): FIXED_LAPTOP_BUDGET,
}


def select_budget(request: Request) -> Budget:
    return STORED_BUDGETS.get((request.data_version, request.scale), BUDGETS[request.scale])


def select_splits(budget: Budget, panel: str, kernel_size: int, request: Request) -> tuple[str, ...]:
    """`Candidate.splits`. Under an image budget, only the Mini pair also runs on the block split."""
    is_limited = budget.image_budget and not (request.splits or request.models)
    return ("random",) if is_limited and (panel, kernel_size) != MINI else ()


def describe_data_limit(image_count: int) -> tuple[str, ...]:
    """What `image_count` training images limit, if they are fewer than the paper's."""
    if image_count >= PAPER_TRAINING_IMAGE_COUNT:
        return ()
    return (
        f"There are {image_count:,} training images, where the paper has {PAPER_TRAINING_IMAGE_COUNT:,}. "
        "If they are frames of a video, fewer of them differ more from each other, which lowers the test "
        "accuracy at any number of epochs. A smaller test set also widens every interval.",
    )


def select_backbones(request: Request, *at_laptop_scale: str) -> tuple[str, ...]:
    defaults = {Scale.SMOKE: ("mobilenet_v2",), Scale.LAPTOP: at_laptop_scale, Scale.PAPER: BACKBONES}
    return validate_choices("backbone", request.backbones or defaults[request.scale], BACKBONES)


def describe_omissions(names: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    missing = [name for name in known if name not in names]
    return (f"Not run: {', '.join(f'`{name}`' for name in missing)}.",) if missing else ()
