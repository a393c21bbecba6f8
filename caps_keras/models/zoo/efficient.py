"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021), as published for MNIST."""

import keras

from caps_keras import checks, layers
from caps_keras.layers.pooling import GlobalDepthwiseConv2D
from caps_keras.models.config import NetworkConfig
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec
from caps_keras.models.zoo.assembly import assemble_network, create_convolution

# Each convolution's filters, as a multiple of the first's, its kernel size and its stride.
BODY = ((1, 5, 1), (2, 3, 1), (2, 3, 1), (4, 3, 2))


def build_capsnet(
    config: NetworkConfig, filters: int = 32, primary_dim: int = 8, scaling: str = "standardize"
) -> CapsuleNetwork:
    checks.validate_integer("filters", filters)
    front_end, channels = [], config.input_shape[-1]
    for n, (multiple, size, stride) in enumerate(BODY, 1):
        shape = channels, multiple * filters, size, stride
        front_end.append(create_convolution(*shape, relu=True, tuned=config.tuned, name=f"conv{n}"))
        front_end.append(keras.layers.BatchNormalization(momentum=0.9, name=f"conv{n}_norm"))
        channels = multiple * filters
    front_end.append(GlobalDepthwiseConv2D(name="primary_conv"))
    front_end.append(layers.PrimaryCapsules(primary_dim, exponential=True, name="primary_capsules"))
    return assemble_network(config, front_end, scaling)


register_model(ModelSpec("efficient_capsnet", build_capsnet, {"routing": "self_attention"}))
