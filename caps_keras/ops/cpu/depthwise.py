"""Depthwise convolution with gradients that are fast on a CPU."""

from keras import ops

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Backward, Pair, Tensor
from caps_keras.ops import loops
from caps_keras.ops.windows import slice_taps

# Pixels that lie a multiple of this many floats apart map to the same cache sets.
ALIASING_CHANNELS = 256
CACHE_LINE_FLOATS = 16


def shifted_depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    """Convolve `x` (batch, height, width, channels) with `kernel` (rows, columns, channels).

    It and its gradients are sums of shifted slices, which XLA fuses into one loop each.
    """
    _, height, width, channels = x.shape

    def forward(x: Tensor, kernel: Tensor) -> tuple[Tensor, Backward]:
        def backward(dy: Tensor) -> tuple[Tensor, ...]:
            dx = _compute_input_gradient((height, width), _pad_channels(kernel), _pad_channels(dy), strides)
            return dx[..., :channels], _compute_kernel_gradient(x, kernel, dy, strides)

        return _correlate(_pad_channels(x), _pad_channels(kernel), strides)[..., :channels], backward

    return runtime.call_with_gradient(forward, x, kernel)


def dilated_depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    """`ops.depthwise_conv` with a custom gradient for `kernel` (rows, columns, channels, 1).

    The gradient is a convolution of each image by its dilated `dy`, which PyTorch runs ten times as fast.
    """
    rows, columns, channels, _ = kernel.shape

    def fold_batch_axis(x: Tensor) -> Tensor:
        return ops.reshape(ops.transpose(x, (1, 2, 0, 3)), (*x.shape[1:3], -1))

    def compute_gradient(dy: Tensor) -> Tensor:
        images, filters = fold_batch_axis(ops.stop_gradient(x))[None], fold_batch_axis(dy)[..., None]
        terms = ops.depthwise_conv(images, filters, data_format="channels_last", dilation_rate=strides)
        return ops.sum(ops.reshape(terms[0, :rows, :columns], (rows, columns, -1, channels, 1)), axis=2)

    y = ops.depthwise_conv(x, ops.stop_gradient(kernel), strides, data_format="channels_last")
    return runtime.call_with_gradient(lambda y, _: (y, lambda dy: (dy, compute_gradient(dy))), y, kernel)


def _pad_channels(x: Tensor) -> Tensor:
    """`x` with extra channels, if otherwise a window's pixels would evict each other from the cache."""
    if x.shape[-1] % ALIASING_CHANNELS:
        return x
    return ops.pad(x, [*[(0, 0)] * (len(x.shape) - 1), (0, CACHE_LINE_FLOATS)])


def _correlate(x: Tensor, kernel: Tensor, strides: Pair = (1, 1)) -> Tensor:
    return sum(
        values * kernel[row, column]
        for row, strip in enumerate(slice_taps(x, 1, kernel.shape[0], strides[0]))
        for column, values in enumerate(slice_taps(strip, 2, kernel.shape[1], strides[1]))
    )


def _compute_input_gradient(input_size: Pair, kernel: Tensor, dy: Tensor, strides: Pair) -> Tensor:
    """A full correlation of `dy` with the flipped kernel, for all stride phases at once."""
    # Along each axis, the inputs and the taps of one phase.
    sizes = [-(-input_size[axis] // strides[axis]) for axis in (0, 1)]
    taps = [-(-kernel.shape[axis] // strides[axis]) for axis in (0, 1)]
    kernel = ops.pad(kernel, [*((0, -kernel.shape[axis] % strides[axis]) for axis in (0, 1)), (0, 0)])
    kernel = ops.reshape(kernel, (taps[0], strides[0], taps[1], strides[1], -1))
    # (taps, taps, row phase, 1, column phase, channels) broadcasts with dy's (rows, 1, columns, 1, channels).
    kernel = ops.flip(ops.swapaxes(kernel, 1, 2), (0, 1))[:, :, :, None]
    dy = ops.pad(
        dy, [(0, 0), *((taps[axis] - 1, sizes[axis] - dy.shape[axis + 1]) for axis in (0, 1)), (0, 0)]
    )
    dx = sum(
        values[:, :, None, :, None] * kernel[row, column]
        for row, strip in enumerate(slice_taps(dy, 1, taps[0]))
        for column, values in enumerate(slice_taps(strip, 2, taps[1]))
    )
    dx = ops.reshape(dx, (-1, sizes[0] * strides[0], sizes[1] * strides[1], dy.shape[-1]))
    return dx[:, : input_size[0], : input_size[1]]


def _compute_kernel_gradient(x: Tensor, kernel: Tensor, dy: Tensor, strides: Pair) -> Tensor:
    """Each output's window of `x` times its gradient, summed one row of outputs at a time."""
    rows, columns, channels = kernel.shape
    _, output_rows, output_columns, _ = dy.shape

    def compute_row_term(step: Tensor) -> Tensor:
        image, row = step // output_rows, step % output_rows
        return sum(
            ops.slice(x, (image, row * strides[0], column * strides[1], 0), (1, rows, columns, channels))[0]
            * dy[image, row, column]
            for column in range(output_columns)
        )

    return loops.sum_range(compute_row_term, ops.shape(x)[0] * output_rows, ops.zeros(kernel.shape, x.dtype))
