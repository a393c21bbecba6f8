"""Opening a model file safely, with a short message if it is not one of this library's."""

import json
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from caps_keras.datasets.options import RESIZE_RULES
from caps_keras.errors import InputError

if TYPE_CHECKING:
    import keras

type Model = keras.Model | str | os.PathLike[str]
TRAINED_DIRECTORY = Path(__file__).parents[1] / "models" / "trained"
SHIPPED_MODELS = {
    "sample": "lite_capsnet_fashion_mnist.keras",
    "sign_digits": "sign_digits.keras",
    "asl_alphabet": "asl_alphabet.keras",
}
MAX_BYTES = 4 * 2**30
# Room for the fingerprints of six million training images.
MAX_CONFIG_BYTES = 2**28


def find_model_file(model: str | os.PathLike[str]) -> Path:
    """A `.keras` file, given itself or its run directory. A name in `SHIPPED_MODELS` is the package's."""
    path = Path(model).expanduser()
    if os.fspath(model) in SHIPPED_MODELS and not path.is_file() and not (path / "model.keras").exists():
        return TRAINED_DIRECTORY / SHIPPED_MODELS[os.fspath(model)]
    return path / "model.keras" if path.is_dir() else path


def list_examples(model: str | os.PathLike[str]) -> list[Path]:
    """The photos that the package ships with this model."""
    file = find_model_file(model)
    return sorted(TRAINED_DIRECTORY.glob(f"{file.stem}_*.jpg")) if file.parent == TRAINED_DIRECTORY else []


def open_model(model: Model) -> "keras.Model":
    """Load a model of this library in Keras's safe mode, without its optimiser.

    Args:
        model: A `.keras` file, a run directory, `"sample"`, `"sign_digits"`, `"asl_alphabet"`, or a
            loaded model.

    Returns:
        The model, with its `class_names`, `image_shape` and `preprocessor`.

    Raises:
        InputError: If the file is missing, damaged, above 4 GiB unpacked, or holds another kind of model.

    Examples:
        >>> open_model("sample").image_shape
        (28, 28, 1)
    """
    import keras  # late, since a compiled model needs only this file's paths

    if isinstance(model, keras.Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"Expected a Keras model or a path, not an object of type {type(model).__name__}.")
    path = find_model_file(model)
    if not path.exists():
        raise InputError(f"There is no model file {path}.")
    try:
        _validate_archive(path)
        loaded = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged file fails in zipfile, json, h5py or Keras, each in its own way
        reason = str(error).strip().rpartition("Exception encountered: ")[2].partition("\n")[0][:200]
        raise InputError(f"Cannot load the model {path}: {reason}") from error
    if loaded.resize not in RESIZE_RULES:
        raise InputError(f"{path} resizes images by {loaded.resize!r}, which needs a newer caps_keras.")
    return loaded


def _validate_archive(path: Path) -> None:
    import keras

    from caps_keras.models.interface import Classifier

    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError("it is not a .keras file, or it is truncated.")
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES or archive.getinfo("config.json").file_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it unpacks to {size / 2**20:,.0f} MiB, which is above the limit for a model.")
        name = json.loads(archive.read("config.json")).get("registered_name")
        if Classifier not in getattr(keras.saving.get_registered_object(name), "__mro__", ()):
            raise ValueError("it holds neither a capsule network nor a baseline of caps_keras.")
