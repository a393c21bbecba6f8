"""Dynamic routing (Sabour, Frosst and Hinton 2017, procedure 1), with the indices of `votes.py`."""

from keras import ops

from caps_keras.backend.runtime import Tensor
from caps_keras.ops.capsules import squash
from caps_keras.ops.reference.votes import Votes

# A logit that no softmax gives any weight.
MASKED_LOGIT = -1e30


def dynamic_routing(
    u: Tensor, kernel: Tensor, routings: int, softmax_over: str, stop_gradients: bool
) -> Tensor:
    return route_votes(Votes(u[:, None], kernel), routings, softmax_over, stop_gradients)[0]


def route_votes(
    votes: Votes, routings: int, softmax_over: str, stop_gradients: bool, gain: Tensor = 1.0
) -> tuple[Tensor, Tensor]:
    """The capsules (b, j, e) and the couplings (b, j, i). `gain` multiplies each weighted sum."""
    early_votes = votes.stop_gradients() if stop_gradients else votes
    b = 0.0 if softmax_over == "outputs" else (1 - votes.validity) * MASKED_LOGIT
    for iteration in range(routings):
        is_last = iteration == routings - 1
        u_hat = votes if is_last else early_votes
        if iteration == 0:  # the logits are equal
            s = u_hat.compute_sum()
            count = s.shape[1] if softmax_over == "outputs" else ops.sum(votes.validity, 2, keepdims=True)
            c = 1 / ops.maximum(ops.cast(count, s.dtype), 1)
            s = c * s
        else:
            c = ops.softmax(b, axis=1 if softmax_over == "outputs" else 2)
            s = u_hat.compute_sum(c)
        v = squash(gain * s)
        if not is_last:
            b = b + u_hat.compute_agreement(v)
    return v, c
