"""Self-attention routing, in one pass (Mazzia, Salvetti and Chiaberge 2021)."""

import math

import keras
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.routing.base import Routing, WeightFactory
from caps_keras.ops.capsules import squash_exponentially
from caps_keras.ops.reference.votes import Votes


class SelfAttentionRouting(Routing, name="self_attention"):
    def build(self, kernel_shape: Shape, add_weight: WeightFactory) -> None:
        types, outputs, _, _ = kernel_shape
        # The paper's priors start at 0, where many outputs would need votes that saturate the softmax.
        self.priors = add_weight((outputs, types), keras.initializers.Constant(types**-0.5), "priors")

    def route_votes(self, votes: Votes) -> tuple[Tensor, Tensor]:
        types, outputs, _, capsule_dim = votes.kernel.shape
        # The sum of a row of the attention tensor A is the vote's product with the sum of all votes.
        c = ops.softmax(votes.compute_agreement(votes.compute_sum()) / math.sqrt(capsule_dim), axis=1)
        batch_size = ops.shape(c)[0]
        weights = ops.reshape(c, (batch_size, outputs, -1, types)) + ops.expand_dims(self.priors, 1)
        return squash_exponentially(votes.compute_sum(ops.reshape(weights, (batch_size, outputs, -1)))), c

    def count_sums(self) -> int:
        return 3

    def initialize_kernel(self, shape: Shape, dtype: str) -> Tensor:
        """Unit-length inputs give a sum of length 0.5."""
        types, outputs, _, _ = shape
        return super().initialize_kernel(shape, dtype) * (0.5 / (1 + math.sqrt(types) / outputs))
