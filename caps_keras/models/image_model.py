"""What a capsule network shares with its softmax counterpart."""

import types
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras

from baselines.preprocessing import Preprocessing
from caps_keras import losses
from caps_keras.backend.keras_internals import list_sublayers
from caps_keras.backend.runtime import Tensor
from caps_keras.layers import BackboneFeatures
from caps_keras.layers.scaling import PixelRange, PixelScaling
from caps_keras.models import execution, feature_maps, inputs
from caps_keras.models.input_pipeline import InputPipelineMixin
from caps_keras.models.interface import ATTRIBUTES, RECORDS, Classifier


class ImageModel(Classifier, InputPipelineMixin, keras.Model):
    """Maps images to one score a class. Its graph is `PixelRange`, the layers of `encoder`, and `scores`.

    `first_head_layer` names the first layer of `encoder` that belongs to the head. The features are the last
    feature map before it, or the last of all for None. `kwargs` may hold those of `set_attributes`.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        encoder: Sequence[keras.layers.Layer],
        scores: keras.layers.Layer,
        first_head_layer: str | None = None,
        **kwargs: Any,
    ) -> None:
        images = keras.Input(tuple(image_shape), name="images")
        graph = execution.LayerGraph(images, [PixelRange(name="pixel_range"), *encoder, scores])
        attributes = {name: kwargs.pop(name) for name in (*ATTRIBUTES, *RECORDS) if name in kwargs}
        super().__init__(inputs=images, outputs=graph.tensors[-1], **kwargs)
        self.encoder, self.first_head_layer = list(encoder), first_head_layer
        self.set_attributes(image_shape, graph.tensors[-1].shape[1], **attributes)
        # Keras neither tracks nor saves what is inside a namespace.
        self._untracked = types.SimpleNamespace(graph=graph, compile_arguments={})
        self.jit_compile = execution.should_jit_compile(self)

    def call(self, images: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        return self._evaluate_graph(images, -1, training)

    def _evaluate_graph(self, images: Tensor, stop: int, training: bool | None) -> Tensor:
        """The graph's tensor at index `stop`. Integers run from 0 to 255, so they skip `PixelRange`."""
        images = inputs.convert_images(images, self.image_shape)
        start = int(keras.backend.is_int_dtype(images.dtype))
        return self._untracked.graph.evaluate(keras.ops.cast(images, "float32"), start, stop, training)

    def compute_features(self, x: Tensor) -> Tensor:
        return self._evaluate_graph(x, self._find_feature_index(), False)

    def classify_features(self, features: Tensor) -> Tensor:
        return self._untracked.graph.evaluate(features, self._find_feature_index(), -1, False)

    def split_at_feature_map(self) -> feature_maps.Split:
        """A backbone and a user's model are each one layer of the graph, and are split inside."""
        graph, index = self._untracked.graph, self._find_feature_index()
        before: Callable[[Tensor], Tensor]
        after: Callable[[Tensor], Tensor]
        if (backbone := self.get_backbone()) is not None:
            index, (inner, after) = graph.layers.index(backbone), feature_maps.split_model(backbone.network)
            before = lambda x: inner(backbone.preprocessing(x))  # noqa: E731
        elif graph.tensors[index].ndim != 4:
            index = max(n for n, tensor in enumerate(graph.tensors) if tensor.ndim == 4)
            before, after = feature_maps.split_model(graph.layers[index])
        else:
            finer = feature_maps.list_finer_activations(graph.layers, graph.tensors[1:], graph.tensors[index])
            index = finer[0] if finer else index - 1
            before, after = lambda x: graph.evaluate(x, index, index + 1, False), lambda x: x
        return (
            lambda x: before(self._evaluate_graph(x, index, False)),
            lambda features: graph.evaluate(after(features), index + 1, -1, False),
        )

    def _find_feature_index(self) -> int:
        graph = self._untracked.graph
        names = [layer.name for layer in graph.layers]
        stop = names.index(self.first_head_layer) if self.first_head_layer else len(names)
        first = next((n for n, layer in enumerate(graph.layers) if layer.weights), stop)
        # A model with no feature map between its layers has only the input of `scores`.
        return max((n for n in range(first + 1, stop + 1) if graph.tensors[n].ndim == 4), default=-2)

    def get_backbone(self) -> keras.layers.Layer | None:
        return next((layer for layer in self.encoder if isinstance(layer, BackboneFeatures)), None)

    def create_copy(self, share_layers: bool = False) -> Any:
        if not share_layers:
            return super().create_copy()
        copy = type(self)(**self._get_arguments())
        copy.set_weights(self.get_weights())  # for the variables that belong to no layer
        return copy

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, with the model's own loss and accuracy as defaults."""
        options = {"metrics": [keras.metrics.MeanMetricWrapper(losses.accuracy, "accuracy")], **kwargs}
        if options.get("jit_compile", "auto") == "auto" and not options.get("run_eagerly"):
            options["jit_compile"] = execution.should_jit_compile(self)
        super().compile(optimizer, self._compute_default_loss if loss is None else loss, **options)
        # What was left to the defaults is decided again on the machine that loads the file.
        self._untracked.compile_arguments = {"optimizer": self.optimizer, "loss": loss, **kwargs}
        self.__dict__.pop("_function_models", None)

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
        inputs.validate_labels(labels, self.num_classes)

    def _get_arguments(self) -> dict[str, Any]:
        """For `__init__`, with the layers themselves."""
        graph = {"encoder": list(self.encoder), "first_head_layer": self.first_head_layer}
        return {"name": self.name, **graph, **self.get_attributes()}

    def get_config(self) -> dict[str, Any]:
        def serialize_layer(value: Any) -> Any:
            return keras.saving.serialize_keras_object(value) if isinstance(value, keras.Layer) else value

        return {
            "trainable": self.trainable,
            **keras.tree.map_structure(serialize_layer, self._get_arguments()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {key: keras.saving.deserialize_keras_object(value) for key, value in config.items()}
        # Passing `trainable=True` on would unfreeze the layers that were saved frozen.
        trainable = arguments.pop("trainable")
        # In files of version 0.3.0 and earlier, a layer of this name begins the head.
        is_named = any(layer.name == "primary" for layer in arguments["encoder"])
        arguments.setdefault("first_head_layer", "primary" if is_named else None)
        model = cls(**cls.migrate_attributes(arguments))
        if not trainable:
            model.trainable = False
        return model
