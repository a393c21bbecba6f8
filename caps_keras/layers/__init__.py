"""Capsule layers. Each works alone in any Keras model, on channels-last images."""

from caps_keras.layers.backbone import BackboneFeatures
from caps_keras.layers.capsule import CapsuleLayer
from caps_keras.layers.cfc import CFCLayer
from caps_keras.layers.conv_capsule import ConvCapsule2D
from caps_keras.layers.convolution import FastConv2D, FastConv2DTranspose, FastSeparableConv2D
from caps_keras.layers.decoders import DeconvDecoder, DenseDecoder, UpsamplingDecoder
from caps_keras.layers.pooling import FastMaxPooling2D
from caps_keras.layers.scaling import PixelScaling
from caps_keras.layers.template_decoder import TemplateDecoder
from caps_keras.layers.weightless import CapsuleDropout, Length, Mask, PrimaryCapsules, Squash

__all__ = [
    "BackboneFeatures",
    "CFCLayer",
    "CapsuleDropout",
    "CapsuleLayer",
    "ConvCapsule2D",
    "DeconvDecoder",
    "DenseDecoder",
    "FastConv2D",
    "FastConv2DTranspose",
    "FastMaxPooling2D",
    "FastSeparableConv2D",
    "Length",
    "Mask",
    "PixelScaling",
    "PrimaryCapsules",
    "Squash",
    "TemplateDecoder",
    "UpsamplingDecoder",
]
