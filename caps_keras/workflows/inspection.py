"""Showing how a source is understood, before any training."""

import os
from typing import Any

from caps_keras import datasets, tasks
from caps_keras.datasets import Partition
from caps_keras.datasets.duplicates import find_duplicates
from caps_keras.datasets.sources import Source, get_source_name
from caps_keras.errors import InputError
from caps_keras.reports.inspection import Inspection
from caps_keras.training.output_directory import lock_output_directory
from caps_keras.workflows.partitioned_source import load_thumbnails, validate_output_directory

SAMPLE_SIZE = 96


def inspect(
    source: Source, out: str | os.PathLike[str] | None = None, seed: int = 0, **options: Any
) -> Inspection:
    """What `train` would read from `source`, and how it would split it with `seed`.

    Args:
        out: A directory for `report.html`, which shows sample images of each class.
        **options: The fields of `datasets.ReadOptions`.
    """
    directory = None if out is None else validate_output_directory(out, source)
    data = load_thumbnails(source, min_classes=1, **options)
    try:
        partition = datasets.partition(data, seed=seed)
    except InputError as error:
        partition = Partition(data.parts, (f"It cannot be split: {error}",))
    duplicates = partition.duplicates or find_duplicates(data)
    inspection = Inspection(get_source_name(source), data, tasks.create_task(data), partition, duplicates)
    if directory:
        images = datasets.stream(source, SAMPLE_SIZE, min_side=1, min_classes=1, **options).images
        with lock_output_directory(directory, {"command": "inspect"}):
            inspection.write_report(directory, images)
    return inspection
