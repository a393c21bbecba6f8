"""The inverse of a model's last activation."""

from typing import Any

import keras
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor


@keras.saving.register_keras_serializable("caps_keras")
class Logits(keras.layers.Layer):
    """Maps scores from 0 to 1 to the logits of which they are the `"softmax"` or the `"sigmoid"`."""

    def __init__(self, activation: str, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.activation = activation

    def call(self, scores: Tensor) -> Tensor:
        logits = ops.log(ops.maximum(scores, 1e-30))
        return logits if self.activation == "softmax" else logits - ops.log(ops.maximum(1 - scores, 1e-7))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": self.activation}
