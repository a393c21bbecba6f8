"""The model classes and the zoo. Importing a family's file registers its models."""

from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.registry import create_model, get_spec, list_models
from caps_keras.models.softmax import SoftmaxNetwork
from caps_keras.models.zoo import backbone, capsnet, deepcaps, efficient, hand, lite, separable  # noqa: F401

__all__ = ["CapsuleNetwork", "SoftmaxNetwork", "create_model", "get_spec", "list_models"]
