"""What a capsule network shares with its softmax counterpart."""

import types
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np

from baselines.labels import validate_labels
from baselines.preprocessing import Preprocessing
from caps_keras import losses
from caps_keras.backend.keras_internals import list_sublayers
from caps_keras.backend.runtime import Tensor
from caps_keras.layers.scaling import PixelRange, PixelScaling
from caps_keras.models import execution, inputs
from caps_keras.models.input_pipeline import InputPipelineMixin


class ImageModel(InputPipelineMixin, keras.Model):
    """Maps images to one score a class. Its graph is `PixelRange`, the layers of `encoder`, and `scores`."""

    def __init__(
        self,
        image_shape: Sequence[int],
        encoder: Sequence[keras.layers.Layer],
        scores: keras.layers.Layer,
        class_names: Sequence[str] | None = None,
        resize: str = "pad",
        multi_label: bool = False,
        pixel_range: Sequence[float] | None = None,
        calibration: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        images = keras.Input(tuple(image_shape), name="images")
        graph = execution.LayerGraph(images, [PixelRange(name="pixel_range"), *encoder, scores])
        super().__init__(inputs=images, outputs=graph.tensors[-1], **kwargs)
        self.image_shape, self.encoder = tuple(image_shape), list(encoder)
        self.num_classes = graph.tensors[-1].shape[1]
        self.class_names = None if class_names is None else tuple(class_names)
        self.resize, self.multi_label, self.calibration = resize, multi_label, calibration
        self.pixel_range = None if pixel_range is None else tuple(pixel_range)
        # Keras neither tracks nor saves what is inside a namespace.
        self._untracked = types.SimpleNamespace(graph=graph, function_models={}, compile_arguments={})
        self.jit_compile = execution.should_jit_compile(self)

    def call(self, images: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        return self._evaluate_graph(images, -1, training)

    def _evaluate_graph(self, images: Tensor, stop: int, training: bool | None) -> Tensor:
        """The graph's tensor at index `stop`. Integers run from 0 to 255, so they skip `PixelRange`."""
        images = inputs.convert_images(images, self.image_shape)
        start = int(keras.backend.is_int_dtype(images.dtype))
        return self._untracked.graph.evaluate(keras.ops.cast(images, "float32"), start, stop, training)

    def predict_with_features(self, images: np.ndarray) -> np.ndarray:
        """For one batch, each image's scores and then its features: the front-end's mean output."""
        graph = self._untracked.graph
        names = [layer.name for layer in graph.layers]
        stop = names.index("primary") if "primary" in names else len(names)
        first = next((n for n, layer in enumerate(graph.layers) if layer.weights), stop)
        # A model with no feature map between its layers has only the input of `scores`.
        index = max((n for n in range(first + 1, stop + 1) if graph.tensors[n].ndim == 4), default=-2)

        def compute_outputs(x: Tensor) -> Tensor:
            features = self._evaluate_graph(x, index, False)
            scores, features = graph.evaluate(features, index, -1, False), keras.ops.cast(features, "float32")
            pooled = keras.ops.mean(features, tuple(range(1, len(features.shape) - 1)))
            return keras.ops.concatenate([scores, pooled], axis=1)

        return np.asarray(self._get_function_model("features", compute_outputs).predict_on_batch(images))

    def _get_function_model(self, name: str, function: Callable[[Tensor], Tensor]) -> keras.Model:
        if name not in self._untracked.function_models:
            self._untracked.function_models[name] = execution.FunctionModel(self, function)
        return self._untracked.function_models[name]

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, with the model's own loss and accuracy as defaults."""
        options = {"metrics": [keras.metrics.MeanMetricWrapper(losses.accuracy, "accuracy")], **kwargs}
        if options.get("jit_compile", "auto") == "auto" and not options.get("run_eagerly"):
            options["jit_compile"] = execution.should_jit_compile(self)
        super().compile(optimizer, self._compute_default_loss if loss is None else loss, **options)
        # What was left to the defaults is decided again on the machine that loads the file.
        self._untracked.compile_arguments = {"optimizer": self.optimizer, "loss": loss, **kwargs}
        self._untracked.function_models.clear()

    def make_train_function(self, force: bool = False) -> None:
        # TensorFlow traces a step twice if it creates variables.
        if self.optimizer is not None and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
        super().make_train_function(force)

    def get_compile_config(self) -> dict[str, Any]:
        return dict(keras.saving.serialize_keras_object(self._untracked.compile_arguments))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        arguments = keras.saving.deserialize_keras_object(config)
        # On PyTorch `jit_compile` means torch.compile, which a file from XLA must not switch on.
        arguments.pop("jit_compile", None)
        self.compile(**arguments)
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _compute_default_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        raise NotImplementedError

    def set_compute_policy(self, policy: str) -> None:
        """Give a dtype policy to every layer between the pixels' scaling and the scores."""
        float32_layers = (PixelRange, PixelScaling, Preprocessing)
        for layer in list_sublayers(self):
            if layer.name != "scores" and not isinstance(layer, float32_layers):
                layer.dtype_policy = policy

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._validate_arrays(x, y)
        if isinstance(validation := kwargs.get("validation_data"), tuple | list):
            self._validate_arrays(*validation[:2])
        return super().fit(x, y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._validate_arrays(x, y)
        return super().evaluate(x, y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._validate_arrays(x)
        return super().predict(x, *args, **kwargs)

    def _validate_arrays(self, images: Any, labels: Any = None) -> None:
        inputs.validate_images(images)
        validate_labels(labels, self.num_classes)

    def get_config(self) -> dict[str, Any]:
        keys = ("name", "trainable", "image_shape", "class_names", "resize", "multi_label", "pixel_range")
        encoder = [keras.saving.serialize_keras_object(layer) for layer in self.encoder]
        return {key: getattr(self, key) for key in keys} | {
            "encoder": encoder,
            "calibration": self.calibration and dict(self.calibration),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {key: keras.saving.deserialize_keras_object(value) for key, value in config.items()}
        # Passing `trainable=True` on would unfreeze the layers that were saved frozen.
        trainable = arguments.pop("trainable")
        model = cls(**{"resize": "stretch", **arguments})  # the earliest files have no rule
        if not trainable:
            model.trainable = False
        return model
