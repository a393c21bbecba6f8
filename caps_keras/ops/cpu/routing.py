"""Dynamic routing for a CPU, without materialising the votes.

The votes u_i W_ij are far larger than a cache, and routing reads them only through two sums:

    agreement(v)_ij   = u_i W_ij . v_j
    weighted_sum(c)_j = sum_i c_ij u_i W_ij

A sweep computes both, one block of input capsules at a time. Each is the other's transpose, so sweeps also
backpropagate the gradient through the iterations.

Indices are those of `reference/routing.py`, with the image last so that elementwise work is vectorised, and
with the input capsules split into n blocks. Capsules are (j, e, b) and couplings (n, j, i, b).
"""

import functools
import math
from collections.abc import Callable

from keras import ops

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Backward, Tensor
from caps_keras.ops import loops, reference
from caps_keras.ops.capsules import compute_squash_gradient, squash
from caps_keras.ops.reference.routing import route_votes
from caps_keras.ops.reference.votes import Votes

# The blocked path vectorises over the batch axis, so it is slow on smaller batches.
MIN_BLOCKED_BATCH = 12
# Elements in a block of votes: 4 MB fit in the cache.
BLOCK_SIZE = 1_000_000
# XLA sums at most this many slices in one fused loop.
MAX_FUSED_TERMS = 8


def dynamic_routing(
    u: Tensor, kernel: Tensor, routings: int, softmax_over: str, stop_gradients: bool
) -> Tensor:
    if runtime.get_batch_size(u) < MIN_BLOCKED_BATCH:
        return route_votes(_SmallBatchVotes(u[:, None], kernel), routings, softmax_over, stop_gradients)[0]
    if softmax_over == "inputs":  # needs all the blocks at once
        return reference.dynamic_routing(u, kernel, routings, softmax_over, stop_gradients)
    return _route_by_sweeps(u, kernel, routings, stop_gradients)


def _route_by_sweeps(u: Tensor, kernel: Tensor, routings: int, stop_gradients: bool) -> Tensor:
    """The capsules and gradients of the published procedure, with the softmax over the outputs."""
    initial_coupling = 1 / kernel.shape[1]

    def forward(u: Tensor, kernel: Tensor) -> tuple[Tensor, Backward]:
        votes = BlockedVotes(u, kernel)
        # The logits are linear in v, so the running sum of v replaces them.
        s = first_s = votes.sum_votes() * initial_coupling
        v_sum, iterations = 0, []
        for _ in range(routings - 1):
            v_sum = v_sum + squash(s, axis=1)
            s, c = votes.sweep(v_sum, lambda b, _: _softmax(b))
            iterations.append((v_sum, c, s))

        def backward(upstream: Tensor) -> tuple[Tensor, ...]:
            dv, d_v_sum, terms = ops.transpose(upstream, (1, 2, 0)), 0, []
            for v_sum, c, s in reversed(iterations):
                ds = compute_squash_gradient(s, dv, axis=1)
                terms.append((c, ds))
                if stop_gradients:
                    return votes.compute_gradients(terms)
                dv_from_logits, db = votes.sweep(ds, functools.partial(_compute_softmax_gradient, c))
                terms.append((db, v_sum))
                dv = d_v_sum = d_v_sum + dv_from_logits
            terms.append((None, compute_squash_gradient(first_s, dv, axis=1) * initial_coupling))
            return votes.compute_gradients(terms)

        return ops.transpose(squash(s, axis=1), (2, 0, 1)), backward

    return runtime.call_with_gradient(forward, u, kernel)


class _SmallBatchVotes(Votes):
    @functools.cached_property
    def table(self) -> Tensor:
        """The votes without transposing `kernel`, which for a small batch dominates the cost."""
        i, j, d, _ = self.kernel.shape
        repeated = ops.broadcast_to(ops.transpose(self.u, (2, 1, 0, 3)), (i, j, ops.shape(self.u)[0], d))
        return ops.transpose(ops.matmul(repeated, self.kernel), (2, 1, 0, 3))


