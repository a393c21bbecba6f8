"""Convolutions that select their method from the shapes, with Winograd tiles where those are faster.

XLA on a CPU is fast only at a forward convolution of stride 1, and up to a hundred times slower at
its own gradients, so there everything else is rewritten as one of those or as a matrix product.
"""

import math

import keras
from keras import activations, ops

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Activation, Backward, Pair, Tensor
from caps_keras.ops import loops, reference
from caps_keras.ops.cpu import winograd
from caps_keras.ops.cpu.depthwise import dilated_depthwise_conv, shifted_depthwise_conv
from caps_keras.ops.cpu.thin_winograd import find_row_transform, thin_winograd_conv
from caps_keras.ops.windows import MAX_THIN_CHANNELS, compute_output_size, convolve_pointwise, unfold_windows

# A first convolution with this many filters is assumed to feed a Winograd convolution.
MIN_WIDE_FILTERS = 128
# From this many channels, a direct convolution's windows no longer stay in the cache.
MIN_WIDE_CHANNELS = 24


def conv(x: Tensor, kernel: Tensor, strides: Pair, activation: Activation = activations.linear) -> Tensor:
    is_wide_first_layer = x.shape[-1] <= MAX_THIN_CHANNELS and kernel.shape[-1] >= MIN_WIDE_FILTERS
    if is_wide_first_layer and strides == (1, 1) and runtime.uses_tensorflow_kernels():
        return _convolve_in_winograd_layout(x, kernel, activation)
    return activation(_convolve(x, kernel, strides))


def _convolve_in_winograd_layout(x: Tensor, kernel: Tensor, activation: Activation) -> Tensor:
    """Computes (height, width, batch, filters), so that TensorFlow cancels this transpose with the next."""
    rows, columns, _, filters = kernel.shape
    strips = ops.transpose(unfold_windows(x, (rows, 1)), (1, 2, 0, 3))
    kernel = ops.reshape(ops.swapaxes(kernel, 0, 1), (columns, 1, -1, filters))
    return ops.transpose(reference.conv(strips, kernel, activation=activation), (2, 0, 1, 3))


def _convolve(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    if tiling := select_tiling(x, kernel, strides):
        return winograd.winograd_conv(x, kernel, tiling.rows, tiling.columns)
    if not runtime.is_under_xla():
        return reference.conv(x, kernel, strides)
    if strides != (1, 1):
        return convolve_pointwise(unfold_windows(x, kernel.shape[:2], strides), kernel)

    def forward(x: Tensor, kernel: Tensor) -> tuple[Tensor, Backward]:
        y = _convolve_forward(x, kernel)
        return y, lambda dy: (_convolve_full(dy, kernel), _compute_kernel_gradient(x, dy))

    return runtime.call_with_gradient(forward, x, kernel)


def select_tiling(x: Tensor, kernel: Tensor, strides: Pair) -> winograd.Tiling | None:
    """The Winograd tiling to use, or None if the direct method costs less or tiles are unsupported."""
    if not _supports_winograd(x):
        return None
    batch_size = runtime.get_batch_size(x)
    tiling = winograd.find_best_tiling((batch_size, *x.shape[1:]), tuple(kernel.shape), strides)
    window_count = batch_size * math.prod(map(compute_output_size, x.shape[1:3], kernel.shape[:2], strides))
    unfolding_cost = winograd.ROW_COST if x.shape[-1] >= MIN_WIDE_CHANNELS else 0
    if runtime.is_under_xla() and strides != (1, 1):
        unfolding_cost = winograd.MEMORY_COST
    direct_cost = window_count * math.prod(kernel.shape[:3]) * (kernel.shape[3] + unfolding_cost)
    direct_cost += math.prod(kernel.shape) * winograd.CACHE_COST
    return tiling if tiling and tiling.cost < direct_cost else None


def depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    if runtime.is_under_xla():
        return shifted_depthwise_conv(x, ops.squeeze(kernel, -1), strides)
    if not runtime.has_xla():
        return dilated_depthwise_conv(x, kernel, strides)
    return reference.depthwise_conv(x, kernel, strides)


def conv_transpose(x: Tensor, kernel: Tensor) -> Tensor:
    if x.shape[0] == 1 and runtime.uses_onednn():
        # For one image, oneDNN computes the gradient with its unoptimised kernel, 100 times as slowly.
        return reference.conv_transpose(ops.concatenate([x, x]), kernel)[:1]
    if not runtime.is_under_xla():
        return reference.conv_transpose(x, kernel)

    def forward(x: Tensor, kernel: Tensor) -> tuple[Tensor, Backward]:
        return _convolve_full(x, kernel), lambda dy: (
            reference.conv(dy, kernel),
            _compute_kernel_gradient(dy, x),
        )

    return runtime.call_with_gradient(forward, x, kernel)


def max_pool(x: Tensor, pool_size: Pair) -> Tensor:
    """Under XLA a reshape and a maximum, whose gradient equal maxima share."""
    if not runtime.is_under_xla():
        return reference.max_pool(x, pool_size)
    (_, height, width, channels), (rows, columns) = x.shape, pool_size
    return ops.max(ops.reshape(x, (-1, height // rows, rows, width // columns, columns, channels)), (2, 4))


def _convolve_forward(x: Tensor, kernel: Tensor) -> Tensor:
    """`reference.conv`, with faster methods for at most `MAX_THIN_CHANNELS` channels."""
    if x.shape[-1] > MAX_THIN_CHANNELS:
        return reference.conv(x, kernel)
    if _supports_winograd(x) and (rows := find_row_transform(tuple(x.shape[1:]), tuple(kernel.shape))):
        return thin_winograd_conv(x, kernel, rows)
    # JAX convolves so few channels at a third of the speed of a matrix product.
    if keras.backend.backend() == "jax":
        return convolve_pointwise(unfold_windows(x, kernel.shape[:2]), kernel)
    return reference.conv(x, kernel)


def _supports_winograd(x: Tensor) -> bool:
    """TF32 and 16-bit floats are too imprecise for Winograd's transforms."""
    return runtime.get_device_type() == "cpu" and keras.backend.standardize_dtype(x.dtype) == "float32"


def _convolve_full(y: Tensor, kernel: Tensor) -> Tensor:
    """The transpose of `reference.conv`."""
    padding = [(0, 0), *((size - 1, size - 1) for size in kernel.shape[:2]), (0, 0)]
    return reference.conv(ops.pad(y, padding), ops.swapaxes(ops.flip(kernel, (0, 1)), 2, 3))


def _compute_kernel_gradient(x: Tensor, dy: Tensor) -> Tensor:
    """The gradient of a convolution's kernel: the windows of `x` times `dy`, by rows of outputs."""
    rows, columns = (x.shape[axis] - dy.shape[axis] + 1 for axis in (1, 2))
    channels, filters = x.shape[-1], dy.shape[-1]
    strips = ops.swapaxes(unfold_windows(x, (1, columns)), 0, 1)

    def compute_row_term(row: Tensor) -> Tensor:
        windows = ops.take(strips, row + ops.arange(rows), axis=0)
        windows = ops.swapaxes(ops.reshape(windows, (rows, -1, columns * channels)), 1, 2)
        windows = ops.reshape(windows, (rows * columns * channels, -1))
        return ops.matmul(windows, ops.reshape(dy[:, row], (-1, filters)))

    zero = ops.zeros((rows * columns * channels, filters), x.dtype)
    return ops.reshape(
        loops.sum_range(compute_row_term, dy.shape[1], zero), (rows, columns, channels, filters)
    )
