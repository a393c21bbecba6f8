"""The options that all models of the zoo share."""

import dataclasses
import math
from typing import Any

import keras

from caps_keras import checks, layers
from caps_keras.backend.runtime import Shape
from caps_keras.layers.routing import RoutingConfig

DECODERS = ("dense", "deconv", "thumbnail", "template", "upsampling", None)
# CapsNet's weight of the summed squared error on MNIST, as a weight of the mean squared error.
MEAN_ERROR_WEIGHT = 0.0005 * 28 * 28


@dataclasses.dataclass(frozen=True)
class DecoderConfig:
    """A `reconstruction_weight` of None makes the term count alike at any image size."""

    decoder: str | None = "dense"
    decoder_activation: Any = None
    reconstruction_weight: float | None = 0.0005

    def compute_weight(self, image_shape: Shape) -> float:
        if self.reconstruction_weight is not None:
            return self.reconstruction_weight
        return float(MEAN_ERROR_WEIGHT / math.prod(image_shape))

    def create_layer(self, image_shape: Shape, tuned: bool) -> keras.layers.Layer | None:
        checks.validate_choice("decoder", self.decoder, DECODERS)
        if self.decoder_activation and self.decoder != "deconv":
            raise ValueError("`decoder_activation` applies only to decoder='deconv'.")
        match self.decoder:
            case "dense":
                return layers.DenseDecoder(image_shape, name="decoder")
            case "deconv":
                return layers.DeconvDecoder(image_shape, self.decoder_activation, tuned, name="decoder")
            case "thumbnail":
                return layers.DenseDecoder(image_shape, (256, 256), max_side=32, name="decoder")
            case "template":
                return layers.TemplateDecoder(image_shape, name="decoder")
            case "upsampling":
                return layers.UpsamplingDecoder(image_shape, name="decoder")
        return None


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """What a builder gets besides its own options."""

    name: str
    input_shape: Shape
    num_classes: int
    routing: RoutingConfig
    decoder: DecoderConfig
    capsule_dim: int = 16
    dropout: float = 0.0
    tuned: bool = True
    multi_label: bool = False
