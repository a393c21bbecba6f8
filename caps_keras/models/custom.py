"""Specs for what a user brings to `train`: a builder, a Keras model, or a trained model to fine-tune."""

import dataclasses
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

import baselines
from caps_keras import layers, tasks
from caps_keras.backend.runtime import Shape
from caps_keras.datasets.decoding import cache
from caps_keras.errors import InputError
from caps_keras.layers.logits import Logits
from caps_keras.models.interface import Classifier
from caps_keras.models.registry import get_spec, list_names
from caps_keras.models.softmax import SoftmaxNetwork
from caps_keras.models.spec import BaselineSpec, ModelSpec

# Takes the images' (height, width, channels) and the number of classes.
type Builder = Callable[[Shape, int], keras.Model]
# The argument of a last layer that is the number of classes.
CLASS_COUNT_ARGUMENTS = ("num_capsules", "units")


class CustomSpec(ModelSpec):
    """`build` is a `Builder`."""

    def list_options(self) -> set[str]:
        return set()

    def fingerprint_config(self, model: keras.Model) -> str:
        """Layers' names become indices, since Keras numbers them anew for each model."""
        text = json.dumps(keras.saving.serialize_keras_object(model.get_config() | {"lineage": None}))
        text = re.sub(r'(, )?"shared_object_id": \d+', "", text)
        indices = {
            name: str(n) for n, name in enumerate(dict.fromkeys(re.findall(r'"name": ("[^"]*")', text)))
        }
        return cache.compute_fingerprint(re.sub(r'"[^"]*"', lambda x: indices.get(x[0], x[0]), text))

    def create_model(
        self, input_shape: Shape, num_classes: int, multi_label: bool = False, **options: Any
    ) -> keras.Model:
        self._reject_unknown_options(options)
        model = adapt_model(self.build(input_shape, num_classes), input_shape, multi_label)
        if (model.image_shape, model.num_classes) != (input_shape, num_classes):
            raise InputError(
                f"it maps images of {model.image_shape} to {model.num_classes} scores, "
                f"but the data has images of {input_shape} in {num_classes} classes."
            )
        try:
            return _copy_model(model, multi_label)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(
                "Keras cannot rebuild it from its config, so it could not be saved. Give its classes "
                "`get_config` and `keras.saving.register_keras_serializable`, and use no Lambda layer."
            ) from error


class _TrainedBaselineSpec(BaselineSpec):
    """`build` is a `Builder`, whose models have their backbone's weights."""

    def create_model(self, input_shape: Shape, num_classes: int, **options: Any) -> keras.Model:
        return _copy_model(self.build(input_shape, num_classes), options.get("multi_label", False))


def adapt_model(model: keras.Model, input_shape: Shape | None = None, multi_label: bool = False) -> Any:
    """`model` if it is one of this library's, or else a `SoftmaxNetwork` around it, with the same weights."""
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, keras.Model):
        raise InputError(f"Expected a Keras model, not an object of type {type(model).__name__}.")
    shape = input_shape or get_image_shape(model)
    if shape is None:
        raise InputError(f"{model.name} needs one `keras.Input` of a fixed (height, width[, channels]).")
    # Such a model takes grey images without their last axis.
    squeeze = [keras.layers.Reshape(shape[:2])] if len(getattr(model, "input_shape", ())) == 3 else []
    encoder = [*squeeze, model]
    images = np.random.default_rng(0).uniform(0, 255, (2, *shape)).astype("float32")
    outputs = model(squeeze[0](images) if squeeze else images)
    if len(getattr(outputs, "shape", ())) != 2 or outputs.shape[1] < 2:
        raise InputError(f"{model.name} must have one output, with a score for each of at least two classes.")
    if activation := _find_activation(model, keras.ops.convert_to_numpy(outputs)):
        if multi_label and activation == "softmax":
            raise InputError(f"The labels are multi-hot, but the softmax of {model.name} gives one class.")
        encoder.append(Logits(activation, name="inverse_activation"))
    names = getattr(model, "class_names", None)
    return SoftmaxNetwork(shape, encoder, class_names=names, multi_label=multi_label, name=model.name)


def get_image_shape(model: keras.Model) -> Shape | None:
    """(height, width, channels), if the model fixes them."""
    shape = getattr(model, "image_shape", None) or tuple(getattr(model, "input_shape", ())[1:])
    return (*shape, 1)[:3] if len(shape) in (2, 3) and all(isinstance(n, int) for n in shape) else None


def create_builder_spec(builder: Builder) -> ModelSpec:
    return CustomSpec(getattr(builder, "__name__", "custom_model").strip("<>"), builder, size=64)


def create_transfer_spec(model: keras.Model, class_names: Sequence[str]) -> ModelSpec:
    """For copies of the adapted `model`. For other `class_names` than its own, their last layer is new."""
    keeps_classes = model.class_names is None or tuple(model.class_names) == tuple(class_names)

    def build(_: Shape, num_classes: int) -> keras.Model:
        if keeps_classes and num_classes == model.num_classes:
            return model
        return _replace_classifier(model, num_classes)

    if isinstance(model, baselines.Baseline):
        return _TrainedBaselineSpec(**vars(dataclasses.replace(get_spec(model.name), build=build)))
    spec = CustomSpec(model.name, build)
    if model.name in list_names():
        return dataclasses.replace(spec, training=get_spec(model.name).training)
    return spec


def _replace_classifier(model: keras.Model, num_classes: int) -> keras.Model:
    config = model.get_config() | {"class_names": None}
    if isinstance(model, baselines.Baseline):
        copy = type(model).from_config(config | {"num_classes": num_classes})
        sources, targets = ([x.extractor, *x.head.layers[:-1]] for x in (model, copy))
    else:
        last = config["encoder"][-1]["config"]
        if not (arguments := last.keys() & CLASS_COUNT_ARGUMENTS):
            raise InputError(
                f"its {model.num_classes} classes are not the data's {num_classes}. Replace its last layer."
            )
        last |= dict.fromkeys(arguments, num_classes)
        if config.get("decoder"):  # whose input has a capsule for each class
            config["decoder"].pop("build_config", None)
        copy = type(model).from_config(config)
        sources, targets = model.encoder[:-1], copy.encoder[:-1]
    for source, target in zip(sources, targets, strict=True):
        target.set_weights(source.get_weights())
    return copy


def _copy_model(model: keras.Model, multi_label: bool) -> keras.Model:
    copy = type(model).from_config(model.get_config() | {"multi_label": multi_label, "calibration": None})
    copy.set_weights(model.get_weights())
    return copy


def _find_activation(model: keras.Model, outputs: np.ndarray) -> str | None:
    """What bounds the model's `outputs`: `"softmax"`, `"sigmoid"` for other scores, or None for logits."""
    if outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=0.01):
        return tasks.SingleLabelTask.activation
    last = model
    while getattr(last, "layers", None):
        last = last.layers[-1]
    is_bounded = (
        isinstance(last, layers.Length) or getattr(last, "activation", None) is keras.activations.sigmoid
    )
    return tasks.MultiLabelTask.activation if is_bounded else None
