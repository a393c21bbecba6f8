"""The length of a capsule and the squash non-linearity, computed in float32 or a wider type."""

import keras
from keras import ops

from caps_keras.backend.runtime import Tensor

# Keeps the square root's gradient finite at zero, and changes a length by at most 1e-8.
EPSILON = 1e-16


def promote_to_float32(x: Tensor) -> Tensor:
    x = ops.convert_to_tensor(x)
    return ops.cast(x, keras.backend.result_type(x.dtype, "float32"))


def length(capsules: Tensor, axis: int = -1, keepdims: bool = False) -> Tensor:
    """The Euclidean length of each capsule, in float32 or wider.

    Args:
        capsules: A tensor of any shape.
        axis: The axis of each capsule's elements.
        keepdims: Keep that axis in the result, with size 1.

    Examples:
        >>> float(length(ops.array([3.0, 4.0])))
        5.0
    """
    capsules = promote_to_float32(capsules)
    return ops.sqrt(ops.sum(capsules * capsules, axis=axis, keepdims=keepdims) + EPSILON)


def squash(s: Tensor, axis: int = -1) -> Tensor:
    """v = |s|^2 / (1 + |s|^2) * s / |s|: the same direction, with a length in [0, 1).

    Args:
        s: A tensor of any shape, which the result has too.
        axis: The axis of each capsule's elements.

    Examples:
        >>> float(length(squash(ops.array([0.0, 1.0]))))
        0.5
    """
    s = promote_to_float32(s)
    norm = length(s, axis, keepdims=True)
    return s * (norm / (1 + norm * norm))


def squash_exponentially(s: Tensor) -> Tensor:
    """v = (1 - exp(-|s|)) * s / |s|: Efficient-CapsNet's squash, whose slope at zero is 1."""
    s = promote_to_float32(s)
    # Below this length, float32 would round the numerator to 0.
    norm = ops.maximum(length(s, keepdims=True), 1e-4)
    return s * ((1 - ops.exp(-norm)) / norm)


def compute_squash_gradient(s: Tensor, dv: Tensor, axis: int) -> Tensor:
    """The gradient at `s`, given the gradient `dv` at `squash(s)`."""
    norm = length(s, axis, keepdims=True)
    scale = 1 / (1 + norm * norm)
    radial_gradient = ops.sum(s * dv, axis=axis, keepdims=True) / norm
    return scale * (norm * dv + (2 * scale - 1) * radial_gradient * s)
