"""Which column of a table holds the path, the label, the group and the part."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from caps_keras.datasets.labels import fold_label, normalize_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.listing import has_image_suffix
from caps_keras.datasets.readers.manifest import parse_part, split_words
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Headings without case, spaces and punctuation. An earlier pattern takes precedence.
PATH_PATTERNS = ("path", "(image|img|file)?paths?|(image|img)?file(name)?s?|(image|img)(name)?|photo")
ID_PATTERNS = ("(image|img|file|photo|isic)(id|index)", "id(code)?")
LABEL_PATTERNS = (
    "label",
    "labels?|class(name|label)?|category|target",
    "labelname|categoryname|classes|choices?|tags|dx|diagnosis|breed|species",
    "(label|class|category)(id|index)|.+labels?",
)
GROUP_PATTERNS = ("group", "(group|signer|patient|subject|person|video)(id)?")
# These, and any other id, are the group only if their values repeat.
REPEATED_GROUP_PATTERN = (
    "(lesion|study|case|series|session|participant|slide|scan|exam|writer|user)(u?id|no|number)"
)
PART_PATTERNS = ("part", "(data|dataset|traintest)?split|partition|set|subset")
# A 0/1 column that marks the images of one part, and a column of folds, which names no part.
PART_FLAG_PATTERN, FOLD_PATTERN = (
    "is(train|training|val|valid|validation|test)(ing)?(set|image)?",
    "(k|cv)?fold(id)?",
)
PIXEL_PATTERN = r"(pixel|pix|px)?\d+|\d+x\d+"
MIN_PIXEL_COUNT = 16
BINARY_VALUES = {"0": False, "1": True, "false": False, "true": True}


class UnlabelledTableError(InputError):
    """A file is not a table of labels."""


@dataclasses.dataclass(frozen=True)
class Columns:
    """Column indices by role. Several `labels` are 0/1 columns, one for each class.

    Attributes:
        is_label_inferred: The label column has no known heading, and is the only one left.
        is_group_optional: The group column may have empty cells.
    """

    path: int | None
    labels: list[int]
    group: int | None
    part: int | None
    pixels: list[int]
    is_label_inferred: bool
    is_group_optional: bool


def is_image_path(cell: str) -> bool:
    return has_image_suffix(cell) and "://" not in cell


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))


def _match_headings(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The indices of the headings that match the first pattern that matches any."""
    keys = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
    matches = ([index for index, key in enumerate(keys) if re.fullmatch(p, key)] for p in patterns)
    return next(filter(None, matches), [])


def _find_heading(header: Sequence[str], name: str) -> list[int]:
    exact = [index for index, heading in enumerate(header) if heading == name]
    return exact or [index for index, heading in enumerate(header) if fold_label(heading) == fold_label(name)]


def _find_pixel_columns(header: Sequence[str]) -> list[int]:
    indices = _match_headings(header, [PIXEL_PATTERN])
    # A row of values is numbers only, but a header also names the label.
    is_header = MIN_PIXEL_COUNT <= len(indices) < sum(map(bool, header))
    return indices if is_header and not _match_headings(header, PATH_PATTERNS) else []


def find_label_headings(header: Sequence[str]) -> list[int]:
    return _match_headings(header, LABEL_PATTERNS)


def has_path_heading(header: Sequence[str], options: ReadOptions) -> bool:
    if options.path_column:
        return bool(_find_heading(header, options.path_column))
    return bool(_match_headings(header, PATH_PATTERNS + ID_PATTERNS))


def is_complete_header(header: Sequence[str], options: ReadOptions) -> bool:
    """Whether `header` is certain to be one: it names both the images and their labels."""
    if any(map(is_image_path, header)):
        return False
    has_label = _match_headings(header, LABEL_PATTERNS) and sum(map(bool, header)) > 1
    return bool(_find_pixel_columns(header) or (has_label and has_path_heading(header, options)))


