"""Whether the cells of a label column hold one class each, several, or measured values."""

import ast
import contextlib
import re
from collections.abc import Collection, Sequence

from caps_keras.datasets.labels import normalize_label
from caps_keras.datasets.readers.tables.columns import is_number

SEPARATORS = "|;, "
# Fractional labels are classes, such as grades, if there are at most this many and each has a few rows.
MAX_FRACTIONAL_CLASSES, MIN_ROWS_PER_FRACTIONAL_CLASS = 10, 3


def parse_list(cell: str) -> tuple[str, ...] | None:
    """The labels in a cell such as `["a", "b"]` or Label Studio's `{"choices": ["a"]}`, or None."""
    if cell.startswith(("[", "{")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(cell)
            items = value.get("choices") if isinstance(value, dict) else value
            if isinstance(items, list) and all(isinstance(x, str | int) for x in items):
                return tuple(str(x).strip() for x in items)
    return None


def split_cell(cell: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def find_separator(cells: Collection[str]) -> str | None:
    """What separates the labels in the distinct `cells`, if they are combinations of other whole cells.

    Raises:
        ValueError: If they may be combinations or names.
    """
    for separator in SEPARATORS:
        combinations = {cell: x for cell in sorted(cells) if len(x := split_cell(cell, separator)) > 1}
        labels = {label for x in combinations.values() for label in x}
        # One name such as "apple pie", beside "apple" and "pie", is no proof.
        if len(combinations) > (separator in ", ") and labels <= set(cells):
            return separator
        is_recombined = len(combinations) > len(labels) or (separator in "|;" and labels & set(cells))
        for cell, x in combinations.items():
            if is_recombined or set(x) <= set(cells):
                raise ValueError(
                    f"{cell!r} may be one class or several. Pass {separator!r} as `label_separator` for "
                    'several, or `label_separator="none"` for one.'
                )
    return None


def list_measurements(cells: Sequence[str]) -> list[str]:
    """The fractions in `cells`, if they are too many to be classes."""
    values = list(dict.fromkeys(map(normalize_label, dict.fromkeys(cells))))
    numbers = list(filter(is_number, values))
    limit = min(MAX_FRACTIONAL_CLASSES, len(cells) / MIN_ROWS_PER_FRACTIONAL_CLASS)
    is_many = len(numbers) > max(limit, len(values) / 2)
    return [value for value in numbers if is_many and re.search(r"[.,]\d*[1-9]|[eE]-", value)]
