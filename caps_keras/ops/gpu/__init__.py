"""Formulations for a GPU: large matrix products where cuDNN is slow, and otherwise the reference."""

from caps_keras.ops.factored_votes import FactoredVotes
from caps_keras.ops.gpu.convolution import conv
from caps_keras.ops.gpu.depthwise import depthwise_conv
from caps_keras.ops.reference import conv_transpose, dynamic_routing, max_pool

create_votes = FactoredVotes

__all__ = ["conv", "conv_transpose", "create_votes", "depthwise_conv", "dynamic_routing", "max_pool"]
