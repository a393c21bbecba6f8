"""A frozen batch normalisation is linear, so it can scale a convolution's kernel instead of its output."""

from typing import Any

import keras
from keras import layers, ops

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Activation, Shape, Tensor
from caps_keras.ops import dispatch
from caps_keras.ops.windows import convolve_pointwise, pad_same


class _FoldedConvolution(keras.Operation):
    """`activation(normalization(convolution(x)))` in inference mode, on the layers' own variables."""

    def __init__(
        self,
        convolution: layers.Layer,
        normalization: layers.BatchNormalization,
        activation: Activation = lambda x: x,
    ) -> None:
        """`activation` must be elementwise, or act on the channels alone."""
        super().__init__()
        self.convolution, self.normalization, self.activation = convolution, normalization, activation

    def compute_output_spec(self, x: keras.KerasTensor) -> keras.KerasTensor:
        shape: Shape = self.convolution.compute_output_shape(x.shape)
        return keras.KerasTensor(shape, self.convolution.compute_dtype)

    def call(self, x: Tensor) -> Tensor:
        layer, norm = self.convolution, self.normalization
        scale = ops.rsqrt(norm.moving_variance + norm.epsilon) * (norm.gamma if norm.scale else 1)
        is_depthwise = isinstance(layer, layers.DepthwiseConv2D)
        kernel, bias, x = (
            ops.cast(value, layer.compute_dtype)
            for value in (
                layer.kernel * (scale[:, None] if is_depthwise else scale),
                norm.beta - scale * norm.moving_mean,
                x,
            )
        )
        if not is_depthwise and (*layer.kernel_size, *layer.strides) == (1, 1, 1, 1):
            return convolve_pointwise(x, kernel, lambda y: self.activation(y + bias))
        if dispatch.select_implementation() == "cpu" and (runtime.is_under_xla() or not runtime.has_xla()):
            x = x if layer.padding == "valid" else pad_same(x, layer.kernel_size, layer.strides)
            convolve = dispatch.depthwise_conv if is_depthwise else dispatch.conv
            return self.activation(convolve(x, kernel, layer.strides) + bias)
        convolve = ops.depthwise_conv if is_depthwise else ops.conv
        return self.activation(convolve(x, kernel, layer.strides, layer.padding, "channels_last") + bias)


def _is_foldable(layer: layers.Layer) -> bool:
    """Whether the convolution is linear, and has only the options that `_FoldedConvolution` applies."""
    options = (*layer.dilation_rate, getattr(layer, "groups", 1), getattr(layer, "depth_multiplier", 1))
    is_linear = layer.activation is keras.activations.linear and not layer.use_bias
    return is_linear and set(options) == {1} and layer.data_format == "channels_last"


def fold_normalizations(network: keras.Model) -> keras.Function:
    """`network` in inference mode, with each normalisation that follows a convolution folded into it."""

    def apply_layer(layer: layers.Layer, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, layers.BatchNormalization):
            if layer.axis in (-1, 3) and layer.center and (convolution := convolutions.get(id(args[0]))):
                outputs = _FoldedConvolution(convolution[0], layer)(convolution[1])
                normalizations[id(outputs)] = convolution[0], layer, convolution[1], outputs
                return outputs
            return layer(args[0], training=False)
        if isinstance(layer, layers.ReLU | layers.Activation) and (folded := normalizations.get(id(args[0]))):
            return _FoldedConvolution(folded[0], folded[1], layer.call)(folded[2])
        outputs = layer(*args, **kwargs)
        if isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D) and _is_foldable(layer):
            convolutions[id(outputs)] = layer, args[0], outputs
        return outputs

    convolutions: dict[int, tuple[Any, ...]] = {}
    normalizations: dict[int, tuple[Any, ...]] = {}
    clone = keras.models.clone_model(network, clone_function=lambda x: x, call_function=apply_layer)
    return keras.Function(clone.inputs[0], clone.outputs[0])
