"""Making a model's compiled form."""

import io
import zipfile
from typing import Any

import keras
import numpy as np

from caps_keras.backend.runtime import Tensor
from caps_keras.inference.compiled import CompiledModel, write_form
from caps_keras.inference.conversion.graph import create_stock_copy
from caps_keras.inference.conversion.litert import convert_function
from caps_keras.layers import FastConv2D
from caps_keras.models import cost

# The largest difference from Keras's scores.
TOLERANCE = 1e-4
# From this side, a kernel's Winograd tiles in Keras are faster than LiteRT's direct convolution.
WIDE_KERNEL_SIDE = 5


def compile_model(model: keras.Model, has_views: bool) -> bytes:
    """The content of the form's file. Its graph is empty if LiteRT cannot give Keras's scores."""
    try:
        content = _pack_form(model, _convert_model(model, has_views))
        inputs = _create_test_inputs(model)
        actual = np.concatenate([scores for scores, _ in open_form(content).iterate_outputs(inputs)])
        if np.allclose(actual, model(inputs, training=False), 0, TOLERANCE):
            return content
    except Exception:  # a user's layer can fail in Keras, the converter or the runtime, each in its own way
        pass
    return _pack_form(model, b"")


def open_form(content: bytes) -> CompiledModel:
    return CompiledModel(zipfile.ZipFile(io.BytesIO(content)))


def _convert_model(model: keras.Model, has_views: bool) -> bytes:
    copy = create_stock_copy(model, has_views)

    def compute_outputs(x: Tensor) -> dict[str, Tensor]:
        return {"outputs": copy.compute_outputs(x), **(copy.compute_capsule_views(x) if has_views else {})}

    return convert_function(compute_outputs, model.input_shape[1:], model.create_empty_inputs().dtype.name)


def _create_test_inputs(model: keras.Model) -> np.ndarray:
    dtype = model.create_empty_inputs().dtype
    return np.random.default_rng(0).integers(0, 256, (2, *model.input_shape[1:])).astype(dtype)


def _pack_form(model: Any, graph: bytes) -> bytes:
    wide = [x for x in model.layers if isinstance(x, FastConv2D) and min(x.kernel_size) >= WIDE_KERNEL_SIDE]
    costs = {
        "multiply_adds": cost.count_multiply_adds(model),
        "wide_multiply_adds": sum(map(cost.count_multiply_adds, wide)),
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        write_form(archive, model, graph, costs)
    return buffer.getvalue()
