"""What the rest of the package may ask of a model, whether it is a capsule network or a baseline."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from caps_keras import tasks
from caps_keras.backend.runtime import Tensor
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.models.feature_maps import Split
from caps_keras.models.input_pipeline import InputPipelineMixin

ATTRIBUTES = ("image_shape", "class_names", "resize", "multi_label", "pixel_range", "legacy_decoding")
# Dictionaries that `train` adds.
RECORDS = ("calibration", "lineage")


class FunctionModel(InputPipelineMixin, keras.Model):
    """Runs `function`, which uses the layers of `model`, with the batching and compilation of `predict`."""

    def __init__(self, model: keras.Model, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__(autocast=False)
        self.model, self.function = model, function
        self.jit_compile, self.built = model.jit_compile, True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.function(inputs)


class TrainablePart:
    """A mixin for a `keras.Model` that can be fitted and scored: a whole network, or a baseline's head."""

    num_classes: int

    @property
    def inference_batch_size(self) -> int:
        return 128

    def compute_features(self, x: Tensor) -> Tensor:
        """The tensor (n, ..., channels) that the head takes, in inference mode."""
        raise NotImplementedError

    def classify_features(self, features: Tensor) -> Tensor:
        """The scores (n, classes) for the result of `compute_features`."""
        raise NotImplementedError

    def compute_outputs(self, x: Tensor) -> Tensor:
        """(n, classes + channels): the scores, then the features' mean over the positions."""
        scores = self.classify_features(features := self.compute_features(x))
        pooled = ops.cast(features, "float32")
        if positions := tuple(range(1, len(features.shape) - 1)):
            pooled = ops.mean(pooled, positions)
        return ops.concatenate([scores, pooled], axis=1)

    def get_function_model(self, method: str) -> keras.Model:
        """A model that batches and compiles this one's `method`, such as `"compute_outputs"`."""
        return self._get_function_model(method, getattr(self, method))

    def create_copy(self: Any, share_layers: bool = False) -> Any:
        """An uncompiled model with equal weights. With `share_layers`, it may use the same layer objects."""
        copy = type(self).from_config(self.get_config())
        copy.set_weights(self.get_weights())
        return copy

    def _get_function_model(self, name: str, function: Callable[[Tensor], Tensor]) -> keras.Model:
        # Keras neither tracks nor saves what is inside a namespace.
        models = vars(vars(self).setdefault("_function_models", types.SimpleNamespace()))
        if name not in models:
            models[name] = FunctionModel(self, function)
        return models[name]


class Classifier(TrainablePart):
    """A mixin for a `keras.Model` from images to scores.

    The methods that return layers are not properties, which Keras would save under their names.
    """

    has_capsules = False
    # Its `preprocessor` gives landmarks in place of pixels.
    has_hand_stage = False
    # The fields of `TrainOptions` that do not apply to it.
    ignored_options: tuple[str, ...] = ()

    def set_attributes(
        self,
        image_shape: Sequence[int],
        num_classes: int,
        class_names: Sequence[str] | None = None,
        resize: str = "pad",
        multi_label: bool = False,
        pixel_range: Sequence[float] | None = None,
        calibration: dict[str, Any] | None = None,
        legacy_decoding: bool = False,
        lineage: dict[str, str] | None = None,
    ) -> None:
        """Set what is saved beside the weights. `Preprocessor` and `Calibration` describe their fields."""
        self.image_shape, self.num_classes = tuple(image_shape), num_classes
        self.class_names = None if class_names is None else tuple(class_names)
        self.resize, self.multi_label, self.calibration = resize, multi_label, calibration
        self.pixel_range: Any = None if pixel_range is None else tuple(pixel_range)
        self.legacy_decoding, self.lineage = legacy_decoding, lineage

    def get_attributes(self) -> dict[str, Any]:
        records = {name: getattr(self, name) and dict(getattr(self, name)) for name in RECORDS}
        return {name: getattr(self, name) for name in ATTRIBUTES} | records

    @staticmethod
    def migrate_attributes(config: dict[str, Any]) -> dict[str, Any]:
        """`config`, with the attributes that files of version 0.3.0 and earlier lack."""
        resize = config.get("resize", "stretch")
        return {"resize": resize, "legacy_decoding": resize == "stretch"} | config

    @property
    def preprocessor(self) -> Preprocessor:
        """Converts files, frames and arrays as the training images were converted."""
        (height, width, channels), pixel_range = (
            self.image_shape,
            self.pixel_range and tuple(self.pixel_range),
        )
        return Preprocessor((height, width), self.resize, pixel_range, self.legacy_decoding, channels)

    @property
    def inference_batch_size(self) -> int:
        return 128 if max(self.image_shape) <= 40 else 32

    @property
    def score_activation(self) -> str:
        """The function whose inverse gives the scores' logits. Capsules' lengths are independent."""
        is_independent = self.has_capsules or self.multi_label
        return (tasks.MultiLabelTask if is_independent else tasks.SingleLabelTask).activation

    def create_empty_inputs(self) -> np.ndarray:
        """Inputs that are of no class: six levels of grey, and two images of noise."""
        blank = np.multiply.outer(np.arange(0, 256, 51, dtype="uint8"), np.ones(self.image_shape, "uint8"))
        return np.concatenate(
            [blank, np.random.default_rng(0).integers(0, 256, (2, *self.image_shape), "uint8")]
        )

    def compute_capsule_views(self, x: Tensor) -> dict[str, Tensor]:
        """Those of `reconstruction` and `couplings` that the model has, for each input's longest capsule.

        The first has the shape of `x`. The second is each position's sum of couplings, (n, rows, columns), or
        each bone's coupling, (n, 20).
        """
        return {}

    def split_at_feature_map(self) -> Split:
        """The functions from inputs to Grad-CAM's feature map, and from that to the scores."""
        raise NotImplementedError

    def compute_maps(self: Any, x: Tensor) -> dict[str, Tensor]:
        """`scores`, `grad_cam`, and the `couplings` of `compute_capsule_views` if there are any."""
        views = {name: view for name, view in self.compute_capsule_views(x).items() if name == "couplings"}
        return {"scores": self(x, training=False), "grad_cam": self.compute_grad_cam(x), **views}

    def compute_grad_cam(self, x: Tensor) -> Tensor:
        """Each input's Grad-CAM for its highest score: (n, rows, columns), or (n, 20) for a hand's bones.

        Reference: Selvaraju and others, "Grad-CAM: Visual explanations from deep networks", 2017.
        """
        compute_map, classify_map = self.split_at_feature_map()

        def compute_log_score(features: Tensor) -> Tensor:
            logs = ops.log(ops.cast(classify_map(features), "float32") + 1e-30)
            # For a softmax this is the centred logit, which has a gradient where the score rounds to 1.
            baseline = ops.mean(logs, axis=1) if self.score_activation == "softmax" else 0
            return ops.sum(ops.max(logs, axis=1) - baseline)

        gradients = ops.grad(compute_log_score)(features := compute_map(x))
        # Bones share no channels, so their gradients are not averaged.
        weights = ops.mean(gradients, axis=(1, 2), keepdims=True) if len(features.shape) == 4 else gradients
        return ops.relu(ops.sum(ops.cast(weights * features, "float32"), axis=-1))

    def get_trainable_part(self) -> Any:
        """The model that training fits, on the outputs of `get_frozen_part` or else on the images."""
        return self

    def get_frozen_part(self) -> keras.Model | None:
        """The model whose outputs are computed once for each image, before training."""
        return None

    def get_backbone(self) -> keras.layers.Layer | None:
        """The layer that holds the pretrained weights."""
        return None
