"""The sums over the votes as products with the capsules and then the kernel, for a CPU and a GPU.

Positions share their weights, so the sum over positions can precede the product with the kernel. The indices
are those of `reference/votes.py`.
"""

import functools

from keras import ops

from caps_keras.backend.runtime import Tensor
from caps_keras.ops.reference.votes import Votes


class FactoredVotes(Votes):
    """`Votes` that compute the table only for the second moments."""

    @functools.cached_property
    def _capsules(self) -> Tensor:
        """(b, t, p, d)."""
        return ops.swapaxes(self.u, 1, 2)

    @functools.cached_property
    def _matrices(self) -> Tensor:
        """(j, t * d, e)."""
        _, outputs, _, capsule_dim = self.kernel.shape
        return ops.reshape(ops.swapaxes(self.kernel, 0, 1), (outputs, -1, capsule_dim))

    @functools.cached_property
    def _squares(self) -> Tensor:
        """The squares of `table`."""
        types, outputs, input_dim, capsule_dim = self.kernel.shape
        batch_size = ops.shape(self.u)[0]
        capsules = ops.reshape(ops.transpose(self.u, (2, 0, 1, 3)), (types, -1, input_dim))
        table = ops.matmul(capsules, ops.reshape(ops.swapaxes(self.kernel, 1, 2), (types, input_dim, -1)))
        table = ops.transpose(
            ops.reshape(table, (types, batch_size, -1, outputs, capsule_dim)), (1, 3, 2, 0, 4)
        )
        return ops.square(ops.reshape(table, (batch_size, outputs, -1, capsule_dim)))

    def _sum_inputs(self, couplings: Tensor) -> Tensor:
        types, outputs, input_dim, capsule_dim = self.kernel.shape
        if couplings is None:
            matrix = ops.reshape(ops.swapaxes(self.kernel, 1, 2), (types * input_dim, -1))
            totals = ops.reshape(ops.sum(self.u, axis=1), (-1, types * input_dim))
            return ops.reshape(ops.matmul(totals, matrix), (-1, outputs, capsule_dim))
        if self.u.shape[1] == 1:
            totals = ops.swapaxes(couplings, 0, 1)[..., None] * self.u[:, 0]
        else:
            couplings = ops.reshape(couplings, (ops.shape(self.u)[0], outputs, -1, types))
            totals = ops.matmul(ops.transpose(couplings, (0, 3, 1, 2)), self._capsules)
            totals = ops.transpose(totals, (2, 0, 1, 3))
        totals = ops.reshape(totals, (outputs, -1, types * input_dim))
        return ops.swapaxes(ops.matmul(totals, self._matrices), 0, 1)

    def compute_agreement(self, v: Tensor) -> Tensor:
        types, outputs, input_dim, _ = self.kernel.shape
        targets = ops.matmul(ops.swapaxes(v, 0, 1), ops.swapaxes(self._matrices, 1, 2))
        targets = ops.reshape(targets, (outputs, -1, types, input_dim))
        if self.u.shape[1] == 1:
            return ops.swapaxes(ops.sum(targets * self.u[:, 0], axis=-1), 0, 1)
        agreement = ops.matmul(ops.transpose(targets, (1, 2, 0, 3)), ops.swapaxes(self._capsules, 2, 3))
        return ops.reshape(ops.transpose(agreement, (0, 2, 3, 1)), (ops.shape(v)[0], outputs, -1))

    def compute_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        mean = self._sum_inputs(weights)
        return mean, ops.relu(ops.matmul(weights[:, :, None], self._squares)[:, :, 0] - ops.square(mean))

    def compute_distances(self, mean: Tensor, variance: Tensor) -> Tensor:
        squares = ops.matmul(self._squares, 1 / variance[..., None])[..., 0]
        offsets = ops.sum(ops.square(mean) / variance, axis=-1, keepdims=True)
        return squares - self.compute_agreement(2 * mean / variance) + offsets
