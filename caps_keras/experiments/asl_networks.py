"""The networks and recipes of Phong and Ribeiro's experiments. With these in common, they share runs."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from caps_keras.experiments.plan import Candidate, Request, Scale, validate_choices
from caps_keras.training.recipe import Recipe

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
READING = (
    "No code was published. The layers' sizes are inferred from the paper's figure 1 and its size ratios, "
    "and Mini is taken to have 5x5 kernels."
)


class Budget(NamedTuple):
    """What a scale can afford. `filters` is None for the paper's width."""

    per_class: int
    filters: int | None
    recipe: Recipe
    head_recipe: Recipe = Recipe(epochs=10, batch_size=64, learning_rate=0.001)

    def replace_epochs(self, epochs: int | None) -> "Budget":
        """The same budget, with the capsule networks trained for `epochs` if that is given."""
        return self._replace(recipe=dataclasses.replace(self.recipe, epochs=epochs or self.recipe.epochs))

    def create_candidate(
        self, convolution: str, panel: str, kernel_size: int, tags: dict[str, Any]
    ) -> Candidate:
        image_size, form = PANELS[panel]
        narrow = {"primary_dim": 8, "capsule_dim": 16, "decoder": None}
        width = {"filters": self.filters, "primary_filters": self.filters, **narrow} if self.filters else {}
        model = f"{convolution.lower()}_capsnet"
        options = {"kernel_size": kernel_size, **form, **width}
        return Candidate(tags, model, self.recipe, options, image_size, narrowing=tuple(width))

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

    def list_data_departures(self) -> tuple[str, ...]:
        fewer = f"At most {self.per_class} images a class in place of 1,500."
        return (fewer, UNPUBLISHED) if self.per_class < 1500 else (UNPUBLISHED,)


BUDGETS = {
    Scale.SMOKE: Budget(40, 16, Recipe(2, 32, 0.01), Recipe(2, 32, 0.001)),
    Scale.LAPTOP: Budget(200, 32, Recipe(epochs=8, batch_size=32, learning_rate=0.01, max_shift=2)),
    Scale.PAPER: Budget(1500, None, Recipe(epochs=20, batch_size=64, learning_rate=0.001, max_shift=2)),
}
MUON_RATES = {Scale.LAPTOP: 0.01, Scale.PAPER: 0.005}


def select_budget(request: Request) -> Budget:
    """Experiments of data version 1 train with Adam alone."""
    budget = BUDGETS[request.scale]
    if request.data_version == 1 or request.scale is Scale.SMOKE:
        return budget
    rate = MUON_RATES[request.scale]
    recipe = dataclasses.replace(budget.recipe, learning_rate=rate, muon=True, weight_decay=0.01)
    return budget._replace(recipe=recipe)


def select_backbones(request: Request, *at_laptop_scale: str) -> tuple[str, ...]:
    defaults = {Scale.SMOKE: ("mobilenet_v2",), Scale.LAPTOP: at_laptop_scale, Scale.PAPER: BACKBONES}
    return validate_choices("backbone", request.backbones or defaults[request.scale], BACKBONES)


def describe_omissions(names: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    missing = [name for name in known if name not in names]
    return (f"Not run: {', '.join(f'`{name}`' for name in missing)}.",) if missing else ()
