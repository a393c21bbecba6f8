"""Everything that the rest of the package needs to know about a model, so that nothing tests its name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import keras

import baselines
from caps_keras.backend.runtime import Shape
from caps_keras.layers.routing import RoutingConfig
from caps_keras.models import cost
from caps_keras.models.config import DecoderConfig, NetworkConfig


class TrainingDefaults(NamedTuple):
    """How `train` trains a model, unless an option says otherwise.

    Attributes:
        small_data_augmentation: On under 10,000 images. `large_data_augmentation` is for the others.
        max_large_batch_side: Larger images are trained in small batches, however many there are.
        image_budget: The epochs are those that show this many images, within `epoch_range`.
        epochs_per_class: On a small set, raises the lower end of `epoch_range`, by up to a factor of 2.
        max_learning_rate: If set, the rate grows from `learning_rate` to this with the number of images.
    """

    learning_rate: float = 0.001
    muon: bool = False
    weight_decay: float = 0.0
    small_data_augmentation: str = "shifts"
    large_data_augmentation: str = "shifts"
    max_large_batch_side: float = 40
    image_budget: int = 60_000
    epoch_range: tuple[int, int] = (10, 40)
    epochs_per_class: float = 0.0
    max_learning_rate: float | None = None


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model of the zoo.

    Attributes:
        build: Takes a `NetworkConfig` and the model's own options.
        options: Defaults that replace those of `build` and of the configuration classes.
        size: The side of the images that it was designed for.
        min_side: Arrays whose sides lie between this and `size` are not enlarged. None enlarges all.
        backbone: Its default pretrained backbone.
        cfc_options: The defaults under `head="cfc"`, which give the network of version 0.2.1.
        ignored_options: The fields of `TrainOptions` that do not apply to it.
    """

    name: str
    build: Callable[..., keras.Model]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    size: int = 32
    min_side: int | None = 28
    backbone: str | None = None
    training: TrainingDefaults = TrainingDefaults()  # noqa: RUF009
    cfc_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ignored_options: ClassVar[tuple[str, ...]] = ()
    takes_pixels: ClassVar[bool] = True

    def create_model(self, input_shape: Shape, num_classes: int, **options: Any) -> keras.Model:
        remaining = self.complete_options(options)
        if remaining.get("head") == "softmax":
            self._reject_unknown_options(options.keys() & CAPSULE_OPTIONS, " with a softmax head")

        def extract_options(names: Collection[str]) -> dict[str, Any]:
            return {name: remaining.pop(name) for name in names if name in remaining}

        routing = RoutingConfig(**extract_options(_list_parameters(RoutingConfig)))
        decoder = DecoderConfig(**extract_options(_list_parameters(DecoderConfig)))
        shared = extract_options(("capsule_dim", "dropout", "tuned", "multi_label"))
        self._reject_unknown_options(remaining.keys() - _list_parameters(self.build)[1:])
        return self.build(
            NetworkConfig(self.name, input_shape, num_classes, routing, decoder, **shared), **remaining
        )

    def complete_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` and the spec's defaults."""
        return {**self.options, **(self.cfc_options if options.get("head") == "cfc" else {}), **options}

    def list_options(self) -> set[str]:
        names = {*CAPSULE_OPTIONS - HEAD_PARAMETERS, "tuned", *_list_parameters(self.build)[1:]}
        return names - CAPSULE_OPTIONS - {"head"} if self.options.get("head") == "softmax" else names

    def _reject_unknown_options(self, names: Collection[str], qualifier: str = "") -> None:
        if names:
            raise ValueError(f"{self.name}{qualifier} has no option {', '.join(map(repr, sorted(names)))}.")

    def fingerprint_config(self, model: keras.Model) -> str | None:
        """What identifies `model`, if the name and the options do not."""
        return None

    def get_backbone_name(self, options: Mapping[str, Any]) -> str | None:
        return self.backbone and self.complete_options(options).get("backbone", self.backbone)

    def count_sizes(self, input_shape: Sequence[int], num_classes: int, **options: Any) -> cost.Sizes:
        """Found without allocating or downloading weights."""
        options |= {"weights": None} if self.backbone else {}
        return cost.count_sizes(
            cost.build_without_weights(lambda: self.create_model(tuple(input_shape), num_classes, **options))
        )


class BaselineSpec(ModelSpec):
    """A frozen backbone and a head, from the `baselines` package."""

    ignored_options = ("size", "mirror", "hard_epochs", "model_options", "augmentation", "mixed_precision")

    def list_options(self) -> set[str]:
        return set()

    def create_model(self, input_shape: Shape, num_classes: int, **options: Any) -> keras.Model:
        return self.build(self.name, input_shape, num_classes, **options)

    def count_sizes(self, input_shape: Sequence[int], num_classes: int, **options: Any) -> cost.Sizes:
        backbone, kind = baselines.parse_name(self.name)
        weights, multiply_adds, feature_count = _count_backbone_sizes(backbone, tuple(input_shape))
        head = cost.build_without_weights(lambda: baselines.Head(kind, feature_count, num_classes))
        return cost.add_head_sizes(weights, multiply_adds, head)


@functools.cache
def _count_backbone_sizes(backbone: str, input_shape: Shape) -> tuple[int, int, int]:
    extractor = cost.build_without_weights(lambda: baselines.create_extractor(backbone, input_shape, None))
    return extractor.count_params(), cost.count_multiply_adds(extractor), extractor.output_shape[-1]


def _list_parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


HEAD_PARAMETERS = {"primary_dim", "cfc_kernel_size"}
CAPSULE_OPTIONS = {*_list_parameters(RoutingConfig), *_list_parameters(DecoderConfig)}
CAPSULE_OPTIONS |= {"capsule_dim", "dropout", *HEAD_PARAMETERS}
