"""The reader of tables with a label column and a column for each pixel of a square grey image."""

import math
from collections.abc import Sequence

import numpy as np

from caps_keras.datasets.labels import encode_labels
from caps_keras.datasets.options import PATTERN_OPTIONS, ReadOptions
from caps_keras.datasets.readers.arrays import convert_arrays
from caps_keras.datasets.readers.manifest import encode_groups
from caps_keras.datasets.readers.tables.table import Table
from caps_keras.datasets.record import ImageData
from caps_keras.errors import InputError


def load_pixel_tables(tables: Sequence[tuple[Table, str | None]], options: ReadOptions) -> ImageData:
    """Read tables, each paired with its default part."""
    options.reject_options(PATTERN_OPTIONS, "a table of pixels has no file names")
    first = tables[0][0]
    label_names = [names for table, _ in tables for names in table.read_labels(options.label_separator)]
    parts = [part or "train" for table, default in tables for part in table.read_parts(default)]
    declared_classes = first.label_headings if len(first.label_headings) > 1 else ()
    labels, class_names = encode_labels(label_names, parts, declared_classes, options.has_label_separator)
    try:
        images = convert_arrays({table.file.name: _read_pixels(table) for table, _ in tables}, options)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot use {first.file}: {error}") from error
    layouts, notes = zip(*(table.describe() for table, _ in tables), strict=True)
    return ImageData(
        labels=labels,
        parts=np.array(parts),
        class_names=class_names,
        notes=sum(dict.fromkeys(notes), ()),
        groups=encode_groups([group for table, _ in tables for group in table.read_groups()]),
        layout=f"T{'; '.join(layouts)[1:]}.",
        **images,
    )


def _read_pixels(table: Table) -> np.ndarray:
    import pandas as pd

    cells = table.frame.iloc[:, table.columns.pixels].to_numpy()
    if (side := math.isqrt(cells.shape[1])) ** 2 != cells.shape[1]:
        raise InputError(
            f"{table.file} has {cells.shape[1]:,} pixel columns, which is not a square number. "
            "Save colour or non-square images as an .npz file."
        )
    codes, distinct = pd.factorize(cells.ravel())
    numbers = pd.to_numeric(distinct, errors="coerce")
    values = np.asarray(numbers, "float32")[codes].reshape(cells.shape)
    if not (is_valid := np.isfinite(values)).all():
        first_invalid = pd.Series(cells[np.arange(len(cells)), is_valid.argmin(1)], table.frame.index)
        table.reject_rows(
            pd.Series(~is_valid.all(1), table.frame.index), "a pixel must be a number", first_invalid
        )
    is_integral = (numbers == np.round(numbers)).all()
    return np.asarray(values, "int32" if is_integral else "float32").reshape(-1, side, side, 1)
