"""The recipes and scales that Shiri and Baniasadi's experiments share."""

import dataclasses
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from caps_keras.experiments.plan import Candidate, Plan, Request, Scale, repeat_candidates
from caps_keras.training.config.recipe import Recipe

CHOICES = ("epochs", "repeats")
PUBLISHED = Recipe(epochs=100, batch_size=128, learning_rate=0.001, max_shift=2, decay=0.96)
SHORT = Recipe(epochs=3, batch_size=128, learning_rate=0.005, max_shift=2, muon=True, weight_decay=0.01)
SMOKE_WIDTH = {"filters": 8, "primary_filters": 16}
INTERPRETATION = (
    "Routing follows the paper's text and not its code, each image is standardised, and the initial weights "
    "preserve variance. Weights include the decoder, as in the paper."
)
SHIFTS = (
    "The paper mentions no augmentation. The random shifts, of 2 pixels there, are from the authors' code."
)
# The paper's table 3 has 50,000 of Fashion-MNIST's 60,000 training images.
FASHION, FASHION_FRACTION = "fashion_mnist", Fraction(5, 6)
FASHION_NOTE = (
    "The paper's table 3 has 50,000 Fashion-MNIST training images, and the authors' code all 60,000."
)


class Network(NamedTuple):
    """`tags` distinguish it from the experiment's other networks."""

    model: str
    tags: dict[str, Any]
    options: dict[str, Any]


def create_cfc_plan(
    request: Request,
    networks: Iterable[Network],
    *,
    hard: bool = False,
    laptop_width: dict[str, int] | None = None,
    laptop_per_class: int | None = 600,
    image_size: int = 32,
    adjust: Callable[[Recipe], Recipe] = lambda recipe: recipe,
) -> Plan:
    """Each network on each of the request's sources, as often as the scale repeats it."""
    paper = request.scale is Scale.PAPER
    width = {Scale.SMOKE: SMOKE_WIDTH, Scale.LAPTOP: laptop_width}.get(request.scale) or {}
    per_class = {Scale.SMOKE: 30, Scale.LAPTOP: laptop_per_class}.get(request.scale)
    recipe, repeats = adjust(_create_recipe(request, hard)), request.repeats or (5 if paper else 1)
    follows_table_3 = bool(recipe.decay) and request.data_version > 1
    candidates = tuple(
        Candidate(
            {"data": Path(source).name, **tags},
            model,
            recipe,
            {**width, **options},
            image_size,
            FASHION_FRACTION if follows_table_3 and Path(source).stem == FASHION else Fraction(1),
            source,
            narrowing=tuple(key for key in width if key not in options),
        )
        for model, tags, options in networks
        for source in request.list_sources()
    )
    narrowed = " and ".join(f"`{key}={n}`" for key, n in width.items() if key in candidates[0].narrowing)
    departures = {
        INTERPRETATION: True,
        SHIFTS: recipe.max_shift <= PUBLISHED.max_shift,
        f"{FASHION_NOTE} This run {'follows the table' if follows_table_3 else 'draws on all'}.": any(
            Path(source).stem == FASHION for source in request.list_sources()
        ),
        f"Narrower networks: {narrowed} in place of 256.": width,
        f"At most {per_class} images a class.": per_class,
        "A short recipe in place of the paper's 100 epochs a phase.": not recipe.decay,
        "The hard epochs also raise the weight of absent classes to 0.8, as the authors' code does.": (
            recipe.hard_epochs
        ),
        f"{repeats} run{'s' * (repeats > 1)} of each network in place of 5.": repeats != 5,
    }
    applicable = tuple(sentence for sentence, applies in departures.items() if applies)
    return Plan(
        repeat_candidates(candidates, repeats, first_tag=1), per_class, applicable, ("official",), min_side=28
    )


def _create_recipe(request: Request, hard: bool) -> Recipe:
    if request.scale is Scale.PAPER and not request.epochs:
        return dataclasses.replace(PUBLISHED, epochs=200, hard_epochs=100) if hard else PUBLISHED
    epochs = request.epochs or (2 if request.scale is Scale.SMOKE else SHORT.epochs)
    # A few passes over all the data hardly overfit, and need less shifting.
    changes = {Scale.SMOKE: {"batch_size": 32}, Scale.PAPER: {"max_shift": 1 if epochs < 10 else 2}}
    hard_epochs = (epochs + 1) // 3 if hard else 0
    overrides: dict[str, Any] = changes.get(request.scale, {})
    return dataclasses.replace(SHORT, epochs=epochs, hard_epochs=hard_epochs, **overrides)
