"""Formulations for a CPU: fewer multiplications, on blocks that fit in the cache."""

from caps_keras.ops.cpu.convolution import conv, conv_transpose, depthwise_conv, max_pool
from caps_keras.ops.cpu.routing import dynamic_routing
from caps_keras.ops.factored_votes import FactoredVotes

create_votes = FactoredVotes

__all__ = ["conv", "conv_transpose", "create_votes", "depthwise_conv", "dynamic_routing", "max_pool"]
