"""What an export computes, in `keras.ops`."""

from typing import Any

import keras
from keras import ops

from caps_keras.backend.runtime import Tensor
from caps_keras.datasets.decoding.images import Size
from caps_keras.datasets.decoding.pixels import BYTE_RANGE, UNIT_RANGE
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.inference.predictor import Predictor


class ExportGraph:
    """Maps inputs of `shape` and `dtype` to `scores`, `probabilities` and, if calibrated, `is_known`."""

    def __init__(self, predictor: Predictor, input_size: Size | None) -> None:
        self.predictor, self.model = predictor, create_stock_copy(predictor.model)
        *size, channels = self.model.input_shape[1:]
        self.shape = (*(input_size or size), channels)
        is_raw = self.model.has_hand_stage or has_own_range(self.model.preprocessor)
        self.dtype = "float32" if is_raw else "uint8"
        self.output_names = ["scores", "probabilities", *["is_known"] * bool(predictor.calibration)]

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        model, predictor = self.model, self.predictor
        outputs = model.compute_outputs(
            x if model.has_hand_stage else preprocess_images(x, model.preprocessor)
        )
        scores, features = outputs[:, : model.num_classes], outputs[:, model.num_classes :]
        if not (calibration := predictor.calibration):
            # Two outputs cannot be one tensor.
            return {"scores": scores, "probabilities": ops.clip(scores, 0, 1)}
        distances = calibration.compute_relative_distances(features, ops)
        return {
            "scores": scores,
            "probabilities": calibration.compute_probabilities(
                scores, model.score_activation, predictor.task, ops
            ),
            "is_known": ops.cast(distances[:, None] <= predictor.known_threshold, "float32"),
        }


def has_own_range(preprocessor: Preprocessor) -> bool:
    return preprocessor.pixel_range not in (None, UNIT_RANGE, BYTE_RANGE)


def preprocess_images(x: Tensor, preprocessor: Preprocessor) -> Tensor:
    """The model's uint8 input for images of any size: uint8, or raw float32 values if `has_own_range`."""
    if has_own_range(preprocessor) and preprocessor.pixel_range:
        low, high = preprocessor.pixel_range
        x = ops.round(ops.clip((x - low) * (255 / (high - low)), 0, 255))
    if (size := (x.shape[1], x.shape[2])) != preprocessor.size:
        x = ops.cast(x, "float32")
        for axis in (1, 0):
            matrix = preprocessor.create_resize_matrix(size, axis)
            x = ops.moveaxis(ops.round(ops.matmul(ops.moveaxis(x, axis + 1, -1), matrix)), -1, axis + 1)
    return ops.cast(x, "uint8")


def create_stock_copy(model: keras.Model, has_decoder: bool = False) -> keras.Model:
    """A copy in float32 on stock operations, which the runtimes have their own fast forms of."""
    overrides = {"tuned": False, "dtype": "float32", **({} if has_decoder else {"decoder": None})}

    def override_config(config: Any) -> Any:
        if isinstance(config, dict):
            return {key: overrides.get(key, override_config(value)) for key, value in config.items()}
        return list(map(override_config, config)) if isinstance(config, list) else config

    copy = type(model).from_config(override_config(model.get_config()))
    for layer, trained in zip(copy.layers, model.layers, strict=False):  # a decoder comes last
        layer.set_weights(trained.get_weights())
    return copy
