"""Writing a model as LiteRT or ONNX, for phones and for programs without Keras."""

import os
from pathlib import Path
from typing import Any

import keras

from caps_keras import checks
from caps_keras.datasets.decoding.images import Size
from caps_keras.errors import InputError
from caps_keras.inference.conversion.export import write_export
from caps_keras.inference.model_files import TRAINED_DIRECTORY, Model, find_model_file, open_model
from caps_keras.inference.predictor import Predictor

SUFFIXES = {"litert": ".tflite", "mediapipe": ".tflite", "onnx": ".onnx"}
MAX_INPUT_SIDE, MAX_ASPECT_RATIO = 8192, 16


def export(
    model: Model,
    out: str | os.PathLike[str] | None = None,
    format: str = "litert",
    quantize: bool = False,
    input_size: int | Size | None = None,
    known_threshold: float = 1,
) -> Path:
    """Write the graph from images to what `predict` gives, and beside it the class names, one a line.

    Args:
        model: A model, a `.keras` file or a run directory.
        out: The file to write. By default it is beside the model's.
        format: `"litert"`, `"onnx"`, or `"mediapipe"`: LiteRT with all the outputs in its signature.
        quantize: Store LiteRT's weights in 8 bits.
        input_size: Take images of this side or (height, width), at most 8,192 pixels, and resize them in the
            graph by the model's rule.
        known_threshold: As in `predict`.

    Returns:
        The file's path. Its input is uint8 (n, height, width, channels), and its outputs are
        `scores` and `probabilities` (n, classes), and for a calibrated model `is_known` (n, 1).

    Raises:
        InputError: If the backend is not TensorFlow, the model cannot be read, or `out` has another suffix.

    Examples:
        `caps_keras.export("run", "model.tflite", quantize=True)`
    """
    checks.validate_choice("format", format, SUFFIXES)
    if quantize and format == "onnx":
        raise InputError("Only LiteRT files can be quantised.")
    if keras.backend.backend() != "tensorflow":
        raise InputError("Exporting needs KERAS_BACKEND=tensorflow. It opens the files of every backend.")
    if out is None:
        if isinstance(model, keras.Model):
            raise InputError("Pass `out`: this model has no file to put the export beside.")
        file = find_model_file(model)
        path = (Path(file.name) if file.parent == TRAINED_DIRECTORY else file).with_suffix(
            ".mediapipe" * (format == "mediapipe") + ".int8" * quantize + SUFFIXES[format]
        )
    elif (path := Path(out).expanduser()).suffix != SUFFIXES[format] or path.is_dir():
        raise InputError(f"`out` must name a file that ends in {SUFFIXES[format]}, not {out}.")
    size: Any = None if input_size is None else checks.validate_sizes("input_size", input_size, 2)
    if size and (max(size) > MAX_INPUT_SIDE or max(size) > MAX_ASPECT_RATIO * min(size)):
        raise InputError(
            f"`input_size` may have sides of at most {MAX_INPUT_SIDE:,} pixels, in a ratio of at most "
            f"{MAX_ASPECT_RATIO} to 1, not {input_size}."
        )
    write_export(Predictor(open_model(model), known_threshold), path, format, quantize, size)
    return path
