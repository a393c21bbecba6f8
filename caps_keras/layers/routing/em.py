"""EM routing (Hinton, Sabour and Frosst 2018, procedure 1), with the corrections of Gritzman 2019."""

import keras
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.routing.base import Routing, WeightFactory, combine_pose
from caps_keras.ops.capsules import length
from caps_keras.ops.reference.votes import Votes

# Without a floor, an output that is assigned one input has the variance 0 and the cost minus infinity.
VARIANCE_FLOOR = 0.01
# The inverse temperature lambda rises linearly to this in the last iteration.
FINAL_LAMBDA = 4.0
EPSILON = 1e-6


class EMRouting(Routing, name="em"):
    """A capsule's length is its activation, for the inputs and the outputs."""

    revision = 2

    def build(self, kernel_shape: Shape, add_weight: WeightFactory) -> None:
        self.beta_a = add_weight((kernel_shape[1], 1), keras.initializers.Constant(-0.5), "beta_a")
        self.beta_u = add_weight((kernel_shape[1], 1), "zeros", "beta_u")

    def route_votes(self, votes: Votes) -> tuple[Tensor, Tensor]:
        a_i = votes.flatten_inputs(length(votes.u)) * votes.validity
        logits = ops.repeat(ops.zeros_like(a_i), votes.kernel.shape[1], axis=1)
        for iteration in range(1, self.config.routings + 1):
            r = ops.exp(logits - votes.merge_windows(ops.logsumexp(logits, axis=1, keepdims=True)))
            # The M step. The cost is per dimension, and per the inputs that there are for an output.
            amount = ops.sum(r * a_i, axis=2, keepdims=True)
            mu, variance = votes.compute_moments(r * a_i / (amount + EPSILON))
            variance = variance + VARIANCE_FLOOR
            log_sigma = ops.log(variance) / 2
            share = amount * votes.kernel.shape[1] / votes.input_count
            if self.revision == 1:  # of stored models. It cancels the inputs' activations
                share = amount / (ops.mean(amount, axis=1, keepdims=True) + EPSILON)
            cost = (self.beta_u + ops.mean(log_sigma, axis=-1, keepdims=True)) * share
            a_j_logit = FINAL_LAMBDA * iteration / self.config.routings * (self.beta_a - cost)
            if iteration < self.config.routings:  # the E step, in logarithms
                log_p = -votes.compute_distances(mu, variance) / 2 - ops.sum(log_sigma, -1, keepdims=True)
                logits = log_p - ops.softplus(-a_j_logit)
        return combine_pose(mu, ops.sigmoid(a_j_logit)), r

    def count_sums(self) -> int:
        return 3 * self.config.routings - 1

    def initialize_kernel(self, shape: Shape, dtype: str) -> Tensor:
        """Unit-length inputs give votes of unit variance in each dimension."""
        return keras.random.normal(shape, dtype=dtype)
