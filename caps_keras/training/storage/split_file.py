"""`split.csv`: each image's part in a run."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd

from caps_keras import spreadsheet, tasks
from caps_keras.datasets import ImageData, Partition
from caps_keras.datasets.decoding import cache
from caps_keras.datasets.duplicates import clusters
from caps_keras.datasets.sources import ScannedSource
from caps_keras.datasets.splitting.partitions import RANDOM_SPLIT_NOTE, list_divided_groups
from caps_keras.errors import InputError
from caps_keras.inference.model_files import Model, find_model_file
from caps_keras.training.storage.migrations import get_data_version
from caps_keras.training.storage.run_directory import RunDirectory

SPLIT_FILE = "split.csv"


def write_split(directory: Path, data: ImageData, partition: Partition) -> None:
    columns = {"image": data.list_image_names(), "label": tasks.create_task(data).format_labels(data.labels)}
    table = pd.DataFrame(columns | {"part": partition.parts, "fingerprint": hash_images(data)})
    spreadsheet.write_csv(table, directory / SPLIT_FILE)


def read_split(directory: RunDirectory) -> pd.DataFrame:
    """The columns `part` and `fingerprint`, verified against the run's settings."""
    file, record = directory.path / SPLIT_FILE, directory.record
    try:
        table = pd.read_csv(file, dtype=str, usecols=["part", "fingerprint"])
        if record and record["settings"].get("split") != fingerprint_parts(table.part.to_numpy()):
            raise ValueError("its rows are not those that the run wrote.")
    except (OSError, ValueError) as error:
        raise InputError(f"{file} is damaged: {error} Restore it from a backup, or train again.") from error
    return table


def read_partition(
    directory: RunDirectory, source: ScannedSource, method: str, seed: int
) -> Partition | None:
    """The split of the run in `directory`, if that run has this source, split method and seed.

    A split that is damaged or contradicts the source also gives None, since a new one may equal the stored
    fingerprint. For data version 1, which no splitter reproduces, it raises `InputError`.
    """
    notes, settings, data = directory.record.get("notes", ()), directory.settings, source.thumbnails
    stored_method = "random" if RANDOM_SPLIT_NOTE in notes else "safe"
    if not notes or (stored_method, settings["seed"], settings["data"]) != (method, seed, source.digest):
        return None
    is_version_1 = get_data_version(settings) == 1
    try:
        parts = np.array((table := read_split(directory)).part, str)
        has_leak = ((parts == "train") & (data.parts != "train")).any() and not is_version_1
        if method == "safe" and (
            has_leak or (data.groups is not None and list_divided_groups(data.groups, parts))
        ):
            raise InputError(
                f"{directory.path / SPLIT_FILE} has a split without those groups. Choose another `out`."
            )
    except InputError:
        if is_version_1:
            raise
        return None
    start = next(index for index, note in enumerate(notes) if note.startswith("Split: "))
    keys = np.array([int(text[1:], 16) for text in table.fingerprint], "uint64")
    return Partition(
        parts, tuple(notes[start:]), sort_keys=None if is_version_1 or method == "random" else keys
    )


def read_trained_hashes(model: Model) -> list[str]:
    """`hash_images` of the training images of `model`, if it lies in its run directory."""
    directory = None if isinstance(model, keras.Model) else find_model_file(model).parent
    if not (directory and (directory / SPLIT_FILE).is_file()):
        return []
    split = read_split(RunDirectory(directory))
    return list(split.fingerprint[split.part == "train"])


def fingerprint_parts(parts: np.ndarray) -> str:
    return cache.compute_fingerprint(parts.tolist())


def hash_images(data: ImageData) -> list[str]:
    return [f"x{value:016x}" for value in clusters.hash_images(data.images).tolist()]
