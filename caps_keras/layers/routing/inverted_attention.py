"""Inverted dot-product attention routing (Tsai, Srivastava, Goh and Salakhutdinov 2020, procedure 1)."""

import keras
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.routing.base import Routing, WeightFactory, combine_pose
from caps_keras.ops.reference.votes import Votes

NORMALIZATION_EPSILON = 1e-6


class InvertedAttentionRouting(Routing, name="inverted_attention"):
    """Normalised poses all have one length, so the paper's shared classifier gives each capsule's length."""

    def build(self, kernel_shape: Shape, add_weight: WeightFactory) -> None:
        capsule_dim = kernel_shape[-1]
        self.gamma = add_weight((capsule_dim,), "ones", "gamma")
        self.beta = add_weight((capsule_dim,), "zeros", "beta")
        initializer = keras.initializers.RandomNormal(stddev=0.5 * capsule_dim**-0.5)
        self.readout = add_weight((capsule_dim,), initializer, "readout")
        self.readout_bias = add_weight((1,), keras.initializers.Constant(-1), "readout_bias")

    def route_votes(self, votes: Votes) -> tuple[Tensor, Tensor]:
        # The poses start at zero, so the first routing probabilities are equal.
        outputs = votes.kernel.shape[1]
        r, p = 1 / outputs, self._normalize_poses(votes.compute_sum())
        for _ in range(self.config.routings - 1):
            r = ops.softmax(votes.compute_agreement(p), axis=1)
            # The factor keeps the sums above the normalisation's epsilon with many outputs.
            p = self._normalize_poses(outputs * votes.compute_sum(r))
        logits = ops.sum(p * self.readout, axis=-1, keepdims=True) + self.readout_bias
        return combine_pose(p, ops.sigmoid(logits)), r

    def _normalize_poses(self, s: Tensor) -> Tensor:
        centred = s - ops.mean(s, axis=-1, keepdims=True)
        variance = ops.mean(centred * centred, axis=-1, keepdims=True)
        return centred * ops.rsqrt(variance + NORMALIZATION_EPSILON) * self.gamma + self.beta
