"""A backbone's depthwise layers on the tuned operation, since XLA's own is ten times slower on a CPU.

The layers have the names of Keras's own, because a weights file addresses a layer by its class name.
"""

import keras

from caps_keras.backend.runtime import Tensor
from caps_keras.ops import dispatch
from caps_keras.ops.windows import convolve_pointwise, pad_same


class _TunedDepthwiseMixin(keras.layers.Layer):
    def call(self, x: Tensor) -> Tensor:
        if (self.depth_multiplier, self.dilation_rate, self.data_format) != (1, (1, 1), "channels_last"):
            return super().call(x)
        kernel, *pointwise = (weight for weight in self.weights if len(weight.shape) == 4)
        x = x if self.padding == "valid" else pad_same(x, self.kernel_size, self.strides)
        y = dispatch.depthwise_conv(x, kernel, self.strides)
        y = convolve_pointwise(y, pointwise[0]) if pointwise else y
        return self.activation(y + self.bias if self.use_bias else y)


@keras.saving.register_keras_serializable("baselines")
class DepthwiseConv2D(_TunedDepthwiseMixin, keras.layers.DepthwiseConv2D):
    pass


@keras.saving.register_keras_serializable("baselines")
class SeparableConv2D(_TunedDepthwiseMixin, keras.layers.SeparableConv2D):
    pass


def replace_depthwise_layers(model: keras.Model, copy_weights: bool = True) -> keras.Model:
    """A model with these layers in place of the stock ones. It shares all other layers with `model`."""
    classes = {keras.layers.DepthwiseConv2D: DepthwiseConv2D, keras.layers.SeparableConv2D: SeparableConv2D}
    replacements = {
        x.name: classes[type(x)].from_config(x.get_config()) for x in model.layers if type(x) in classes
    }
    clone = keras.models.clone_model(model, clone_function=lambda layer: replacements.get(layer.name, layer))
    for name, layer in replacements.items() if copy_weights else ():
        layer.set_weights(model.get_layer(name).get_weights())
    return clone
