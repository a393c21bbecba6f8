"""A backbone and a head as one model, which takes raw pixels and saves as one file."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from baselines.backbones import BACKBONES, Weights, WeightsError, create_extractor
from baselines.heads import HEADS, Classifier, Head


@keras.saving.register_keras_serializable("baselines")
class Baseline(Classifier):
    """Maps images of 0 to 255 to class probabilities, through `extractor` (frozen) and `head`.

    Args:
        name: `<backbone>_<head>`.
        image_shape: (height, width, 1 or 3). The model stretches it to the backbone's own size.
        weights: The backbone's. `None` leaves them random, for a saved file to fill.
        class_names: Saved with the model.
        resize: How images of other sizes are brought to `image_shape`. Saved with the model.
        pixel_range: The raw values of deep image files that become 0 and 255. Saved with the model.
        calibration: What `train` measured on the trained model. Saved with the model.
    """

    def __init__(
        self,
        name: str,
        image_shape: Sequence[int],
        num_classes: int,
        weights: Weights | None,
        class_names: Sequence[str] | None = None,
        resize: str = "pad",
        multi_label: bool = False,
        pixel_range: Sequence[float] | None = None,
        calibration: dict[str, Any] | None = None,
    ) -> None:
        backbone, kind = parse_name(name)
        extractor = create_extractor(backbone, image_shape, weights)
        head = Head(kind, extractor.output_shape[-1], num_classes, multi_label, name="head")
        images = keras.Input(tuple(image_shape), name="images")
        super().__init__(inputs=images, outputs=head(extractor(images)), name=name)
        self.extractor, self.head = extractor, head
        self.image_shape, self.num_classes = tuple(image_shape), num_classes
        self.class_names = None if class_names is None else tuple(class_names)
        self.resize, self.multi_label, self.calibration = resize, multi_label, calibration
        self.pixel_range = None if pixel_range is None else tuple(pixel_range)

    def predict_with_features(self, images: np.ndarray) -> np.ndarray:
        """For one batch, each image's scores and then the backbone's features."""
        features = self.extractor.predict_on_batch(images)
        return np.hstack([self.head.predict_on_batch(features), features])

    def get_config(self) -> dict[str, Any]:
        keys = ("name", "image_shape", "num_classes", "class_names", "resize", "multi_label", "pixel_range")
        return {key: getattr(self, key) for key in keys} | {
            "calibration": self.calibration and dict(self.calibration)
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Baseline":
        return cls(**config, weights=None)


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
    """Build `<backbone>_<head>` for images of `input_shape`: (height, width, channels).

    `weights` is `"imagenet"`, which Keras downloads, a weights file for the backbone without its top,
    or a directory that holds `<backbone>.weights.h5`.
    """
    if not weights:
        raise WeightsError("A frozen backbone needs trained weights: its features would be random.")
    return Baseline(name, input_shape, num_classes, weights, multi_label=multi_label)
