"""A pretrained backbone as a layer."""

import types
from typing import Any

import keras

from baselines.backbones import BACKBONES, Weights, load_backbone
from baselines.preprocessing import Preprocessing
from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.folding import fold_normalizations


@keras.saving.register_keras_serializable("caps_keras")
class BackboneFeatures(keras.layers.Layer):
    """Maps grey or RGB images of 0 to 255 to the last feature map of an ImageNet backbone.

    Batch normalisation keeps its ImageNet statistics: a few small batches would corrupt them.

    Args:
        backbone: One of `baselines.BACKBONES`.
        size: The side that the images are stretched to.
        fine_tune: The share of the backbone's layers that are trained, counted from the last.
        weights: As `baselines.create_baseline` takes them. `None` leaves them random.

    Raises:
        ValueError: If an argument is out of range, or the weights do not load.

    Examples:
        `BackboneFeatures("mobilenet_v2", 96, weights="imagenet")` maps (n, 20, 20, 3) to (n, 3, 3, 1280).
    """

    def __init__(
        self, backbone: str, size: int, fine_tune: float = 0, weights: Weights | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        checks.validate_choice("backbone", backbone, BACKBONES)
        if not 0 <= fine_tune <= 1:
            raise ValueError(f"`fine_tune` is a share of the layers, from 0 to 1, not {fine_tune}.")
        self.backbone, self.size, self.fine_tune = backbone, size, fine_tune
        self.preprocessing = Preprocessing(size, BACKBONES[backbone].mean, BACKBONES[backbone].std)
        self.network = load_backbone(backbone, weights, size, pooling=None)
        frozen_count = round((1 - fine_tune) * len(self.network.layers))
        for index, layer in enumerate(self.network.layers):
            if index < frozen_count or isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = False
        # Keras neither tracks nor saves what is inside a namespace.
        self._untracked = types.SimpleNamespace(folded=fold_normalizations(self.network))

    def build(self, input_shape: Shape) -> None:
        self.preprocessing.build(input_shape)

    def call(self, images: Tensor) -> Tensor:
        return self._untracked.folded(self.preprocessing(images))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.network.output_shape[1:])

    def get_config(self) -> dict[str, Any]:
        arguments = {"backbone": self.backbone, "size": self.size, "fine_tune": self.fine_tune}
        return {**super().get_config(), **arguments}
