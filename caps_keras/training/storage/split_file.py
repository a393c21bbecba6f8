"""`split.csv`: each image's part in a run."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from caps_keras import spreadsheet, tasks
from caps_keras.datasets import ImageData, Partition
from caps_keras.datasets.decoding import cache
from caps_keras.datasets.duplicates import clusters
from caps_keras.datasets.sources import ScannedSource
from caps_keras.datasets.splitting.partitions import RANDOM_SPLIT_NOTE, list_divided_groups
from caps_keras.errors import InputError
from caps_keras.inference import lineage
from caps_keras.inference.model_files import Model, find_model_file
from caps_keras.training.storage.migrations import get_data_version
from caps_keras.training.storage.run_directory import RunDirectory

SPLIT_FILE = "split.csv"


def write_split(directory: Path, data: ImageData, partition: Partition) -> None:
    columns = {"image": data.list_image_names(), "label": tasks.create_task(data).format_labels(data.labels)}
    hashes = [f"x{value:016x}" for value in clusters.hash_images(data.images).tolist()]
    table = pd.DataFrame(columns | {"part": partition.parts, "fingerprint": hashes})
    if partition.units is not None:
        table["unit"] = np.unique(partition.units, return_inverse=True)[1]
    spreadsheet.write_csv(table, directory / SPLIT_FILE)


def read_split(directory: RunDirectory) -> pd.DataFrame:
    """The columns `part`, `fingerprint` and perhaps `unit`, verified against the run's settings."""
    file, record = directory.path / SPLIT_FILE, directory.record
    try:
        table = pd.read_csv(file, dtype=str, usecols=lambda name: name in ("part", "fingerprint", "unit"))
        if not {"part", "fingerprint"} <= set(table):
            raise ValueError("it lacks the column part or fingerprint.")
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
        # Folds train on the source's validation images, and earlier versions moved images to training.
        is_exempt = is_version_1 or (get_data_version(settings) == 2 and settings.get("initial weights"))
        held_out = ["test"] if directory.path.name.startswith("fold-") else ["validation", "test"]
        has_leak = ((parts == "train") & np.isin(data.parts, held_out)).any() and not is_exempt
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
    keys = None if is_version_1 or method == "random" else _parse_hashes(table)
    units = table.unit.factorize()[0] if "unit" in table else None
    return Partition(parts, tuple(notes[start:]), sort_keys=keys, units=units)


def read_lineage(model: Any, origin: Model) -> lineage.Lineage:
    """That of `model`, which was opened from `origin`. Before version 0.4, only its run directory had it."""
    if stored := getattr(model, "lineage", None):
        return dict(stored)
    directory = find_model_file(origin).parent if isinstance(origin, str | os.PathLike) else None
    if not (directory and (directory / SPLIT_FILE).is_file()):
        return {}
    split = read_split(RunDirectory(directory))
    return lineage.encode_hashes(_parse_hashes(split[split.part == "train"]))


def _parse_hashes(table: pd.DataFrame) -> np.ndarray:
    return np.array([int(text[1:], 16) for text in table.fingerprint], "uint64")


def fingerprint_parts(parts: np.ndarray) -> str:
    return cache.compute_fingerprint(parts.tolist())
