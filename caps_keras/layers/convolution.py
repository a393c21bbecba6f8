"""Keras's convolution layers, with the same arguments and weights, on the tuned operations.

The tuned path covers unpadded, undilated, ungrouped, channels-last convolutions of a known image
size. On a CPU under TensorFlow or JAX, it also covers `padding="same"`.
Anything else, and `tuned=False`, runs the stock layer.
"""

from typing import Any

import keras

from caps_keras import checks
from caps_keras.backend import runtime
from caps_keras.backend.runtime import Tensor
from caps_keras.layers.tunable import TunableMixin
from caps_keras.ops import dispatch
from caps_keras.ops.windows import convolve_pointwise, pad_same

ELEMENTWISE_ACTIVATIONS = (keras.activations.linear, keras.activations.relu)
MIN_TILED_INFERENCE_BATCH = 128


class _TunedConvolution(TunableMixin):
    def add_weight(self, *args: Any, **kwargs: Any) -> keras.Variable:
        checks.validate_weight_count(
            f"The convolution {self.name!r}", kwargs.get("shape", ()), "Use fewer filters."
        )
        return super().add_weight(*args, **kwargs)

    def is_tuned_for(self, input_shape: tuple[int | None, ...]) -> bool:
        layout = (tuple(self.dilation_rate), self.data_format, getattr(self, "groups", 1))
        implementation = dispatch.select_implementation(self.tuned)
        supports_padding = implementation == "cpu" and runtime.has_xla()
        supported = layout == ((1, 1), "channels_last", 1) and (self.padding == "valid" or supports_padding)
        return implementation != "reference" and supported and None not in input_shape[1:]

    def _pad_inputs(self, inputs: Tensor) -> Tensor:
        return inputs if self.padding == "valid" else pad_same(inputs, self.kernel_size, self.strides)

    def _apply_bias_and_activation(self, outputs: Tensor) -> Tensor:
        outputs = outputs + self.bias if self.use_bias else outputs
        if self.activation is keras.activations.relu and runtime.uses_tensorflow_kernels():
            # The gradient then keeps a boolean mask, where ReLU's keeps the whole output. NaN passes through.
            return keras.ops.where(outputs <= 0, keras.ops.zeros((), outputs.dtype), outputs)
        return self.activation(outputs)


@keras.saving.register_keras_serializable("caps_keras")
class FastConv2D(_TunedConvolution, keras.layers.Conv2D):
    """`keras.layers.Conv2D`, on the device's fastest formulation.

    It takes the stock layer's arguments, and `tuned=False` runs the stock code.

    Examples:
        >>> tuple(FastConv2D(8, 3)(keras.ops.ones((2, 6, 6, 3))).shape)
        (2, 4, 4, 8)
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not self.is_tuned_for(tuple(inputs.shape)) or (
            not training and self._infers_faster_untuned(inputs)
        ):
            return super().call(inputs)
        x = self._pad_inputs(inputs)
        if self.activation in ELEMENTWISE_ACTIVATIONS:
            return dispatch.conv(x, self.kernel, self.strides, self._apply_bias_and_activation)
        return self._apply_bias_and_activation(dispatch.conv(x, self.kernel, self.strides))

    def _infers_faster_untuned(self, inputs: Tensor) -> bool:
        """On small batches, the tiles of a padded convolution save less time than tracing them takes."""
        is_padded_graph = (
            self.padding != "valid" and runtime.uses_tensorflow_kernels() and not runtime.is_eager()
        )
        return is_padded_graph and (inputs.shape[0] or 0) < MIN_TILED_INFERENCE_BATCH


@keras.saving.register_keras_serializable("caps_keras")
class FastSeparableConv2D(_TunedConvolution, keras.layers.SeparableConv2D):
    """`keras.layers.SeparableConv2D`, with fast gradients.

    It takes the stock layer's arguments, and `tuned=False` runs the stock code.

    Examples:
        >>> tuple(FastSeparableConv2D(8, 3)(keras.ops.ones((2, 6, 6, 3))).shape)
        (2, 4, 4, 8)
    """

    def is_tuned_for(self, input_shape: tuple[int | None, ...]) -> bool:
        return super().is_tuned_for(input_shape) and self.depth_multiplier == 1

    def call(self, inputs: Tensor) -> Tensor:
        if not self.is_tuned_for(tuple(inputs.shape)):
            return super().call(inputs)
        filtered = dispatch.depthwise_conv(self._pad_inputs(inputs), self.depthwise_kernel, self.strides)
        return self._apply_bias_and_activation(convolve_pointwise(filtered, self.pointwise_kernel))


@keras.saving.register_keras_serializable("caps_keras")
class FastConv2DTranspose(_TunedConvolution, keras.layers.Conv2DTranspose):
    """`keras.layers.Conv2DTranspose`, with fast gradients on a CPU at stride 1.

    It takes the stock layer's arguments, and `tuned=False` runs the stock code.

    Examples:
        >>> tuple(FastConv2DTranspose(8, 3)(keras.ops.ones((2, 4, 4, 3))).shape)
        (2, 6, 6, 8)
    """

    def is_tuned_for(self, input_shape: tuple[int | None, ...]) -> bool:
        supported = self.padding == "valid" and self.strides == (1, 1) and not self.output_padding
        return supported and super().is_tuned_for(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        if not self.is_tuned_for(tuple(inputs.shape)):
            return super().call(inputs)
        return self._apply_bias_and_activation(dispatch.conv_transpose(inputs, self.kernel))
