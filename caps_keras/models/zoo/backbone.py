"""A capsule head on a pretrained backbone, for small data sets."""

import keras

from baselines.backbones import Weights
from caps_keras import layers
from caps_keras.models.config import NetworkConfig
from caps_keras.models.image_model import ImageModel
from caps_keras.models.registry import register_model
from caps_keras.models.spec import ModelSpec, TrainingDefaults
from caps_keras.models.zoo.heads import CFC_OPTIONS, HEAD_OPTIONS, attach_head

BACKBONE = "efficientnet_b0"
# Images below `MIN_SIZE` are enlarged: the backbones shrink them 32 times.
SIZE, MIN_SIZE = 160, 96
# On a few hundred images, a higher rate overwrites the pretrained features. On thousands, it improves them.
TRAINING = TrainingDefaults(
    0.0003,
    small_data_augmentation="strong",
    image_budget=4_500,
    epoch_range=(4, 20),
    epochs_per_class=0.24,
    max_learning_rate=0.001,
)


def build_capsnet(
    config: NetworkConfig,
    backbone: str = BACKBONE,
    weights: Weights | None = "imagenet",
    fine_tune: float = 0.7,
    enlarged_size: int = SIZE,
    head: str = "capsules",
    primary_dim: int = 16,
    cfc_kernel_size: int | None = None,
) -> ImageModel:
    size = side if (side := max(config.input_shape[:2])) >= MIN_SIZE else enlarged_size
    features = layers.BackboneFeatures(backbone, size, fine_tune, weights, name="backbone")
    # Fine-tuning on a few images may take too few steps for a batch normalisation's statistics to settle.
    return attach_head(
        config, [features], head, primary_dim, cfc_kernel_size, keras.layers.LayerNormalization
    )


register_model(
    ModelSpec(
        "backbone_capsnet",
        build_capsnet,
        HEAD_OPTIONS,
        SIZE,
        backbone=BACKBONE,
        training=TRAINING,
        cfc_options=CFC_OPTIONS | {"enlarged_size": MIN_SIZE, "backbone": "mobilenet_v2"},
    )
)