def select_columns(
    file: Path, frame: pd.DataFrame, options: ReadOptions, needs_label: bool = True
) -> Columns:
    """Without `needs_label`, only the path, the part and the group are looked for."""
    options = options if needs_label else dataclasses.replace(options, label_pattern=".", label_column=None)
    headings = list(frame.columns)
    # A heading is blanked here once its column has a role.
    free = headings.copy()

    def take_column(indices: list[int], role: str) -> int | None:
        if len(indices) > 1:
            names = " and ".join(repr(headings[index]) for index in indices)
            raise InputError(
                f"{file} has {len(indices)} columns for the {role}: {names}. Select one with `{role}_column`."
            )
        for index in indices:
            free[index] = ""
        return indices[0] if indices else None

    def take_option(name: str | None, role: str) -> int | None:
        if name and not _find_heading(free, name):
            raise UnlabelledTableError(
                f"{file} has no column {name!r} for `{role}_column`, only: {_format_headings(headings)}."
            )
        return take_column(_find_heading(free, name), role) if name else None

    def find_non_binary(index: int) -> pd.Series:
        cells = frame.iloc[:, index]
        return cells[
            cells.isin([cell for cell in cells.unique() if cell and fold_label(cell) not in BINARY_VALUES])
        ]

    def is_binary(index: int) -> bool:
        return bool((frame.iloc[:, index] != "").any()) and find_non_binary(index).empty

    path = take_option(options.path_column, "path")
    group = None if options.group_column == "none" else take_option(options.group_column, "group")
    part = None if options.part_column == "none" else take_option(options.part_column, "part")
    if not options.part_column:
        part = take_column(_match_headings(free, [PART_FLAG_PATTERN])[:1], "part")
    label_names = [options.label_column] if options.label_column else []
    if options.label_column and not _find_heading(free, options.label_column):
        label_names = options.label_column.split(",")
    labels = [index for name in label_names if (index := take_option(name, "label")) is not None]
    pixels = [] if options.path_column else _find_pixel_columns(free)
    if pixels and any(map(is_image_path, frame.iloc[0])):
        pixels = []
    for index in pixels:
        free[index] = ""
    if path is None and not pixels:
        by_content = [i for i, cell in enumerate(frame.iloc[0]) if is_image_path(cell)]
        indices = _match_headings(free, PATH_PATTERNS) or by_content or _match_headings(free, ID_PATTERNS)
        indices = [index for index in indices if index in by_content] or indices
        if (path := take_column(indices, "path")) is None:
            raise UnlabelledTableError(f"{file} has no column of paths. Select it with `path_column`.")

    needs_label = not labels and not options.label_pattern
    if needs_label and file.name != "_classes.csv":  # there, "label" is the name of a class
        indices = _match_headings(free, LABEL_PATTERNS)
        labels = [] if (label := take_column(indices, "label")) is None else [label]
    if needs_label and not labels:
        # A 0/1 column named "person" is a class, not a group.
        binary = [i for i, name in enumerate(free) if name and not _is_id(name) and is_binary(i)]
        labels = binary if len(binary) > 1 else []
        for index in labels:
            free[index] = ""
    if part is None and not options.part_column:
        by_content = [index for index, name in enumerate(free) if name and _holds_parts(frame.iloc[:, index])]
        part = take_column(_match_headings(free, PART_PATTERNS) or by_content, "part")
    if not options.group_column and not options.group_pattern:
        group = take_column(_select_coarsest(frame, _match_headings(free, GROUP_PATTERNS)), "group")

    remaining = [index for index, name in enumerate(free) if name and not _is_id(name)]
    is_label_inferred = needs_label and not labels
    if is_label_inferred:
        labels = remaining or [index for index, name in enumerate(free) if name and not pixels]
    if needs_label and len(labels) > 1 and remaining and not is_label_inferred:
        invalid = [
            f" has {cell!r} on line {line}" for line, cell in find_non_binary(remaining[0])[:1].items()
        ]
        raise UnlabelledTableError(
            f"{file} has 0/1 columns, but {headings[remaining[0]]!r}{''.join(invalid) or ' is empty'}. "
            "Correct it, or list the class columns with commas in `label_column`."
        )
    if is_label_inferred and len(labels) != 1:
        raise UnlabelledTableError(
            f"{file} has no column named label, only: {_format_headings(headings)}. "
            "Select it with `label_column`, or list the 0/1 columns there with commas."
        )
    is_group_optional = group is None or bool(options.group_column)
    if group is None and not options.group_column and not options.group_pattern:
        names = ["" if index in labels else name for index, name in enumerate(free)]
        group = take_column(_select_coarsest(frame, _find_repeated_ids(frame, names, labels)), "group")
    columns = Columns(path, labels, group, part, pixels, is_label_inferred, is_group_optional)
    _reject_unused_columns(
        file, frame, ["" if i in labels else x for i, x in enumerate(free)], columns, options
    )
    return columns


