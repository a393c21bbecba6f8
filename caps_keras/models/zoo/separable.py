"""The depthwise-separable (DW) CapsNets and their standard-convolution (SC) counterparts.

Reference: Phong and Ribeiro, "An Improvement for Capsule Networks Using Depthwise Separable
Convolution".
"""

import functools

import keras

from caps_keras import layers
from caps_keras.models.config import NetworkConfig
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec
from caps_keras.models.zoo.assembly import assemble_network, create_convolution

BASE = {"capsule_dim": 32}
MAX = BASE | {"extra_conv": True, "pool": True}
MINI = MAX | {"kernel_size": 5}


def build_capsnet(
    separable: bool,
    config: NetworkConfig,
    filters: int = 512,
    primary_filters: int = 256,
    kernel_size: int = 9,
    primary_kernel_size: int | None = None,
    primary_strides: int = 2,
    extra_conv: bool = False,
    pool: bool = False,
    primary_dim: int = 16,
    scaling: str = "standardize",
) -> CapsuleNetwork:
    convolution = functools.partial(create_convolution, tuned=config.tuned)
    front_end = [convolution(config.input_shape[-1], filters, kernel_size, relu=True, name="conv")]
    if extra_conv:
        front_end.append(convolution(filters, filters, 3, relu=True, name="extra_conv"))
    primary = (primary_filters, primary_kernel_size or kernel_size, primary_strides)
    if separable:
        front_end.append(_create_separable_convolution(*primary, config.tuned))
    else:
        front_end.append(convolution(filters, *primary, relu=False, name="primary_conv"))
    if pool:
        front_end.append(keras.layers.MaxPooling2D(2, data_format="channels_last", name="pool"))
    front_end.append(layers.PrimaryCapsules(primary_dim, name="primary_capsules"))
    return assemble_network(config, front_end, scaling)


def _create_separable_convolution(filters: int, size: int, strides: int, tuned: bool) -> keras.layers.Layer:
    return layers.FastSeparableConv2D(
        filters,
        size,
        strides,
        # A depthwise filter has k x k inputs; Keras's initialisers would count all the channels.
        depthwise_initializer=keras.initializers.RandomNormal(0, 1 / size),
        pointwise_initializer="lecun_normal",
        data_format="channels_last",
        tuned=tuned,
        name="primary_conv",
    )


for prefix in ("dw", "sc"):
    build = functools.partial(build_capsnet, prefix == "dw")
    register_model(ModelSpec(f"{prefix}_capsnet", build, BASE))
    register_model(ModelSpec(f"{prefix}_capsnet_mini", build, MINI))
    register_model(ModelSpec(f"{prefix}_capsnet_max", build, MAX, size=64, min_side=None))
