"""Keras's stock convolutions and pooling."""

from keras import activations, ops

from caps_keras.backend.runtime import Activation, Pair, Tensor


def conv(
    x: Tensor, kernel: Tensor, strides: Pair = (1, 1), activation: Activation = activations.linear
) -> Tensor:
    return activation(ops.conv(x, kernel, strides, data_format="channels_last"))


def depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair) -> Tensor:
    return ops.depthwise_conv(x, kernel, strides, data_format="channels_last")


def conv_transpose(x: Tensor, kernel: Tensor) -> Tensor:
    return ops.conv_transpose(x, kernel, data_format="channels_last")


def max_pool(x: Tensor, pool_size: Pair) -> Tensor:
    """The maximum of each of the non-overlapping windows, which cover `x` exactly."""
    return ops.max_pool(x, pool_size, pool_size, data_format="channels_last")
