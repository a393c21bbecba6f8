"""The pretrained backbones, as frozen maps from raw pixels to pooled features."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
from keras import applications

from baselines import depthwise, efficientnet, hub
from baselines.preprocessing import Preprocessing
from caps_keras.backend import runtime
from caps_keras.errors import InputError

# "imagenet", "keras" for those that Keras downloads, a weights file,
# or a directory that holds `<backbone>.weights.h5`.
type Weights = str | os.PathLike[str]


class WeightsError(InputError):
    """A backbone's weights are missing, cannot be downloaded, or have other shapes than the backbone."""


class Backbone(NamedTuple):
    """`mean` and `std` are for red, green and blue from 0 to 1. `load_from_hub` sets ImageNet weights."""

    build: Callable[..., keras.Model]
    size: int = 224
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    load_from_hub: Callable[[keras.Model], None] | None = None


BACKBONES = {
    "inception_v3": Backbone(applications.InceptionV3, size=299),
    "mobilenet_v1": Backbone(applications.MobileNet),
    "mobilenet_v2": Backbone(applications.MobileNetV2, load_from_hub=hub.load_mobilenet_v2),
    "densenet201": Backbone(applications.DenseNet201, mean=hub.IMAGENET_MEAN, std=hub.IMAGENET_STD),
    "nasnet_mobile": Backbone(applications.NASNetMobile),
    "efficientnet_b0": Backbone(
        efficientnet.build_network, 224, hub.IMAGENET_MEAN, hub.IMAGENET_STD, hub.load_efficientnet_b0
    ),
}


def create_extractor(backbone: str, image_shape: Sequence[int], weights: Weights | None) -> keras.Model:
    """Maps images of 0 to 255 to features (batch, channels). With `weights=None` they are random."""
    _, size, mean, std, _ = BACKBONES[backbone]
    images = keras.Input(tuple(image_shape), name="images")
    prepared = Preprocessing(size, mean, std, name="preprocessing")(images)
    network = load_backbone(backbone, weights, size, pooling="avg")
    extractor = keras.Model(images, network(prepared, training=False), name=backbone)
    extractor.trainable = False
    return extractor


def load_backbone(backbone: str, weights: Weights | None, size: int, pooling: str | None) -> keras.Model:
    """The network without its top, for normalised RGB images of `size` pixels a side."""
    options = {"input_shape": (size, size, 3), "include_top": False, "pooling": pooling}
    network = _load_network(backbone, weights, options)
    if keras.backend.backend() == "jax" and runtime.get_device_type() == "cpu":  # JAX always runs under XLA
        return depthwise.replace_depthwise_layers(network, copy_weights=weights is not None)
    return network


def _load_network(backbone: str, weights: Weights | None, options: dict[str, Any]) -> keras.Model:
    build, *_, load_from_hub = BACKBONES[backbone]
    if weights is None:
        return build(weights=None, **options)
    is_download = weights in ("imagenet", "keras")
    source = "imagenet" if is_download else str(_find_weights_file(backbone, Path(weights).expanduser()))
    try:
        if weights == "imagenet" and load_from_hub:
            source = "the Hugging Face hub"
            load_from_hub(network := build(weights=None, **options))
            return network
        with warnings.catch_warnings():
            # Another backbone's file gives dozens of these before its error.
            warnings.filterwarnings("ignore", "Skipping nested container")
            return build(weights=source, **options)
    except Exception as error:  # a failed download is a bare Exception
        reason = str(error).strip().partition("\n")[0][:200]
        raise WeightsError(
            f"Could not load the weights of {backbone} from {source}: {reason}\n"
            "Pass its weights without the top, as a .weights.h5 file, with `weights`. For another backbone's "
            "weights, set the model option backbone too. "
            '`model="lite_capsnet"` trains from scratch, and needs no download.'
        ) from error


def _find_weights_file(backbone: str, path: Path) -> Path:
    file = path / f"{backbone}.weights.h5" if path.is_dir() else path
    if not file.is_file():
        raise WeightsError(f"There are no weights for {backbone}: {file} does not exist.")
    if file.suffix != ".h5":
        raise WeightsError(f"The weights of {backbone} must be an .h5 file, not {file}.")
    return file
