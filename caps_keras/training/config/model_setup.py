"""A model with its data, which the runs of several seeds or splits share."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import baselines
from caps_keras import skeleton
from caps_keras.datasets import ImageData
from caps_keras.errors import InputError
from caps_keras.models import cost
from caps_keras.models.spec import ModelSpec


@dataclasses.dataclass(eq=False)
class ModelSetup:
    """A model and its data, which is at the model's image size and not yet decoded.

    Attributes:
        options: For `create_model`.
        weights: Each is `BACKBONE=FILE`, or a file or directory for any backbone.
        initial_checksum: Of the weights that training starts from, if they are a user's.
        landmarks: (n, 21, 3) for a model with a hand stage, once `find_landmarks` has run.
        has_capsules: Set by `prepare_model`.
        config_fingerprint: Set by `prepare_model`, for a model that its name and `options` do not identify.
    """

    spec: ModelSpec
    data: ImageData
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    weights: Sequence[str] = ()
    initial_checksum: int | None = None
    landmarks: np.ndarray | None = None
    ignored_options: tuple[str, ...] = dataclasses.field(default=(), init=False)
    has_capsules: bool = dataclasses.field(default=False, init=False)
    config_fingerprint: str | None = dataclasses.field(default=None, init=False)
    _hand_stage: Any = dataclasses.field(default=None, init=False)
    _prepared: dict[int, keras.Model] = dataclasses.field(default_factory=dict, init=False)

    def prepare_model(self, seed: int) -> None:
        """Build the model now, which validates its options. The next `create_model(seed)` returns it."""
        model = self._prepared[seed] = self.create_model(seed)
        self.sizes, self.has_capsules = cost.count_sizes(model), model.has_capsules
        self._backbone_model = model if self.spec.get_backbone_name(self.options) else None
        self.ignored_options = (
            *self.spec.ignored_options,
            *model.ignored_options,
            *["hard_epochs"] * (not model.has_capsules),
        )
        self._hand_stage = model.preprocessor if model.has_hand_stage else None
        self.config_fingerprint = self.spec.fingerprint_config(model)
        _ = self.backbone_fingerprint  # before training changes the weights

    def find_landmarks(self, verbose: bool) -> np.ndarray | None:
        """`landmarks`, which are None unless the prepared model has a hand stage."""
        if self.landmarks is None and self._hand_stage:
            self.landmarks = self._hand_stage.convert_images(self.data.images, verbose)
        return self.landmarks

    def describe_missing_hands(self) -> str:
        if self.landmarks is None or (is_found := skeleton.has_hand(self.landmarks)).all():
            return ""
        names = self.data.list_image_names()[~is_found]
        return (
            f" No hand was found in {len(names):,} of the {len(is_found):,} images, such as {names[0]}. "
            "They are not trained on, and count as wrong."
        )

    def create_model(self, seed: int) -> keras.Model:
        """A new model with the data's classes and preprocessor. It also seeds the global generators."""
        keras.utils.set_random_seed(seed)
        if seed in self._prepared:
            return self._prepared.pop(seed)
        data, options = self.data, {**self.resolve_options(), "multi_label": self.data.multi_label}
        with self._translate_errors():
            model = self.spec.create_model(data.image_shape, data.num_classes, **options)
        attributes = {"multi_label": data.multi_label, **data.preprocessor.get_read_options()}
        model.set_attributes(data.image_shape, data.num_classes, data.class_names, **attributes)
        return model

    @functools.cached_property
    def sizes(self) -> cost.Sizes:
        with self._translate_errors():
            return self.spec.count_sizes(self.data.image_shape, self.data.num_classes, **self.options)

    @functools.cached_property
    def _backbone_model(self) -> keras.Model | None:
        return self.create_model(0) if self.spec.get_backbone_name(self.options) else None

    @functools.cached_property
    def backbone_fingerprint(self) -> str | None:
        """Of the pretrained weights, if the model has any."""
        model = self._backbone_model
        return None if model is None else baselines.compute_fingerprint(model.get_backbone())

    def get_frozen_part(self) -> keras.Model | None:
        return None if self._backbone_model is None else self._backbone_model.get_frozen_part()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except baselines.WeightsError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot build {self.spec.name}: {error}") from error

    def resolve_options(self) -> dict[str, Any]:
        """`options`, with the `weights` of the backbone if there is one."""
        paths = {"": self.spec.options.get("weights", "imagenet")}
        for choice in self.weights:
            name, equals, path = choice.partition("=")
            if not equals or Path(choice).expanduser().exists():
                name, path = "", choice
            elif name not in baselines.BACKBONES:
                names = ", ".join(baselines.BACKBONES)
                raise InputError(f"`weights` {choice} names no backbone. They are {names}.")
            paths[name] = path
        backbone = self.spec.get_backbone_name(self.options)
        return ({"weights": paths.get(backbone, paths[""])} if backbone else {}) | dict(self.options)
