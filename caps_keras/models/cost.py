"""How large a model is, how much arithmetic it does, and how long it takes."""

import functools
import math
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import keras
import numpy as np

from caps_keras.backend.runtime import MIN_BATCH
from caps_keras.layers import BackboneFeatures, CFCLayer


class Sizes(NamedTuple):
    """`weights` are those that score an image. Of a baseline's, only `head_weights` are trained."""

    weights: int
    head_weights: int
    decoder_weights: int
    multiply_adds: int


def count_sizes(model: keras.Model) -> Sizes:
    """Of a `Classifier`."""
    if (frozen := model.get_frozen_part()) is not None:
        return add_head_sizes(frozen.count_params(), count_multiply_adds(frozen), model.get_trainable_part())
    decoder_weights = count_weights(getattr(model, "decoder", None))
    return Sizes(sum(map(count_weights, model.encoder)), 0, decoder_weights, count_multiply_adds(model))


def add_head_sizes(weights: int, multiply_adds: int, head: keras.Model) -> Sizes:
    """Of a frozen part with these `weights` and `multiply_adds`, under `head`."""
    count = head.count_params()
    return Sizes(weights + count, count, 0, multiply_adds + count_multiply_adds(head))


def count_weights(layer: keras.layers.Layer | None) -> int:
    """The trainable weights of a layer, or all those of a pretrained backbone."""
    weights = (
        layer.weights if isinstance(layer, BackboneFeatures) else getattr(layer, "trainable_weights", ())
    )
    return sum(math.prod(weight.shape) for weight in weights)


def count_multiply_adds(layer: keras.layers.Layer) -> int:
    """The multiply-adds that the textbook algorithms take to score one image."""
    if isinstance(layer, keras.Model):
        return sum(map(count_multiply_adds, getattr(layer, "encoder", layer.layers)))
    if isinstance(layer, BackboneFeatures):
        return count_multiply_adds(layer.network)
    if hasattr(layer, "count_multiply_adds"):
        return int(layer.count_multiply_adds())
    kernels = sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name)
    # A layer inside a subclassed model has no symbolic output.
    shape = getattr(getattr(layer, "output", None), "shape", ())
    return int(kernels * (1 if isinstance(layer, CFCLayer) else math.prod(filter(None, shape[1:-1]))))


def build_without_weights(create: Callable[[], keras.Model]) -> keras.Model:
    def build() -> keras.Model:
        with keras.StatelessScope(initialize_variables=False):
            return create()

    # Keras keeps a list of uninitialised variables for each thread, and would initialise them later.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def measure_latency(model: keras.Model, repeats: int = 15) -> float:
    """The median seconds from one input to its scores: alone, or repeated if that is faster."""
    images = np.random.default_rng(0).integers(0, 256, (MIN_BATCH, *model.input_shape[1:]), "uint8")
    calls = (functools.partial(model.predict_on_batch, images[:count]) for count in (1, MIN_BATCH))
    return min(float(np.median(timeit.repeat(call, repeat=repeats, number=1))) for call in calls)
