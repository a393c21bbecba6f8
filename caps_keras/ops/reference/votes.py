"""The votes, and the sums over them from which every routing algorithm is written.

Indices: b is the image, j the output capsule and e its dimension. An input capsule of dimension d has a
position p and a type t, which selects its weights; i is the pair (p, t). Unshared weights have one position.
"""

import functools
from collections.abc import Callable
from typing import Self

from keras import ops

from caps_keras.backend.runtime import Tensor


class Votes:
    """The votes of capsules `u` (b, p, t, d) through `kernel` (t, j, d, e), stored as one table.

    `mask` (b, p, t) is false for padding, whose votes are zero.

    Attributes:
        merge_windows: `ConvCapsule2D`, whose images are windows, replaces it. It maps a logarithm (b, 1, i)
            for each input to the log-sum-exp over all the windows that contain that input.
    """

    def __init__(self, u: Tensor, kernel: Tensor, mask: Tensor = None) -> None:
        self.u = u if mask is None else ops.where(mask[..., None], u, ops.zeros((), u.dtype))
        self.kernel, self.mask = ops.convert_to_tensor(kernel), mask
        self.merge_windows: Callable[[Tensor], Tensor] = lambda logarithms: logarithms

    @functools.cached_property
    def table(self) -> Tensor:
        """Each input capsule's prediction of each output capsule: (b, j, i, e)."""
        table = ops.einsum("bptd,tjde->bjpte", self.u, self.kernel)
        return ops.reshape(table, (ops.shape(self.u)[0], self.kernel.shape[1], -1, self.kernel.shape[3]))

    @functools.cached_property
    def position_count(self) -> Tensor:
        """The positions that are not padding, and at least 1: a scalar or (b, 1, 1)."""
        if self.mask is None:
            return ops.cast(ops.shape(self.u)[1], self.u.dtype)
        is_valid = ops.max(ops.cast(self.mask, self.u.dtype), axis=2, keepdims=True)
        return ops.maximum(ops.sum(is_valid, axis=1, keepdims=True), 1)

    @functools.cached_property
    def validity(self) -> Tensor:
        """(b, 1, i): 0 for padding, and otherwise 1."""
        is_valid = ops.ones_like(self.u[..., 0]) if self.mask is None else ops.cast(self.mask, self.u.dtype)
        return self.flatten_inputs(is_valid)

    @functools.cached_property
    def input_count(self) -> Tensor:
        """(b, 1, 1): the inputs that are not padding, and at least 1. `ConvCapsule2D` sets its own."""
        return ops.maximum(ops.sum(self.validity, axis=2, keepdims=True), 1)

    def flatten_inputs(self, values: Tensor) -> Tensor:
        """From (b, p, t) to (b, 1, i)."""
        return ops.reshape(values, (ops.shape(values)[0], 1, -1))

    def stop_gradients(self) -> Self:
        return type(self)(ops.stop_gradient(self.u), ops.stop_gradient(self.kernel), self.mask)

    def compute_sum(self, couplings: Tensor = None) -> Tensor:
        """The votes times `couplings` (b, j, i), summed over the types and averaged over the positions."""
        return self._sum_inputs(couplings) / self.position_count

    def _sum_inputs(self, couplings: Tensor) -> Tensor:
        if couplings is None:
            return ops.sum(self.table, axis=2)
        return ops.einsum("bji,bjie->bje", couplings, self.table)

    def compute_agreement(self, v: Tensor) -> Tensor:
        """The product (b, j, i) of each vote with its output capsule in `v` (b, j, e)."""
        return ops.einsum("bjie,bje->bji", self.table, v)

    def compute_moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The votes' mean and variance (b, j, e), under `weights` (b, j, i) that sum to 1 over i."""
        mean = ops.einsum("bji,bjie->bje", weights, self.table)
        return mean, ops.einsum("bji,bjie->bje", weights, ops.square(self.table - mean[:, :, None]))

    def compute_distances(self, mean: Tensor, variance: Tensor) -> Tensor:
        """The squared Mahalanobis distance (b, j, i) of each vote from `mean`."""
        return ops.sum(ops.square(self.table - mean[:, :, None]) / variance[:, :, None], axis=-1)
