"""Layers that pool a feature map, without XLA's slow gradients."""

import math

import keras

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.tunable import TunableMixin
from caps_keras.ops import dispatch


@keras.saving.register_keras_serializable("caps_keras")
class FastMaxPooling2D(TunableMixin, keras.layers.MaxPooling2D):
    """`keras.layers.MaxPooling2D`. Under XLA on a CPU, equal maxima share their gradient.

    It takes the stock layer's arguments, and `tuned=False` runs the stock code.

    Examples:
        >>> tuple(FastMaxPooling2D(2)(keras.ops.ones((2, 6, 6, 3))).shape)
        (2, 3, 3, 3)
    """

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, _ = inputs.shape
        rows, columns = self.pool_size
        disjoint = self.strides == self.pool_size and self.data_format == "channels_last"
        divisible = height and width and not (height % rows or width % columns)
        if not (disjoint and divisible):
            return super().call(inputs)
        return dispatch.get_implementation(self.tuned).max_pool(inputs, self.pool_size)


@keras.saving.register_keras_serializable("caps_keras")
class GlobalDepthwiseConv2D(keras.layers.Layer):
    """A depthwise convolution whose kernel covers the whole feature map. Returns (batch, channels)."""

    def build(self, input_shape: Shape) -> None:
        initializer = keras.initializers.RandomNormal(stddev=math.prod(input_shape[1:3]) ** -0.5)
        self.kernel = self.add_weight(input_shape[1:], initializer, name="kernel")
        self.bias = self.add_weight(input_shape[-1:], "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.sum(inputs * self.kernel, axis=(1, 2)) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[-1])
