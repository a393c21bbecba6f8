"""DeepCaps (Rajasegaran and others 2019)."""

import keras

from caps_keras import checks, layers
from caps_keras.layers.deepcaps import CapsuleCell, RoutedCapsuleCell
from caps_keras.models.config import NetworkConfig
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec
from caps_keras.models.zoo.assembly import create_convolution
from caps_keras.models.zoo.heads import attach_routing

# The authors' code weighs the mean squared error by 0.4, which is about what None gives.
OPTIONS = {"capsule_dim": 32, "decoder": "upsampling", "reconstruction_weight": None}


def build_capsnet(
    config: NetworkConfig, filters: int = 128, capsule_types: int = 32, scaling: str = "standardize"
) -> CapsuleNetwork:
    types, tuned = checks.validate_integer("capsule_types", capsule_types), config.tuned
    stem = create_convolution(
        config.input_shape[-1], filters, 3, relu=True, tuned=tuned, name="conv", padding="same"
    )
    front_end = [
        layers.PixelScaling(scaling, name="scaling"),
        stem,
        keras.layers.BatchNormalization(momentum=0.9, name="conv_norm"),
        *(CapsuleCell(types, dim, tuned, name=f"cell{n + 1}") for n, dim in enumerate((4, 8, 8))),
        RoutedCapsuleCell(types, 8, tuned, routings=config.routing.routings, name="primary_capsules"),
    ]
    return attach_routing(config, front_end)


register_model(ModelSpec("deepcaps", build_capsnet, OPTIONS))
