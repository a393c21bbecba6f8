"""XLA's depthwise convolution on a CPU is ten times slower than the same sum of shifted slices.

The layers have the names of Keras's own, since a weights file addresses a layer by its class name.
"""

from typing import Any

import keras
import numpy as np
from keras import ops


def is_on_cpu() -> bool:
    return bool(keras.distribution.list_devices()[0].startswith("cpu"))


class _ShiftedSumMixin(keras.layers.Layer):
    def call(self, x: Any) -> Any:
        if (self.depth_multiplier, self.dilation_rate, self.data_format) != (1, (1, 1), "channels_last"):
            return super().call(x)
        kernel, *pointwise = (ops.convert_to_tensor(w) for w in self.weights if len(w.shape) == 4)
        _, height, width, _ = self.compute_output_shape(x.shape)
        (row_stride, column_stride), sizes = self.strides, np.array(self.kernel_size)
        spans = (np.array([height, width]) - 1) * self.strides + 1
        padding = np.maximum(0, spans + sizes - 1 - x.shape[1:3]).tolist()
        x = ops.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in padding), (0, 0)])
        y = sum(
            x[:, r : r + spans[0] : row_stride, c : c + spans[1] : column_stride] * kernel[r, c, :, 0]
            for r, c in np.ndindex(self.kernel_size)
        )
        y = ops.matmul(y, pointwise[0][0, 0]) if pointwise else y
        return self.activation(y + self.bias if self.use_bias else y)


@keras.saving.register_keras_serializable("baselines")
class DepthwiseConv2D(_ShiftedSumMixin, keras.layers.DepthwiseConv2D):
    pass


@keras.saving.register_keras_serializable("baselines")
class SeparableConv2D(_ShiftedSumMixin, keras.layers.SeparableConv2D):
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
