"""Sliding windows over an image, built from slices, which every backend compiles efficiently."""

from collections.abc import Sequence

from keras import ops

from caps_keras.backend.runtime import Activation, Tensor

# Inputs with at most this many channels are thin: images rather than feature maps.
MAX_THIN_CHANNELS = 4


def compute_output_size(size: int, kernel_size: int, stride: int = 1) -> int:
    return (size - kernel_size) // stride + 1


def slice_taps(x: Tensor, axis: int, kernel_size: int, stride: int = 1) -> list[Tensor]:
    """For each tap of a kernel along `axis`, the values of `x` that it multiplies."""
    span = stride * (compute_output_size(x.shape[axis], kernel_size, stride) - 1) + 1
    leading_axes = (slice(None),) * axis
    return [x[(*leading_axes, slice(tap, tap + span, stride))] for tap in range(kernel_size)]


def pad_same(x: Tensor, kernel_size: Sequence[int], strides: Sequence[int]) -> Tensor:
    """The zeros that `padding="same"` adds to `x` (batch, height, width, channels)."""
    windows = zip(x.shape[1:3], kernel_size, strides, strict=True)
    padding = (max(0, size - 1 - (side - 1) % stride) for side, size, stride in windows)
    return ops.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in padding), (0, 0)])


def unfold_windows(x: Tensor, kernel_size: Sequence[int], strides: Sequence[int] | None = None) -> Tensor:
    """Each window of `x` (batch, *positions, channels), flattened in the order of those axes."""
    for axis in range(len(kernel_size), 0, -1):
        x = ops.concatenate(
            slice_taps(x, axis, kernel_size[axis - 1], strides[axis - 1] if strides else 1), -1
        )
    return x


def convolve_pointwise(x: Tensor, kernel: Tensor, activation: Activation = lambda y: y) -> Tensor:
    """One matrix product over the channels of every position. `kernel` ends in the filters' axis."""
    _, height, width, channels = x.shape
    y = ops.matmul(ops.reshape(x, (-1, channels)), ops.reshape(kernel, (channels, -1)))
    # Before the reshape, TensorFlow can fuse the activation and its bias into the product.
    return ops.reshape(activation(y), (-1, height, width, kernel.shape[-1]))
