"""The model on a hand's landmarks, with a capsule head or a softmax."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from caps_keras import layers, losses, skeleton, tasks
from caps_keras.backend import runtime
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.datasets.hands.preprocessor import HandPreprocessor
from caps_keras.layers.hands import DISTANCE_COLUMNS, normalize_landmarks
from caps_keras.models.input_pipeline import InputPipelineMixin
from caps_keras.models.interface import Classifier
from caps_keras.models.network import mark_longest

RECONSTRUCTION_WEIGHT = 0.2
# The leading layers that both heads share, which end in a vector for each bone.
BONE_LAYER_COUNT = 4


@keras.saving.register_keras_serializable("caps_keras")
class HandNetwork(Classifier, InputPipelineMixin, keras.Model):
    """Maps landmarks (n, 21, 3) to one score a class. Landmarks of zeros, for no hand, give scores of 0.

    Args:
        image_shape: That of the pictures in which `preprocessor` finds the hand.
        encoder: The layers from the landmarks to a `CapsuleLayer`, or to logits.
        reconstructs: Add a decoder from the longest class capsule to the landmarks.
        **attributes: `name`, and those of `Classifier.set_attributes`.
    """

    input_shape, has_hand_stage = (None, *skeleton.SHAPE), True
    ignored_options = ("size", "mirror", "hard_epochs", "augmentation", "mixed_precision")

    def __init__(
        self,
        image_shape: Sequence[int],
        encoder: Sequence[keras.layers.Layer],
        reconstructs: bool = False,
        name: str | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(name=name)
        self.encoder, self.skeleton_decoder, self._mask = list(encoder), None, layers.Mask()
        outputs = self._apply_layers(keras.Input(skeleton.SHAPE), self.encoder)
        self.has_capsules = len(outputs.shape) == 3
        if reconstructs:
            dense = [keras.layers.Dense(64, "gelu"), keras.layers.Dense(math.prod(skeleton.SHAPE))]
            self.skeleton_decoder = keras.Sequential(
                [keras.layers.Flatten(), *dense, keras.layers.Reshape(skeleton.SHAPE)]
            )
            self.skeleton_decoder(self._mask(outputs))
        self.set_attributes(image_shape, outputs.shape[1], **attributes)
        self.built, self.jit_compile = True, self._should_jit_compile()

    @property
    def preprocessor(self) -> HandPreprocessor:
        """It pads, whatever the training pictures were like, so that no part of a frame is lost."""
        return HandPreprocessor(
            super().preprocessor.size, "pad", self.pixel_range and tuple(self.pixel_range), channels=3
        )

    @property
    def inference_batch_size(self) -> int:
        return 256

    def create_empty_inputs(self) -> np.ndarray:
        return np.zeros((1, *skeleton.SHAPE), "float32")

    def call(self, landmarks: Tensor, training: bool | None = None) -> Tensor:
        landmarks = self.encoder[0](ops.cast(landmarks, "float32"), training=training)
        outputs = self._apply_layers(landmarks, self.encoder[1:], training)
        if training and self.skeleton_decoder is not None:
            errors = self.skeleton_decoder(self._mask(outputs)) - normalize_landmarks(landmarks)
            self.add_loss(RECONSTRUCTION_WEIGHT * ops.mean(ops.square(errors)))
        scores = self._compute_scores(outputs)
        return scores * ops.cast(ops.any(ops.not_equal(landmarks, 0), axis=(1, 2)), "float32")[:, None]

    def _compute_scores(self, outputs: Tensor) -> Tensor:
        if self.has_capsules:
            return ops.sqrt(ops.sum(ops.square(outputs), axis=-1) + 1e-12)
        return keras.activations.get(self.score_activation)(outputs)

    def split_at_feature_map(self) -> tuple[Any, Any]:
        """The map is each bone's features, (n, 20, dim)."""
        return (
            lambda x: self._apply_layers(x, self.encoder[:BONE_LAYER_COUNT], False),
            lambda x: self._compute_scores(self._apply_layers(x, self.encoder[BONE_LAYER_COUNT:], False)),
        )

    def _should_jit_compile(self) -> bool:
        """On TensorFlow's CPU, compiling takes longer than training on a few thousand hands."""
        is_optional = (keras.backend.backend(), runtime.get_device_type()) == ("tensorflow", "cpu")
        return runtime.can_jit_compile(self) and not is_optional

    @staticmethod
    def _apply_layers(x: Tensor, chain: Sequence[keras.layers.Layer], training: bool | None = None) -> Tensor:
        for layer in chain:
            x = layer(x, training=training)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_classes)

    def compute_outputs(self, x: Tensor) -> Tensor:
        """The features are the scores and the fingertips' distances, so a known sign must match in both."""
        scores, poses = self(x, training=False), self.encoder[1](ops.cast(x, "float32"))
        distances = ops.normalize(ops.reshape(poses[:, 3::4, DISTANCE_COLUMNS], (-1, 5 * 21)))
        return ops.concatenate([scores, ops.square(scores), 2 * distances], axis=1)

    def compute_capsule_views(self, x: Tensor) -> dict[str, Tensor]:
        if not self.has_capsules:
            return {}
        capsules = self.encoder[-1](primary := self._apply_layers(x, self.encoder[:-1], False))
        is_longest = mark_longest(capsules)
        views = {"couplings": ops.sum(self.encoder[-1].couplings(primary) * is_longest[:, None], axis=-1)}
        if self.skeleton_decoder is not None:
            views["reconstruction"] = self.skeleton_decoder(self._mask(capsules, is_longest))
        return views

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, with the head's own loss and accuracy as defaults."""
        default_loss = (
            losses.compute_margin_loss if self.has_capsules else tasks.create_task(self).compute_loss
        )
        options: dict[str, Any] = {"metrics": [keras.metrics.MeanMetricWrapper(losses.accuracy, "accuracy")]}
        options["jit_compile"] = self._should_jit_compile() and not kwargs.get("run_eagerly")
        super().compile(optimizer, default_loss if loss is None else loss, **options | kwargs)

    def get_compile_config(self) -> dict[str, Any]:
        """A file holds no optimiser."""
        return {}

    def get_config(self) -> dict[str, Any]:
        encoder = list(map(keras.saving.serialize_keras_object, self.encoder))
        graph = {"encoder": encoder, "reconstructs": self.skeleton_decoder is not None}
        return {"name": self.name, **graph, **self.get_attributes()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{key: keras.saving.deserialize_keras_object(value) for key, value in config.items()})
