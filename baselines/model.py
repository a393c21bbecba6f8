"""A backbone and a head as one model, which takes raw pixels and saves as one file."""

from collections.abc import Sequence
from typing import Any

import keras

from baselines.backbones import BACKBONES, Weights, WeightsError, create_extractor
from baselines.features import get_batch_size
from baselines.heads import HEADS, CrossEntropyModel, Head
from caps_keras.models.feature_maps import split_model
from caps_keras.models.interface import Classifier


@keras.saving.register_keras_serializable("baselines")
class Baseline(Classifier, CrossEntropyModel):
    """Maps images of 0 to 255 to class probabilities, through `extractor` (frozen) and `head`.

    Args:
        name: `<backbone>_<head>`.
        image_shape: (height, width, 1 or 3). The model stretches it to the backbone's own size.
        weights: The backbone's. `None` leaves them random, for a saved file to fill.
        **attributes: Those of `Classifier.set_attributes`.
    """

    def __init__(
        self,
        name: str,
        image_shape: Sequence[int],
        num_classes: int,
        weights: Weights | None,
        multi_label: bool = False,
        **attributes: Any,
    ) -> None:
        backbone, kind = parse_name(name)
        extractor = create_extractor(backbone, image_shape, weights)
        head = Head(kind, extractor.output_shape[-1], num_classes, multi_label, name="head")
        images = keras.Input(tuple(image_shape), name="images")
        super().__init__(inputs=images, outputs=head(extractor(images)), name=name)
        self.extractor, self.head = extractor, head
        self.set_attributes(image_shape, num_classes, multi_label=multi_label, **attributes)

    @property
    def inference_batch_size(self) -> int:
        return get_batch_size()

    def get_trainable_part(self) -> Head:
        return self.head

    def get_frozen_part(self) -> keras.Model:
        return self.extractor

    get_backbone = get_frozen_part

    def compute_features(self, x: Any) -> Any:
        return self.extractor(x, training=False)

    def classify_features(self, features: Any) -> Any:
        return self.head(features, training=False)

    def split_at_feature_map(self) -> tuple[Any, Any]:
        *_, preprocessing, network = self.extractor.layers
        before, after = split_model(network)
        return lambda x: before(preprocessing(x)), lambda features: self.classify_features(after(features))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "num_classes": self.num_classes, **self.get_attributes()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Baseline":
        return cls(**cls.migrate_attributes(config), weights=None)


def list_baselines() -> list[str]:
    return [f"{backbone}_{head}" for backbone in BACKBONES for head in HEADS]


def parse_name(name: str) -> tuple[str, str]:
    """A baseline's backbone and head."""
    if name not in list_baselines():
        raise ValueError(f"There is no baseline {name!r}. Choose from {', '.join(list_baselines())}.")
    backbone, _, head = name.rpartition("_")
    return backbone, head


def create_baseline(
    name: str,
    input_shape: Sequence[int],
    num_classes: int,
    weights: Weights = "imagenet",
    multi_label: bool = False,
) -> Baseline:
    """Build `<backbone>_<head>`: a frozen backbone under a head that is trained.

    Args:
        name: Such as `"mobilenet_v2_mlp"`. The backbones are `efficientnet_b0`, `inception_v3`,
            `mobilenet_v1`, `mobilenet_v2`, `densenet201` and `nasnet_mobile`. The heads are `mlp` and
            `lstm`.
        input_shape: The images' (height, width, 1 or 3).
        num_classes: The number of scores.
        weights: `"imagenet"`, which is downloaded; a weights file of the backbone without its top; or a
            directory that holds `<backbone>.weights.h5`.
        multi_label: End in sigmoids, for multi-hot labels.

    Returns:
        A model from pixels (n, *input_shape) of 0 to 255 to probabilities (n, num_classes).

    Raises:
        WeightsError: If the weights are missing or do not fit.
        ValueError: If `name` is unknown.

    Examples:
        `create_baseline("mobilenet_v2_mlp", (224, 224, 3), 10).compile("adam")`
    """
    if not weights:
        raise WeightsError("A frozen backbone needs trained weights: its features would be random.")
    return Baseline(name, input_shape, num_classes, weights, multi_label=multi_label)
