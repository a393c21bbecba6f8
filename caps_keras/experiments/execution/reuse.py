"""Copying a run that another experiment has finished. The cache has the path of each one."""

import shutil
from pathlib import Path

from caps_keras import files
from caps_keras.datasets.decoding import cache
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.storage.output_directory import describe_environment
from caps_keras.training.storage.run_directory import RunDirectory


def compute_key(config: RunConfig, input_fingerprint: str) -> str:
    """A fingerprint of all that determines the run's result."""
    options = {**config.setup.spec.options, **config.setup.options}
    model = config.setup.spec.name, sorted(options.items()), config.recipe, config.seed
    inputs = input_fingerprint, config.split.train.tolist(), config.split.held_out.tolist()
    return cache.compute_fingerprint((model, inputs, describe_environment()))


def register_run(run: RunDirectory, key: str, experiment: str) -> None:
    files.write_json(run.path / "origin.json", {"key": key, "experiment": experiment})
    files.write_json(_get_pointer_file(key), str(run.path.resolve()))


def copy_run(run: RunDirectory, key: str, experiment: str) -> bool:
    """Copy the run with this `key` into `run`, if there is one. A repeated experiment trains again."""
    if run.path.exists() or not _get_pointer_file(key).exists():
        return False
    origin = read_origin(other := RunDirectory(Path(files.read_json(_get_pointer_file(key)))))
    if origin.get("key") != key or origin["experiment"] == experiment:
        return False
    with files.write_atomically(run.path) as temporary:
        shutil.copytree(other.path, temporary)
    return True


def read_origin(run: RunDirectory) -> dict[str, str]:
    return dict(files.read_json(file)) if (file := run.path / "origin.json").exists() else {}


def _get_pointer_file(key: str) -> Path:
    return cache.get_cache_directory() / "runs" / f"{key}.json"
