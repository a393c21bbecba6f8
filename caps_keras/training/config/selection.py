"""What `model="auto"` selects, from the data's format and amount and from the hardware."""

from collections.abc import Collection
from typing import NamedTuple

import keras
import numpy as np

from caps_keras.backend import runtime
from caps_keras.datasets import ImageData
from caps_keras.datasets.decoding import headers
from caps_keras.datasets.hands import finder, networks
from caps_keras.datasets.sources import ScannedSource
from caps_keras.machine import get_cpu_info
from caps_keras.models import get_spec

# From this many training images, a network from scratch has enough data, and is faster.
LARGE_SET_SIZE = 50_000
# Grey images up to this side have little in common with ImageNet's photos.
SMALL_SIDE = 64
SAMPLE_SIZE, HAND_SAMPLE_SIDE = 16, 320
PRETRAINED, FROM_SCRATCH = "backbone_capsnet", "lite_capsnet"


class Selection(NamedTuple):
    model: str
    reason: str


def select_model(data: ImageData, option_names: Collection[str], has_weights: bool) -> Selection:
    """Decodes only a few images of `data`. Options that only one of the two models takes select it."""
    supported = {
        name: get_spec(name).list_options() >= set(option_names) for name in (PRETRAINED, FROM_SCRATCH)
    }
    if has_weights or supported[PRETRAINED] > supported[FROM_SCRATCH]:
        return Selection(PRETRAINED, "the options are for a backbone")
    if supported[FROM_SCRATCH] > supported[PRETRAINED]:
        return Selection(FROM_SCRATCH, "only it has these options")
    if (count := np.count_nonzero(data.parts != "test")) >= LARGE_SET_SIZE:
        return Selection(FROM_SCRATCH, f"{count:,} images are enough to train from scratch")
    if (channels := data.image_shape[-1]) not in (1, 3):
        return Selection(FROM_SCRATCH, f"a pretrained backbone cannot take {channels} channels")
    sample = data.take(np.linspace(0, len(data) - 1, SAMPLE_SIZE).astype(int))
    # A TFDS set whose sizes vary has none.
    side = headers.describe_images(sample)[["height", "width"]].fillna(SMALL_SIDE + 1).max(axis=None)
    if side <= SMALL_SIDE and not np.ptp(sample.images[:], axis=-1).any():
        return Selection(FROM_SCRATCH, f"grey images of {side} pixels are unlike a backbone's photos")
    return Selection(
        PRETRAINED, f"{count:,} photos are too few to train from scratch, so it fine-tunes a backbone"
    )


def shows_hands(source: ScannedSource) -> bool:
    """Whether most of a few files have a hand. False unless the hand networks are cached."""
    if not networks.are_cached() or source.thumbnails.paths is None:
        return False
    data = source.open_images(HAND_SAMPLE_SIDE)
    images = data.images[np.linspace(0, len(data) - 1, SAMPLE_SIZE // 2).astype(int)]
    return bool(np.mean([finder.find_hand(x, finder.VIEWS[:2]).any() for x in images]) > 0.6)


def is_faster_in_bfloat16(model: str) -> bool:
    """Only where that was measured. On a GPU, the host limits a model as small as `FROM_SCRATCH`."""
    if (model, keras.backend.backend(), runtime.get_device_type()) != (FROM_SCRATCH, "tensorflow", "cpu"):
        return False
    return "avx512_bf16" in get_cpu_info().get("flags", ())
