"""Showing how a source is understood, before any training."""

import os
from typing import Any

from caps_keras import datasets, tasks
from caps_keras.datasets import Partition
from caps_keras.datasets.duplicates.clusters import find_duplicates
from caps_keras.datasets.sources import ScannedSource, Source, validate_output_directory
from caps_keras.errors import InputError
from caps_keras.reports.inspection import Inspection
from caps_keras.training.storage.output_directory import lock_output_directory

SAMPLE_SIZE = 96


def inspect(
    source: Source, out: str | os.PathLike[str] | None = None, seed: int = 0, **options: Any
) -> Inspection:
    """What `train` would read from `source`, and how it would split it with `seed`.

    Args:
        source: Labelled images, as `datasets.load` takes them.
        out: A directory for `report.html`, which shows sample images of each class.
        seed: Of the split.
        **options: The fields of `datasets.ReadOptions`.

    Returns:
        The classes, sizes, duplicates and parts. Printing it shows all of them.

    Raises:
        InputError: If the source is missing, ambiguous or unreadable.

    Examples:
        >>> import numpy as np
        >>> inspect((np.zeros((4, 8, 8), "uint8"), ["a", "a", "b", "b"])).classes.index.tolist()
        ['a', 'b']
    """
    directory = None if out is None else validate_output_directory(out, source)
    data = (scanned := ScannedSource(source, min_classes=1, **options)).thumbnails
    try:
        partition = datasets.partition(data, seed=seed)
    except InputError as error:
        partition = Partition(data.parts, (f"It cannot be split: {error}",))
    duplicates = partition.duplicates or find_duplicates(data)
    inspection = Inspection(scanned.name, data, tasks.create_task(data), partition, duplicates)
    if directory:
        images = scanned.open_images(SAMPLE_SIZE, min_side=1).images
        with lock_output_directory(directory, {"command": "inspect"}):
            inspection.write_report(directory, images)
    return inspection