class BlockedVotes:
    """The votes of capsules `u` (b, i, d) through `kernel` (i, j, d, e), computed one block at a time."""

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.input_count, self.j, self.d, self.e = kernel.shape
        # Without XLA the largest temporary has d elements instead of a vote's e.
        width = self.e if runtime.is_under_xla() else self.d / (2 if runtime.has_xla() else 1)
        target = BLOCK_SIZE / (self.j * width * max(runtime.get_batch_size(u), 2 * self.e))
        self.i = min(_list_divisors(self.input_count), key=lambda i: abs(math.log(i / target)))
        self.n = self.input_count // self.i
        self.b = ops.shape(u)[0]
        self.u = ops.reshape(_flatten_transposed(u, (1, 2, 0)), (self.n, self.i, self.d, self.b))
        self.kernel = kernel

    def sum_votes(self) -> Tensor:
        """The sum (j, e, b) of the votes over all input capsules."""

        def sum_block(n: Tensor) -> Tensor:
            kernel = ops.reshape(ops.transpose(self._slice_kernel(n), (1, 3, 0, 2)), (self.j * self.e, -1))
            return ops.matmul(kernel, ops.reshape(self.u[n], (self.i * self.d, self.b)))

        total = loops.sum_range(sum_block, self.n, ops.zeros((self.j * self.e, self.b), self.u.dtype))
        return ops.reshape(total, (self.j, self.e, self.b))

    def sweep(self, v: Tensor, compute_weights: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The votes' sum (j, e, b) under couplings `c`, and `c`.

        Block n of `c` is `compute_weights` of that block's agreement with `v` (j, e, b), and of n.
        """
        is_fused = runtime.is_under_xla()
        term_count = max(count for count in _list_divisors(self.i) if count <= MAX_FUSED_TERMS)
        group_count = self.i // term_count if is_fused else 1

        def sweep_votes(n: Tensor) -> tuple[Tensor, Tensor]:
            """One matrix product, and two loops that XLA fuses."""
            votes = ops.matmul(self._slice_kernel_matrices(n), self.u[n])
            votes = ops.reshape(votes, (self.i, self.j, self.e, self.b))
            agreement = ops.swapaxes(_dot(votes, v, -2), 0, 1)
            # The `where` keeps XLA from repeating this sum inside each loop that reads it.
            c = compute_weights(ops.where(ops.isnan(agreement), 0.0, agreement), n)
            weights = ops.reshape(ops.swapaxes(c, 0, 1), (group_count, term_count, self.j, 1, self.b))
            return _dot(ops.reshape(votes, (group_count, term_count, self.j, self.e, self.b)), weights, 1), c

        def sweep_kernel(n: Tensor) -> tuple[Tensor, Tensor]:
            """Two matrix products, with less elementwise work: u . (W v), and (c u) W."""
            u = self.u[n]
            kernel = ops.reshape(ops.swapaxes(self._slice_kernel(n), 0, 1), (self.j, self.i * self.d, self.e))
            projected_v = ops.reshape(ops.matmul(kernel, v), (self.j, self.i, self.d, self.b))
            c = compute_weights(ops.sum(projected_v * u, axis=2), n)
            weighted = ops.reshape(ops.expand_dims(c, 2) * u, (self.j, self.i * self.d, self.b))
            return ops.matmul(ops.swapaxes(kernel, 1, 2), weighted)[None], c

        zero = ops.zeros((group_count, self.j, self.e, self.b), self.u.dtype)
        sweep_block = sweep_votes if is_fused else sweep_kernel
        sums, c = loops.sum_and_map_range(sweep_block, self.n, zero, (self.j, self.i, self.b))
        return _sum_over_first_axis(sums), c

    def compute_gradients(self, terms: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The gradients of `u` and `kernel`, where that of the votes is the sum of c_ij v_j over `terms`.

        A `c` of None means ones.
        """
        ones = ops.ones((self.j, self.i, self.b), self.u.dtype)
        vs = [v for _, v in terms]
        stacked = ops.reshape(_flatten_transposed(ops.stack(vs), (1, 3, 0, 2)), (self.j, self.b, -1, self.e))

        def compute_vote_gradient(cs: list[Tensor]) -> Tensor:
            if runtime.is_under_xla():
                total = sum(ops.swapaxes(c, 0, 1)[:, :, None] * v for c, v in zip(cs, vs, strict=True))
                return ops.reshape(total, (self.i, self.j * self.e, self.b))
            # One large temporary instead of two for each term.
            total = ops.matmul(ops.transpose(ops.stack(cs), (1, 3, 2, 0)), stacked)
            total = ops.transpose(total, (2, 1, 0, 3))
            return ops.swapaxes(ops.reshape(total, (self.i, self.b, self.j * self.e)), 1, 2)

        def compute_block_gradients(n: Tensor) -> tuple[Tensor, Tensor]:
            d_votes = compute_vote_gradient([ones if c is None else c[n] for c, _ in terms])
            d_u = ops.matmul(ops.swapaxes(self._slice_kernel_matrices(n), 1, 2), d_votes)
            d_kernel = ops.matmul(d_votes, ops.swapaxes(self.u[n], 1, 2))
            return d_u, ops.swapaxes(ops.reshape(d_kernel, (self.i, self.j, self.e, self.d)), 2, 3)

        d_u, d_kernel = loops.map_range(compute_block_gradients, self.n)
        d_u = ops.transpose(ops.reshape(d_u, (self.input_count, self.d, self.b)), (2, 0, 1))
        return d_u, ops.reshape(d_kernel, (self.input_count, self.j, self.d, self.e))

    def _slice_kernel(self, n: Tensor) -> Tensor:
        # A reshape before the loop, instead of this slice, would make XLA copy the whole kernel.
        return ops.slice(self.kernel, (n * self.i, 0, 0, 0), (self.i, self.j, self.d, self.e))

    def _slice_kernel_matrices(self, n: Tensor) -> Tensor:
        return ops.reshape(ops.swapaxes(self._slice_kernel(n), 2, 3), (self.i, self.j * self.e, self.d))


def _flatten_transposed(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Flattening makes PyTorch copy the transposed elements into contiguous memory."""
    return ops.ravel(ops.transpose(x, axes))


def _softmax(b: Tensor) -> Tensor:
    exponentials = ops.exp(b - ops.max(b, axis=0))
    return exponentials / _sum_over_first_axis(exponentials)


def _compute_softmax_gradient(c: Tensor, dc: Tensor, n: Tensor) -> Tensor:
    db = c[n] * (dc - _sum_over_first_axis(c[n] * dc))
    # XLA stores a quotient, but would recompute a product for every element of every vote.
    return db / ops.cast(ops.equal(db, db), db.dtype)


def _sum_over_first_axis(x: Tensor) -> Tensor:
    """A matrix product: XLA on a CPU is slow at a sum over the first axis."""
    total = ops.matmul(ops.ones((1, x.shape[0]), x.dtype), ops.reshape(x, (x.shape[0], -1)))
    return ops.reshape(total, ops.shape(x)[1:])


def _dot(x: Tensor, y: Tensor, axis: int) -> Tensor:
    """The sum of `x * y` over a short outer axis, written so that XLA does not store the product."""
    return sum(map(ops.multiply, ops.unstack(x, axis=axis), ops.unstack(y, axis=axis)))


def _list_divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]
