"""CapsNet (Sabour, Frosst and Hinton) and CFC-CapsNet (Shiri and Baniasadi)."""

import functools

from caps_keras import layers
from caps_keras.models.config import NetworkConfig
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec
from caps_keras.models.zoo.assembly import assemble_network, create_convolution


def build_capsnet(
    config: NetworkConfig,
    filters: int = 256,
    primary_filters: int = 256,
    kernel_size: int = 9,
    primary_dim: int = 8,
    cfc_kernel_size: int | None = None,
    scaling: str = "standardize",
) -> CapsuleNetwork:
    cfc, convolution = cfc_kernel_size is not None, functools.partial(create_convolution, tuned=config.tuned)
    front_end = [
        convolution(config.input_shape[-1], filters, kernel_size, relu=True, name="conv"),
        convolution(filters, primary_filters, kernel_size, 2, relu=cfc, name="primary_conv"),
    ]
    if cfc_kernel_size is None:
        front_end.append(layers.PrimaryCapsules(primary_dim, name="primary_capsules"))
    else:
        front_end.append(layers.CFCLayer(primary_dim, cfc_kernel_size, name="cfc"))
        front_end.append(layers.Squash(name="primary_capsules"))
    return assemble_network(config, front_end, scaling)


register_model(ModelSpec("capsnet", build_capsnet))
register_model(ModelSpec("cfc_capsnet", build_capsnet, {"cfc_kernel_size": 1, "decoder": "deconv"}))
