"""What the papers' families share: wide unpadded convolutions, and the scaling and cropping before them."""

from typing import Any

import keras

from caps_keras import layers
from caps_keras.models.config import NetworkConfig
from caps_keras.models.network import CapsuleNetwork
from caps_keras.models.zoo.heads import attach_routing

# Beyond this many inputs to a filter, Adam's default rate is too high for weights of the usual size.
WIDE_FAN_IN = 3000


def create_convolution(
    channels: int, filters: int, kernel_size: int, strides: int = 1, *, relu: bool, **options: Any
) -> layers.FastConv2D:
    """A convolution whose output starts with the variance of its input, or more if it is very wide.

    Adam's first steps move all of a filter's weights the same way, which shifts its output in
    proportion to the fan-in and can exceed the signal. Larger weights keep that shift small by
    comparison, and the squash that follows undoes their scale.
    """
    gain = max(1, channels * kernel_size**2 / WIDE_FAN_IN)
    return layers.FastConv2D(
        filters,
        kernel_size,
        strides,
        activation="relu" if relu else None,
        kernel_initializer=keras.initializers.VarianceScaling((2 if relu else 1) * gain**2),
        data_format="channels_last",
        **options,
    )


def assemble_network(
    config: NetworkConfig, front_end: list[keras.layers.Layer], scaling: str
) -> CapsuleNetwork:
    """A model around `front_end`, the unpadded layers that turn scaled images into primary capsules."""
    field, stride = _compute_receptive_field(front_end)
    height, width, _ = config.input_shape
    min_side = max(field, layers.DeconvDecoder.MIN_SIZE * (config.decoder.decoder == "deconv"))
    if min(height, width) < min_side:
        raise ValueError(
            f"This model needs images of at least {min_side}x{min_side}, not {height}x{width}. "
            "`input_shape` is (height, width, channels)."
        )
    # Strides leave the last rows and columns outside every receptive field; cropping them saves their work.
    unused = [(0, (size - field) % stride) for size in (height, width)]
    crop = keras.layers.Cropping2D(unused, data_format="channels_last", name="crop")
    return attach_routing(config, [layers.PixelScaling(scaling, name="scaling"), crop, *front_end])


def _compute_receptive_field(front_end: list[keras.layers.Layer]) -> tuple[int, int]:
    """The pixels that one primary capsule depends on along an axis, and the distance to the next."""
    field, stride = 1, 1
    for layer in front_end:
        size = keras.tree.flatten(getattr(layer, "kernel_size", getattr(layer, "pool_size", 1)))[0]
        field, stride = field + (size - 1) * stride, stride * getattr(layer, "strides", (1,))[0]
    return field, stride
