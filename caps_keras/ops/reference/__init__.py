"""The stock operations and the published procedure, which the other implementations must match."""

from caps_keras.ops.reference.convolution import conv, conv_transpose, depthwise_conv, max_pool
from caps_keras.ops.reference.routing import dynamic_routing
from caps_keras.ops.reference.votes import Votes

create_votes = Votes

__all__ = ["conv", "conv_transpose", "create_votes", "depthwise_conv", "dynamic_routing", "max_pool"]
