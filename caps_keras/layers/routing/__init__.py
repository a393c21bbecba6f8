"""The routing algorithms. Importing an algorithm's file registers it."""

from caps_keras.layers.routing import dynamic, em, inverted_attention, self_attention, uniform  # noqa: F401
from caps_keras.layers.routing.base import Routing, RoutingConfig
from caps_keras.ops.reference.votes import Votes

__all__ = ["Routing", "RoutingConfig", "Votes"]
