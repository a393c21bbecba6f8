"""The directory that a command writes, and the record of what it takes to repeat the work."""

import contextlib
import functools
import importlib
import json
import os
import platform
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock

import caps_keras
from caps_keras import files
from caps_keras.errors import InputError
from caps_keras.machine import get_cpu_info
from caps_keras.training.storage.migrations import FORMAT_VERSION, migrate_record

ADVICE = "Choose another directory with `out`, or delete that one."


@contextlib.contextmanager
def lock_output_directory(
    directory: Path, settings: dict[str, Any], replaced_keys: Collection[str] = (), **facts: Any
) -> Iterator[dict[str, Any]]:
    """Lock `directory` for work with these settings, and yield its record, which also stores `facts`.

    A directory with anything else in it is rejected, so other work is neither resumed nor overwritten.
    Only the settings `replaced_keys` may differ from the stored ones.
    """
    check_output_directory(directory, settings, replaced_keys)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is working in {directory}.") from None
    with lock:
        record = check_output_directory(directory, settings, replaced_keys) | facts
        for temporary in list(directory.rglob(f"{files.TEMPORARY_PREFIX}*")):  # left by a killed process
            shutil.rmtree(temporary, ignore_errors=True)
        is_training = settings.get("command") not in ("inspect", "evaluate")  # those may need no backend
        if is_training and (environment := describe_environment()) not in record["environments"]:
            record["environments"].append(environment)
        write_record(directory, record)
        yield record


def check_output_directory(
    directory: Path, settings: dict[str, Any], replaced_keys: Collection[str] = ()
) -> dict[str, Any]:
    """The checks of `lock_output_directory`, which write nothing. Returns the record that it would write."""
    if not (record := read_record(directory)):
        if directory.is_file() or any(directory.glob("[!.]*")):
            raise InputError(
                f"{directory} already holds other files. Choose an empty or new directory with `out`."
            )
        return {"format": FORMAT_VERSION, "settings": settings, "environments": []}
    record["settings"] |= {key: settings[key] for key in replaced_keys}
    stored, expected = (json.loads(json.dumps(x)) for x in (record["settings"], settings))
    changed = [key for key, value in expected.items() if stored.get(key) != value]
    if "data" in changed and stored.get("command") in ("train", "cross-validate"):
        raise InputError(
            f"{directory} holds work that differs in: data. To go on from its model with these images, pass "
            "that directory as `from_model`, and choose another `out`."
        )
    if changed:
        raise InputError(f"{directory} holds work that differs in: {', '.join(changed)}. {ADVICE}")
    return record


def write_record(directory: Path, record: dict[str, Any]) -> None:
    files.write_json(directory / "settings.json", record)


def read_record(directory: Path) -> dict[str, Any] | None:
    """The contents of `settings.json` in the current format, if the directory has one."""
    if not (file := directory / "settings.json").is_file():
        return None
    try:
        record = migrate_record(files.read_json(file))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by caps_keras. {ADVICE}") from None
    if record["format"] > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a newer caps_keras. Upgrade to resume it.")
    return record


@functools.cache
def describe_environment() -> str:
    import keras

    from caps_keras.ops.hardware import describe_devices

    backend = keras.backend.backend()
    version = getattr(importlib.import_module(backend), "__version__", "")
    return (
        f"caps_keras {caps_keras.__version__}, Keras {keras.__version__} on {backend} {version}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores of {get_cpu_info().get('brand_raw', 'an unknown CPU')}, "
        f"devices {describe_devices()}"
    )
