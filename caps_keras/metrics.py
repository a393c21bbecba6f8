"""Accuracy and its uncertainty."""

import numpy as np
from scipy import stats

# In a history and in results.csv: `encode_mask` of the test images that the last epoch misclassified.
MISTAKES_COLUMN = "test_mistakes"


def encode_mask(mask: np.ndarray) -> str:
    """A boolean vector as hexadecimal digits, after an `x` that keeps a CSV reader from parsing a number."""
    return f"x{np.packbits(mask).tobytes().hex()}"


def decode_mask(text: str, length: int) -> np.ndarray:
    """The inverse of `encode_mask`."""
    return np.unpackbits(np.frombuffer(bytes.fromhex(text[1:]), "uint8"), count=length).astype(bool)


def compute_wilson_interval(accuracy: float, image_count: float) -> tuple[float, float]:
    """Wilson's 95% interval, for `image_count` independent images."""
    weight = stats.norm.ppf(0.975) ** 2 / image_count
    margin = np.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4)
    low, high = ((accuracy + weight / 2 + np.array([-margin, margin])) / (1 + weight)).clip(0, 1)
    return float(low), float(high)


def format_accuracy(accuracy: float, image_count: float, digits: int = 1) -> str:
    """Such as `90.0% (82.6-94.5)`."""
    low, high = compute_wilson_interval(accuracy, image_count)
    return f"{accuracy:.{digits}%} ({100 * low:.{digits}f}-{100 * high:.{digits}f})"


def count_effective_images(is_correct: np.ndarray, units: np.ndarray | None = None) -> float:
    """The number of independent images whose accuracy would be as uncertain (Korn and Graubard 1998).

    Args:
        is_correct: (seeds, images), or (images,) for one seed.
        units: (images,) an index shared by images that are not independent.
    """
    is_correct = np.atleast_2d(is_correct)
    sizes, accuracy = _count_unit_sizes(units, is_correct.shape[1]), is_correct.mean()
    (variance, degrees), unit_count = (
        _estimate_variance(is_correct.mean(0), units),
        _count_effective_units(sizes),
    )
    # A few units that agree can hide a rare kind that fails, so half a unit of that kind is assumed.
    variance = max(variance, min(variance + (0.5 / unit_count) ** 2, accuracy * (1 - accuracy) / unit_count))
    variance, degrees = _combine_variances([(variance, degrees), _estimate_variance(is_correct.mean(1))])
    if not variance or len(sizes) == 1:
        return unit_count
    correction = (stats.t.ppf(0.975, max(1, sizes.sum() - 1)) / stats.t.ppf(0.975, degrees)) ** 2
    count = accuracy * (1 - accuracy) / variance * correction
    # The estimate of the variance has n - 1 where the binomial variance has n.
    return float(np.clip(count * sizes.sum() / (sizes.sum() - 1), 1, sizes.sum()))


def estimate_accuracy_difference(
    first: np.ndarray, second: np.ndarray, units: np.ndarray | None = None
) -> tuple[float, float]:
    """How much more accurate one model is than another, and the half-width of the difference's 95% interval.

    Both are (seeds, images), true where the model was correct. The interval adds the uncertainty from
    the choice of test `units` to that from the seeds.
    """
    return _compare_accuracies(first, second, units)[:2]


def compute_p_value(first: np.ndarray, second: np.ndarray, units: np.ndarray | None = None) -> float:
    """Of the two-sided paired t-test that `estimate_accuracy_difference` gives the interval of."""
    difference, margin, degrees = _compare_accuracies(first, second, units)
    return float(2 * stats.t.sf(abs(difference) / margin * stats.t.ppf(0.975, degrees), degrees))


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for making all these tests."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(0, 1)
    return np.asarray(adjusted[np.argsort(order)])


def _compare_accuracies(
    first: np.ndarray, second: np.ndarray, units: np.ndarray | None
) -> tuple[float, float, float]:
    """The difference, the half-width of its 95% interval, and the degrees of freedom."""
    by_image, sizes = first.mean(0) - second.mean(0), _count_unit_sizes(units, first.shape[1])
    variance, degrees = _combine_variances(
        [_estimate_variance(by_image, units), *(_estimate_variance(x.mean(1)) for x in (first, second))]
    )
    # A difference that none of n units shows can still be as large as 3 / n.
    if not variance or len(sizes) == 1:
        return float(by_image.mean()), min(2, 3 / _count_effective_units(sizes)), max(1, len(sizes) - 1)
    margin = max(float(stats.t.ppf(0.975, degrees) * np.sqrt(variance)), 3 / len(by_image))
    return float(by_image.mean()), min(2, margin), degrees


def _count_unit_sizes(units: np.ndarray | None, image_count: int) -> np.ndarray:
    return np.ones(image_count) if units is None else np.unique(units, return_counts=True)[1]


def _count_effective_units(sizes: np.ndarray) -> float:
    """Kish's number of equal units, which is smaller if a few hold most of the images."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _estimate_variance(values: np.ndarray, units: np.ndarray | None = None) -> tuple[float, float]:
    """The variance of the mean of `values` by the jackknife over `units`, and its degrees of freedom."""
    indices = np.arange(len(values)) if units is None else np.unique(units, return_inverse=True)[1]
    sizes, residuals = np.bincount(indices), np.bincount(indices, values - values.mean())
    if len(sizes) == 1 or np.abs(residuals).max() < 1e-9:
        return 0, max(1, len(sizes) - 1)
    variance = (len(sizes) - 1) / len(sizes) * np.square(residuals / (len(values) - sizes)).sum()
    return float(variance), max(1, _count_effective_units(sizes) - 1)


def _combine_variances(estimates: list[tuple[float, float]]) -> tuple[float, float]:
    """The sum of the variances, and its degrees of freedom by Welch and Satterthwaite."""
    variances, degrees = np.array(estimates).T
    total = float(variances.sum())
    return total, float(total**2 / np.sum(variances**2 / degrees)) if total else 1
