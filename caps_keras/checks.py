"""Argument checks shared by the layers and the models."""

import math
import numbers
from collections.abc import Collection

from caps_keras.errors import InputError

# For one weight tensor: 1 GB in float32, and about four times that in training.
MAX_WEIGHTS = 250_000_000


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def validate_sizes(name: str, value: object, rank: int) -> tuple[int, ...]:
    """A positive integer for each of `rank` axes. A single integer serves them all."""
    sizes = value if isinstance(value, tuple | list) else (value,) * rank
    if len(sizes) != rank:
        raise InputError(f"`{name}` must be an integer or {rank} integers, not {value!r}.")
    return tuple(validate_integer(name, size) for size in sizes)


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def validate_weight_count(layer: str, shape: tuple[int, ...], advice: str) -> None:
    """Reject a weight tensor of this shape, before it is allocated, if it is too large."""
    count = math.prod(shape)
    if count > MAX_WEIGHTS:
        raise InputError(
            f"{layer} would need {count:,} weights ({16 * count / 2**30:,.0f} GiB to train); "
            f"the limit is {MAX_WEIGHTS:,}. {advice}"
        )
