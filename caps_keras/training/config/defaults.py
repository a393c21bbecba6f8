"""The recipe that follows from the model, the amount of data, the user's options and any stored run."""

import dataclasses
import math

from caps_keras.errors import InputError
from caps_keras.models.spec import ModelSpec, TrainingDefaults
from caps_keras.training.config.recipe import DISTORTIONS, Recipe
from caps_keras.training.options import TrainOptions

SMALL_IMAGE_COUNT, LARGE_IMAGE_COUNT = 500, 10_000
# Many classes get more epochs only until the run has shown this many images of each.
MAX_IMAGES_PER_CLASS = 500
# The fields of a recipe that each option sets.
OPTION_FIELDS = {
    name: (name,)
    for name in ("epochs", "batch_size", "learning_rate", "mixed_precision", "mirror", "hard_epochs")
} | {"augmentation": ("max_shift", "distortion")}


def create_recipe(
    spec: ModelSpec, options: TrainOptions, image_count: int, class_count: int, side: int
) -> Recipe:
    defaults, is_small = spec.training, image_count < LARGE_IMAGE_COUNT
    epochs = options.epochs or _select_epochs(defaults, image_count, class_count)
    has_large_inputs = side > defaults.max_large_batch_side
    batch_size = options.batch_size or (
        16 if image_count < SMALL_IMAGE_COUNT else 32 if is_small or has_large_inputs else 128
    )
    learning_rate = options.learning_rate or _select_learning_rate(defaults, image_count)
    if options.hard_epochs > epochs:
        raise InputError(f"`hard_epochs` is {options.hard_epochs}, but the run has only {epochs} epochs.")
    augmentation = options.augmentation or (
        defaults.small_data_augmentation if is_small else defaults.large_data_augmentation
    )
    return Recipe(
        epochs,
        batch_size,
        learning_rate,
        max_shift=round(side / 16) if augmentation == "shifts" else 0,
        mirror=options.mirror,
        hard_epochs=options.hard_epochs,
        balanced=True,
        distortion=DISTORTIONS.get(augmentation),
        muon=defaults.muon,
        weight_decay=defaults.weight_decay,
        mixed_precision=bool(options.mixed_precision),
    )


def _select_epochs(defaults: TrainingDefaults, image_count: int, class_count: int) -> int:
    min_epochs, max_epochs = defaults.epoch_range
    if image_count < LARGE_IMAGE_COUNT:
        epochs_per_class = min(defaults.epochs_per_class, MAX_IMAGES_PER_CLASS / image_count)
        min_epochs = min(2 * min_epochs, max(min_epochs, round(epochs_per_class * class_count)))
    return min(max_epochs, max(min_epochs, round(defaults.image_budget / image_count)))


def _select_learning_rate(defaults: TrainingDefaults, image_count: int) -> float:
    rate = round(defaults.learning_rate * math.sqrt(image_count / SMALL_IMAGE_COUNT), 5)
    return max(defaults.learning_rate, min(rate, defaults.max_learning_rate or 0))


def resume_recipe(stored: Recipe, requested: Recipe, options: TrainOptions) -> Recipe:
    """`stored`, with the fields of `requested` that `options` sets. Defaults may differ between machines."""
    names = [
        f for name, fields in OPTION_FIELDS.items() if getattr(options, name) is not None for f in fields
    ]
    return dataclasses.replace(stored, **{name: getattr(requested, name) for name in names})
