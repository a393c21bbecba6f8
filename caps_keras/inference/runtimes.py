"""Whether a model runs in its compiled LiteRT form, or in Keras."""

import logging
import os
from typing import Any

from caps_keras import checks, machine
from caps_keras.inference import compiled
from caps_keras.inference.compiled import CompiledModel
from caps_keras.inference.model_files import Model, find_model_file, open_model

RUNTIME_VARIABLE = "CAPS_KERAS_RUNTIME"
# LiteRT does about this many multiply-adds on a core in the time that Keras takes to start.
START_UP_WORK = 4e11
logger = logging.getLogger(__name__)


def open_fastest_model(model: Model, needs_views: bool = False) -> Any:
    """The `CompiledModel` of a file, which is made on first use if it can be. Otherwise the Keras model."""
    checks.validate_choice(
        RUNTIME_VARIABLE, runtime := os.environ.get(RUNTIME_VARIABLE) or "auto", ("auto", "keras")
    )
    if runtime == "keras" or not isinstance(model, str | os.PathLike) or not find_model_file(model).is_file():
        return open_keras_model(model)
    digest = compiled.compute_digest(file := find_model_file(model))
    if form := compiled.find_compiled_model(digest, needs_views):
        return form if form.graph else open_keras_model(model)
    loaded = open_keras_model(model)
    import keras

    from caps_keras.inference.conversion import compiler

    # A run that finishes meanwhile replaces the file, whose form must not be stored under the old digest.
    if keras.backend.backend() != "tensorflow" or compiled.compute_digest(file) != digest:
        return loaded
    logger.info("Compiling the model for LiteRT, once.")
    content = compiler.compile_model(loaded, needs_views)
    compiled.store_form(content, compiled.get_cache_file(digest, needs_views))
    return form if (form := compiler.open_form(content)).graph else loaded


def open_keras_model(model: Model) -> Any:
    from caps_keras.models.custom import adapt_model

    return adapt_model(open_model(model))


def is_faster_in_keras(model: CompiledModel, image_count: int) -> bool:
    """Whether a GPU, or the tuned convolutions on a CPU, save more time than Keras takes to start."""
    limit = START_UP_WORK * (os.cpu_count() or 1) / max(1, image_count)
    return model.wide_multiply_adds > limit or (model.multiply_adds > limit and machine.has_visible_gpu())
