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


def compute_wilson_interval(accuracy: float, image_count: int) -> tuple[float, float]:
    """Wilson's 95% interval. It takes the images to be independent, which frames of a video are not."""
    low, high = stats.binomtest(round(accuracy * image_count), int(image_count)).proportion_ci(
        method="wilson"
    )
    return float(low), float(high)


def format_accuracy(accuracy: float, image_count: int, digits: int = 1) -> str:
    """Such as `90.0% (82.6-94.5)`."""
    low, high = compute_wilson_interval(accuracy, image_count)
    return f"{accuracy:.{digits}%} ({100 * low:.{digits}f}-{100 * high:.{digits}f})"


def estimate_accuracy_difference(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """How much more accurate one model is than another, and the half-width of the difference's 95% interval.

    Both are (seeds, images), true where the model was correct. The interval adds the uncertainty from
    the choice of test images to that from the seeds.
    """
    by_image = first.mean(0) - second.mean(0)
    samples = [x for x in (by_image, first.mean(1), second.mean(1)) if np.ptp(x) > 0]
    margin = 0.0
    if samples:
        variances, sizes = np.array([(stats.sem(x) ** 2, len(x)) for x in samples]).T
        degrees = variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))  # Welch and Satterthwaite
        margin = float(stats.t.ppf(0.975, degrees) * np.sqrt(variances.sum()))
    # A difference that no test image shows can still be as large as 3 / n.
    return float(by_image.mean()), max(margin, min(1, 3 / len(by_image)))
