"""An ordinary classifier, to show what capsules add to the front-end that they share with it."""

from collections.abc import Sequence
from typing import Any

import keras

from caps_keras import tasks
from caps_keras.backend.runtime import Tensor
from caps_keras.models.image_model import ImageModel


@keras.saving.register_keras_serializable("caps_keras")
class SoftmaxNetwork(ImageModel):
    """Maps images to class probabilities: sigmoids if `multi_label`. `encoder` ends in the logits."""

    def __init__(
        self, image_shape: Sequence[int], encoder: Sequence[keras.layers.Layer], **kwargs: Any
    ) -> None:
        task = tasks.MultiLabelTask if kwargs.get("multi_label") else tasks.SingleLabelTask
        scores = keras.layers.Activation(task.activation, dtype="float32", name="scores")
        super().__init__(image_shape, encoder, scores, **kwargs)

    def _compute_default_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        return tasks.create_task(self).compute_loss(labels, scores)
