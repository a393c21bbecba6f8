"""The decoder of `lite_capsnet` and `backbone_capsnet`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.decoders import Decoder, build_sequentially


@keras.saving.register_keras_serializable("caps_keras")
class TemplateDecoder(Decoder):
    """Decodes a small template from a capsule's class and pose, then scales and translates it by the pose.

    The margin loss leaves a class's capsules almost parallel, so a decoder that reads them directly learns
    only each class's mean image. The pose is therefore the capsule minus its class's moving mean, normalised.
    If several capsules are unmasked, their poses are added.

    Args:
        image_shape: (height, width, channels) of the images to reconstruct.
        units: The size of each of the two hidden layers.
        max_side: The most pixels along each side of the template.

    Examples:
        `TemplateDecoder((28, 28, 1))` maps masked capsules (n, classes, dim) to images (n, 28, 28, 1).
    """

    # A class's moving mean counts as this many capsules when a batch updates it.
    MEAN_WEIGHT = 10
    # A class indicator of this size is as long as a normalised pose of 16 dimensions.
    CLASS_SCALE = 4

    def __init__(
        self, image_shape: Sequence[int], units: int = 256, max_side: int = 32, **kwargs: Any
    ) -> None:
        super().__init__(image_shape, **{"autocast": False, **kwargs})
        self.units = checks.validate_integer("units", units)
        self.max_side = checks.validate_integer("max_side", max_side)
        *sides, channels = self.image_shape
        self.template_shape = (*(min(side, max_side) for side in sides), channels)
        shared = {"dtype": self.dtype_policy}
        self.pose_norm = keras.layers.BatchNormalization(-1, 0.9, 1e-6, center=False, scale=False, **shared)
        self.stages = [
            layer
            for _ in range(2)
            for layer in (
                keras.layers.Dense(units, use_bias=False, **shared),
                keras.layers.BatchNormalization(momentum=0.9, **shared),
                keras.layers.ReLU(**shared),
            )
        ]
        self.pixels = keras.layers.Dense(
            math.prod(self.template_shape), "sigmoid", kernel_initializer="zeros", **shared
        )
        self.transform = keras.layers.Dense(4, kernel_initializer="zeros", **shared)

    def build(self, input_shape: Shape) -> None:
        _, class_count, capsule_dim = input_shape
        self.means = self.add_weight(
            input_shape[1:], "zeros", trainable=False, autocast=False, aggregation="mean", name="means"
        )
        build_sequentially([self.pose_norm, self.transform], (None, capsule_dim))
        build_sequentially([*self.stages, self.pixels], (None, class_count + capsule_dim))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        capsules = ops.cast(inputs, self.means.dtype)
        is_unmasked = ops.cast(ops.any(ops.not_equal(capsules, 0), -1, keepdims=True), capsules.dtype)
        residuals = capsules - is_unmasked * self.means
        if training and self.trainable:
            step = ops.sum(residuals, axis=0) / (ops.sum(is_unmasked, axis=0) + self.MEAN_WEIGHT)
            self.means.assign(self.means + ops.stop_gradient(step))
        pose = self.pose_norm(ops.sum(residuals, axis=1))
        x = ops.concatenate([ops.cast(self.CLASS_SCALE * is_unmasked[..., 0], pose.dtype), pose], axis=1)
        for stage in self.stages:
            x = stage(x)
        # Adam moves all of a unit's weights at once. The divisors keep that step small at a high rate.
        template = ops.cast(self.pixels(x / math.sqrt(self.units)), capsules.dtype)
        transform = ops.cast(self.transform(pose / pose.shape[-1]), capsules.dtype)
        return self._warp_templates(ops.reshape(template, (-1, *self.template_shape)), transform)

    def _warp_templates(self, x: Tensor, transform: Tensor) -> Tensor:
        """Bilinear sampling as a matrix product for each axis. `transform` has log scales, then offsets."""
        for axis, equation in ((1, "bwm,bnmc->bnwc"), (0, "bhn,bnwc->bhwc")):
            side, template_side = self.image_shape[axis], self.template_shape[axis]
            targets = (2 * ops.arange(side, dtype=x.dtype) + 1) / side - 1
            sources = targets * ops.exp(transform[:, axis, None]) + transform[:, 2 + axis, None]
            sources = ops.clip((sources + 1) * (template_side / 2) - 0.5, 0, template_side - 1)
            weights = ops.relu(1 - ops.abs(sources[..., None] - ops.arange(template_side, dtype=x.dtype)))
            x = ops.einsum(equation, weights, x)
        return x

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "max_side": self.max_side}