def _reject_unused_columns(
    file: Path, frame: pd.DataFrame, free: list[str], columns: Columns, options: ReadOptions
) -> None:
    """A column that looks like labels, parts or groups must follow from the used one, or an option."""
    frame = frame.set_axis(range(len(free)), axis=1)
    for index in (index for index, name in enumerate(free) if name and frame[index].nunique() > 1):
        heading, role = [free[index]], None
        if _match_headings(heading, LABEL_PATTERNS) and not (options.label_column or options.label_pattern):
            role = None if _is_functionally_dependent(frame, columns.labels, index) else "label"
        elif _match_headings(heading, [*PART_PATTERNS, PART_FLAG_PATTERN, FOLD_PATTERN]) or _holds_parts(
            frame[index]
        ):
            is_implied = columns.part is not None and _is_functionally_dependent(frame, [columns.part], index)
            role = None if options.part_column or is_implied or index == columns.group else "part"
        elif (
            _match_headings(heading, [*GROUP_PATTERNS, REPEATED_GROUP_PATTERN]) and columns.group is not None
        ):
            is_nested = _is_functionally_dependent(frame[frame[index] != ""], [index], columns.group)
            role = None if options.group_column or is_nested else "group"
        if role:
            advice = ' Folds can be `group_column`, and `part_column="none"` ignores it.'
            raise InputError(
                f"The column {free[index]!r} of {file} looks like {role}s, and would not be used. "
                f"Select the column of {role}s with `{role}_column`.{advice * (role == 'part')}"
            )


def _holds_parts(cells: pd.Series) -> bool:
    values = [x for x in cells.unique() if x]
    return (
        1 < len(values) < 10
        and all(parse_part(x) and not is_image_path(x) for x in values)
        and len(set(map(parse_part, values))) > 1
    )


def _format_headings(headings: Sequence[str]) -> str:
    return ", ".join(filter(None, headings[:12])) + (", ..." if len(headings) > 12 else "")


def _is_id(heading: str) -> bool:
    is_known = _match_headings([heading], [REPEATED_GROUP_PATTERN])
    return bool(is_known) or split_words(heading)[-1:] in (["id"], ["uid"], ["uuid"])


def _is_functionally_dependent(frame: pd.DataFrame, keys: list[int], value: int) -> bool:
    """Whether rows that are equal in the columns `keys` are equal in the column `value`."""
    return len(frame.iloc[:, keys].drop_duplicates()) == len(frame.iloc[:, [*keys, value]].drop_duplicates())


def _find_repeated_ids(frame: pd.DataFrame, names: list[str], labels: list[int]) -> list[int]:
    frame = frame.set_axis(range(len(names)), axis=1)
    repeated = [
        index
        for index, name in enumerate(names)
        if _is_id(name) and frame[index][frame[index] != ""].map(normalize_label).duplicated().any()
    ]
    known = [index for index in repeated if _match_headings([names[index]], [REPEATED_GROUP_PATTERN])]
    # An id that follows from the label, such as breed_id, is a code for the class.
    return known or [
        index for index in repeated if not (labels and _is_functionally_dependent(frame, labels, index))
    ]


def _select_coarsest(frame: pd.DataFrame, indices: list[int]) -> list[int]:
    """The column whose groups contain those of all the others, if there is one; else `indices`."""
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    coarsest = [
        i for i in indices if all(i == j or _is_functionally_dependent(frame, [j], i) for j in indices)
    ]
    return coarsest[:1] or indices
