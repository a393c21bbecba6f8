"""The convolutions at which cuDNN is slow, as a matrix product or as convolutions of stride 1."""

import itertools
import math

from keras import activations

from caps_keras.backend.runtime import Activation, Pair, Tensor, get_batch_size
from caps_keras.ops import reference
from caps_keras.ops.gpu.memory import fits_workspace
from caps_keras.ops.windows import MAX_THIN_CHANNELS, compute_output_size, convolve_pointwise, unfold_windows


def conv(x: Tensor, kernel: Tensor, strides: Pair, activation: Activation = activations.linear) -> Tensor:
    kernel_size, channels = kernel.shape[:2], x.shape[-1]
    output_size = tuple(map(compute_output_size, x.shape[1:3], kernel_size, strides))
    if channels <= MAX_THIN_CHANNELS and fits_workspace(get_batch_size(x), *output_size, *kernel.shape[:3]):
        return activation(convolve_pointwise(unfold_windows(x, kernel_size, strides), kernel))
    if math.prod(strides) > 1 and fits_workspace(get_batch_size(x), *x.shape[1:]):
        return activation(_convolve_phases(x, kernel, strides, output_size))
    return reference.conv(x, kernel, strides, activation)


def _convolve_phases(x: Tensor, kernel: Tensor, strides: Pair, output_size: tuple[int, ...]) -> Tensor:
    """The sum, over the stride's phases, of the phase's pixels convolved with the phase's taps."""
    row_step, column_step = strides

    def convolve_phase(row: int, column: int) -> Tensor:
        taps = kernel[row::row_step, column::column_step]
        rows = slice(row, row + row_step * (output_size[0] + taps.shape[0] - 1), row_step)
        columns = slice(column, column + column_step * (output_size[1] + taps.shape[1] - 1), column_step)
        return reference.conv(x[:, rows, columns], taps)

    phases = itertools.product(*map(range, map(min, strides, kernel.shape)))
    return sum(itertools.starmap(convolve_phase, phases))
