"""Scaling raw pixel values to uint8, with one range for a data set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caps_keras.datasets.options import PixelRange

UNIT_RANGE, BYTE_RANGE, WORD_RANGE = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0)
STANDARD_RANGES = (UNIT_RANGE, (-1.0, 1.0), *((0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16)))
# The relative amount by which floats may exceed a standard range, and the fraction of it that data must span.
OVERSHOOT, MIN_SPAN = 0.02, 1 / 16
# The same fraction for a range of more than 8 bits, which is only a guess at the sensor's.
MIN_DEEP_SPAN = 3 / 4


class Extrema(NamedTuple):
    low: float
    high: float
    is_float: bool

    def is_within(self, pixel_range: PixelRange) -> bool:
        low, high = pixel_range
        tolerance = OVERSHOOT * max(1, -self.low, self.high) * self.is_float
        return low - tolerance <= self.low and self.high <= high + tolerance


def compute_extrema(values: np.ndarray) -> Extrema:
    extrema = Extrema(float(values.min()), float(values.max()), values.dtype.kind in "fb")
    if not np.isfinite(extrema).all():
        raise ValueError("its pixels include NaN or infinity.")
    return extrema


def select_pixel_range(extrema: Sequence[Extrema], is_legacy: bool = False) -> PixelRange:
    """The narrowest standard range that holds the values, or their own range if that would lose contrast."""
    lows, highs, is_float = zip(*extrema, strict=True)
    total = Extrema(min(lows), max(highs), any(is_float))
    span = total.high - total.low
    for low, high in filter(total.is_within, STANDARD_RANGES):
        if span == 0 or span >= (MIN_SPAN if is_legacy or high <= 255 else MIN_DEEP_SPAN) * (high - low):
            return low, high
    return total.low, total.low + 1 if span == 0 else total.high


def scale_pixels(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Map `pixel_range` linearly to 0..255, and clip the values outside it."""
    low, high = pixel_range
    scaled = values - float(low)
    scaled *= 255 / (high - low)
    return np.asarray(scaled.round(out=scaled).clip(0, 255, out=scaled), "uint8")
