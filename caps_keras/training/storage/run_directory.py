"""One training run's files, which survive being stopped at any moment."""

import dataclasses
import functools
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from caps_keras import files
from caps_keras.errors import InputError
from caps_keras.training.storage.output_directory import read_record

if TYPE_CHECKING:
    import keras

type History = list[dict[str, float]]
BALANCED_ACCURACY = "validation_balanced_accuracy"
VALIDATED_FILE = "validated.keras"


def find_saved_epoch(history: History) -> dict[str, float]:
    """The epoch of a finished run's model: the last. A run that version 0.2.1 finished has its best."""
    if "is_last" in history[-1]:
        return history[-1]
    return max(reversed(history), key=lambda epoch: epoch.get(BALANCED_ACCURACY, 0))


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """`history.json` lists the finished epochs. It is written last, so it alone says what is done."""

    path: Path

    @property
    def model_file(self) -> Path:
        return self.path / "model.keras"

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """`settings.json` as it was on first use. It is empty for a new run."""
        return read_record(self.path) or {}

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.record.get("settings", {}))

    def read_history(self) -> History:
        file = self.path / "history.json"
        return list(files.read_json(file)) if file.exists() else []

    def save_model(self, model: "keras.Model", file: Path | None = None) -> None:
        with files.write_atomically(file or self.model_file) as temporary:
            model.save(temporary)

    def load_weights(self, model: "keras.Model", file: Path) -> None:
        """Give `model` the weights in the finished run's `file`."""
        try:
            model.load_weights(file)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot continue from {file}: {error}") from error

    def save_checkpoint(self, epoch: int, state: list[np.ndarray]) -> None:
        """`state` is every variable of the model and its optimiser."""
        with files.write_atomically(self._get_checkpoint_file(epoch)) as temporary:
            np.savez(temporary, allow_pickle=False, **{f"state_{n}": x for n, x in enumerate(state)})

    def load_checkpoint(self, epoch: int) -> list[np.ndarray]:
        try:
            with np.load(self._get_checkpoint_file(epoch)) as arrays:
                return [arrays[key] for key in arrays if key.startswith("state")]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot resume from {self._get_checkpoint_file(epoch)}: {error}") from error

    def commit_history(self, history: History) -> None:
        """Mark these epochs as done, once their checkpoint or model is saved."""
        files.write_json(self.path / "history.json", history)
        for file in set(self.path.glob("epoch-*.npz")) - {self._get_checkpoint_file(len(history))}:
            file.unlink()

    def _get_checkpoint_file(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch}.npz"
