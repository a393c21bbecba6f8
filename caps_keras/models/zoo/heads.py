"""What follows any front-end: routing and a decoder, or a plain softmax."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras

from caps_keras import checks, layers
from caps_keras.models.config import NetworkConfig
from caps_keras.models.image_model import ImageModel
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.softmax import SoftmaxNetwork

# The default options of the models that use `attach_head`.
HEAD_OPTIONS = {"decoder": "template", "reconstruction_weight": None}
CFC_OPTIONS = {"cfc_kernel_size": 1, "decoder": "thumbnail"}
# The capsules at each position under a head that shares its weights.
PRIMARY_TYPES = 8
BATCH_NORMALIZATION = functools.partial(keras.layers.BatchNormalization, momentum=0.9)


def attach_head(
    config: NetworkConfig,
    features: list[keras.layers.Layer],
    head: str,
    primary_dim: int,
    cfc_kernel_size: int | None,
    create_normalization: Callable[..., keras.layers.Layer] = BATCH_NORMALIZATION,
) -> ImageModel:
    """A head on `features`: the layers from pixels to a small feature map.

    Capsules come from the CFC layer if `cfc_kernel_size` is set, as `head="cfc"` does, or else share weights.
    """
    checks.validate_choice("head", head, ("capsules", "cfc", "softmax"))
    if head == "softmax":
        pool = keras.layers.GlobalAveragePooling2D("channels_last", name="average")
        encoder = [*features, pool, keras.layers.Dense(config.num_classes, name="logits")]
        return SoftmaxNetwork(config.input_shape, encoder, multi_label=config.multi_label, name=config.name)
    if cfc_kernel_size is not None:
        cfc = layers.CFCLayer(primary_dim, cfc_kernel_size, name="cfc")
        return attach_routing(config, [*features, cfc, layers.Squash(name="primary_capsules")])
    channels = PRIMARY_TYPES * checks.validate_integer("primary_dim", primary_dim)
    primary = [
        keras.layers.Dense(channels, use_bias=False, name="primary"),
        create_normalization(name="primary_norm"),
        layers.PrimaryCapsules(primary_dim, keep_positions=True, name="primary_capsules"),
    ]
    return attach_routing(config, [*features, *primary], share_weights=True, first_head_layer="primary")


def attach_routing(
    config: NetworkConfig, primary: list[keras.layers.Layer], share_weights: bool = False, **attributes: Any
) -> CapsuleNetwork:
    """A model around `primary`, the layers that turn pixels into primary capsules."""
    dropout = [layers.CapsuleDropout(config.dropout, name="dropout")] if config.dropout else []
    options: dict[str, Any] = {
        **dataclasses.asdict(config.routing),
        "share_weights": share_weights,
        "tuned": config.tuned,
        "name": "class_capsules",
    }
    encoder = [*primary, *dropout, layers.CapsuleLayer(config.num_classes, config.capsule_dim, **options)]
    decoder = config.decoder.create_layer(config.input_shape, config.tuned)
    weight = config.decoder.compute_weight(config.input_shape)
    return CapsuleNetwork(
        config.input_shape,
        encoder,
        decoder,
        weight,
        multi_label=config.multi_label,
        name=config.name,
        **attributes,
    )
