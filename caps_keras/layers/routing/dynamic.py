"""Dynamic routing (Sabour, Frosst and Hinton 2017). `ops/reference/routing.py` has its equations."""

import math

import keras

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.routing.base import Routing
from caps_keras.ops import dispatch
from caps_keras.ops.reference.routing import route_votes
from caps_keras.ops.reference.votes import Votes


class DynamicRouting(Routing, name="dynamic"):
    def route_votes(self, votes: Votes) -> tuple[Tensor, Tensor]:
        options = self.iteration_count, self.config.softmax_over, self.config.stop_gradients
        return route_votes(votes, *options, self._compute_gain(votes))

    def compute_capsules(self, votes: Votes) -> Tensor:
        if self.share_weights or self.iteration_count == 1 or votes.mask is not None:
            return super().compute_capsules(votes)
        options = self.iteration_count, self.config.softmax_over, self.config.stop_gradients
        return dispatch.dynamic_routing(votes.u[:, 0], votes.kernel, *options, self.tuned)

    def _compute_gain(self, votes: Votes) -> Tensor:
        """With shared weights, the first iteration's sum is about one vote long at any size of layer."""
        if not self.share_weights:
            return 1.0
        types, outputs, _, _ = votes.kernel.shape
        if self.config.softmax_over == "inputs":
            return votes.position_count * math.sqrt(types)
        return outputs / math.sqrt(types)

    def initialize_kernel(self, shape: Shape, dtype: str) -> Tensor:
        """Votes that give unit-length inputs outputs of length 0.1 to 0.5, at any size of layer."""
        if self.share_weights:
            return super().initialize_kernel(shape, dtype)
        inputs, outputs, input_dim, capsule_dim = shape
        if self.config.softmax_over == "inputs":
            # Routing multiplies the outputs by about the votes' variance, which sets this power.
            return keras.random.normal(shape, stddev=0.9 * (inputs / capsule_dim) ** (1 / 6), dtype=dtype)
        # The first iteration adds `inputs` independent votes, each weighted by 1 / outputs.
        stddev = 0.55 * outputs / math.sqrt(inputs * capsule_dim)
        # Long votes that differed much between outputs would let a few outputs dominate at random.
        spread = 0.3 / (1 + 0.3 * outputs / inputs)
        shared = keras.random.normal((inputs, 1, input_dim, capsule_dim), stddev=stddev, dtype=dtype)
        return shared + keras.random.normal(shape, stddev=spread * stddev, dtype=dtype)
