"""A capsule for each bone of a hand, routed to a capsule for each sign."""

import math
from typing import Any

import keras

from caps_keras import checks, layers, skeleton
from caps_keras.datasets.hands.preprocessor import PICTURE_SIDE
from caps_keras.layers.hands import BonePoses, HandAugmentation
from caps_keras.models.config import NetworkConfig
from caps_keras.models.hand_network import HandNetwork
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec, TrainingDefaults

BONE_COUNT = len(skeleton.BONE_STARTS)
# The model augments the landmarks itself.
TRAINING = TrainingDefaults(
    0.005,
    weight_decay=0.05,
    small_data_augmentation="none",
    large_data_augmentation="none",
    max_large_batch_side=math.inf,
    image_budget=40_000,
    epoch_range=(15, 60),
)


class HandSpec(ModelSpec):
    ignored_options, takes_pixels = HandNetwork.ignored_options, False

    def list_options(self) -> set[str]:
        return super().list_options() - {"decoder_activation", "reconstruction_weight"}


def build_capsnet(
    config: NetworkConfig,
    units: int = 48,
    primary_dim: int = 12,
    head: str = "capsules",
    rotation: float = 14,
    stretch: float = 0.1,
    jitter: float = 0.1,
) -> HandNetwork:
    checks.validate_choice("head", head, ("capsules", "softmax"))
    checks.validate_choice("decoder", config.decoder.decoder, ("dense", None))

    def create_dense(size: int, name: str, activation: str | None = None) -> keras.layers.Layer:
        """With weights of its own for each bone."""
        initializer = keras.initializers.VarianceScaling(BONE_COUNT)  # Keras counts the bones as inputs
        return keras.layers.EinsumDense(
            "nbi,bio->nbo", (BONE_COUNT, size), activation, "bo", initializer, name=name
        )

    encoder = [
        HandAugmentation(rotation, stretch, jitter, name="augmentation"),
        BonePoses(name="poses"),
        create_dense(checks.validate_integer("units", units), "hidden", "gelu"),
        create_dense(checks.validate_integer("primary_dim", primary_dim), "bones"),
    ]
    if head == "softmax":
        encoder += [
            keras.layers.Activation("gelu"),
            keras.layers.Flatten(),
            keras.layers.Dense(config.num_classes, name="logits"),
        ]
    else:
        routing: dict[str, Any] = vars(config.routing)
        encoder += [
            layers.Squash(name="primary"),
            layers.CapsuleDropout(config.dropout),
            layers.CapsuleLayer(
                config.num_classes, config.capsule_dim, tuned=config.tuned, name="classes", **routing
            ),
        ]
    reconstructs = head == "capsules" and config.decoder.decoder is not None
    return HandNetwork(
        (*config.input_shape[:2], 3), encoder, reconstructs, config.name, multi_label=config.multi_label
    )


register_model(
    HandSpec("hand_capsnet", build_capsnet, {"capsule_dim": 12}, PICTURE_SIDE, None, training=TRAINING)
)
