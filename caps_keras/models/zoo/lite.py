"""A small modern front-end under a capsule head."""

import functools
import math
from typing import Any

import keras

from caps_keras import checks, layers
from caps_keras.backend.runtime import Shape
from caps_keras.models.config import NetworkConfig
from caps_keras.models.image_model import ImageModel
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec, TrainingDefaults
from caps_keras.models.zoo.heads import CFC_OPTIONS, HEAD_OPTIONS, attach_head

# Each 3x3 convolution's filters, as a multiple of the first's, and whether pooling follows it.
EARLY_STAGES = ((1, True), (2, False), (2, True))
LATE_STAGES = ((4, True), (4, False))
# Extra convolutions go between them, where the feature map is small and Winograd tiles gain the most.
EXTRA_STAGE = (4, False)
TRAINING = TrainingDefaults(0.015, muon=True, weight_decay=0.05, small_data_augmentation="mild")


def build_capsnet(
    config: NetworkConfig,
    filters: int = 32,
    extra_convs: int = 1,
    activation: str = "silu",
    max_side: int = 40,
    scaling: str = "standardize",
    head: str = "capsules",
    primary_dim: int = 16,
    cfc_kernel_size: int | None = None,
    skip_connections: bool = False,
) -> ImageModel:
    checks.validate_integer("filters", filters)
    layout: dict[str, Any] = {"padding": "same", "data_format": "channels_last", "tuned": config.tuned}
    shared = {"use_bias": False, **layout}
    features = [layers.PixelScaling(scaling, name="scaling")]

    def add_block(convolution: keras.layers.Layer, pool: bool = False) -> None:
        name = convolution.name
        # Pooling first leaves a quarter of the values to normalise.
        block = [convolution, *[layers.FastMaxPooling2D(name=f"{name}_pool", **layout)] * pool]
        block.append(keras.layers.BatchNormalization(momentum=0.9, name=f"{name}_norm"))
        block.append(
            keras.layers.Activation(activation, name=f"{name}_{getattr(activation, '__name__', activation)}")
        )
        if skip_connections:
            block = _add_skip_connection(block, _compute_shape(features, (None, *config.input_shape)))
        features.extend(block)

    # Strided convolutions halve the images until they fit in `max_side`.
    reduction = max(config.input_shape[:2]) / checks.validate_integer("max_side", max_side)
    for n in range(math.ceil(math.log2(reduction))):
        add_block(layers.FastConv2D(math.ceil(0.75 * filters), 3, 2, name=f"stem{n + 1}", **shared))
    extra_stages = (EXTRA_STAGE,) * checks.validate_integer("extra_convs", extra_convs, minimum=0)
    for n, (multiple, pool) in enumerate((*EARLY_STAGES, *extra_stages, *LATE_STAGES)):
        add_block(layers.FastConv2D(multiple * filters, 3, name=f"conv{n + 1}", **shared), pool)
    # The widest layer is separable, which saves seven eighths of its weights.
    add_block(layers.FastSeparableConv2D(8 * filters, 3, name="separable", **shared))
    return attach_head(config, features, head, primary_dim, cfc_kernel_size)


def _compute_shape(chain: list[keras.layers.Layer], input_shape: Shape) -> Shape:
    return functools.reduce(lambda shape, layer: tuple(layer.compute_output_shape(shape)), chain, input_shape)


def _add_skip_connection(block: list[keras.layers.Layer], shape: Shape) -> list[keras.layers.Layer]:
    """Wrap `block` in one layer that adds its input to its output, unless it changes `shape`."""
    if _compute_shape(block, shape) != shape:
        return block
    inputs = keras.Input(batch_shape=shape, name=f"{block[0].name}_input")
    outputs = functools.reduce(lambda x, layer: layer(x), block, inputs)
    total = keras.layers.Add(name=f"{block[0].name}_sum")([inputs, outputs])
    return [keras.Model(inputs, total, name=f"{block[0].name}_block")]


register_model(
    ModelSpec(
        "lite_capsnet",
        build_capsnet,
        HEAD_OPTIONS,
        size=64,
        training=TRAINING,
        cfc_options=CFC_OPTIONS | {"extra_convs": 0, "activation": "relu", "max_side": 32},
    )
)
