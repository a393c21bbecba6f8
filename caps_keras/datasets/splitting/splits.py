"""Label-based splits and samples. Every function returns indices, in increasing order."""

from collections.abc import Iterable

import numpy as np

from caps_keras.errors import InputError


def random_split(
    labels: np.ndarray, test_fraction: float = 0.3, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Split each class at random. Frames of one video can be in both parts.

    Args:
        labels: (n,) class indices.
        test_fraction: The fraction of each class to test on.
        seed: Of the permutation.

    Returns:
        The training and the test indices.

    Raises:
        InputError: If `test_fraction` is not between 0 and 1, or no class has two images.

    Examples:
        >>> [len(x) for x in random_split(np.arange(20) % 2)]
        [14, 6]
    """
    rng = np.random.default_rng(seed)
    return _split_classes(map(rng.permutation, group_by_class(labels)), test_fraction)


def block_split(labels: np.ndarray, test_fraction: float = 0.3) -> tuple[np.ndarray, np.ndarray]:
    """Train on each class's first images and test on its last, which keeps neighbouring frames together.

    Args:
        labels: (n,) class indices.
        test_fraction: The fraction of each class to test on.

    Returns:
        The training and the test indices.

    Raises:
        InputError: If `test_fraction` is not between 0 and 1, or no class has two images.

    Examples:
        >>> block_split(np.array([0, 0, 0, 1, 1, 1]))[1].tolist()
        [2, 5]
    """
    return _split_classes(group_by_class(labels), test_fraction)


def sample_evenly(labels: np.ndarray, per_class: int | None) -> np.ndarray:
    """At most `per_class` images of each class, at evenly spaced indices."""
    counts = ((members, min(per_class or len(members), len(members))) for members in group_by_class(labels))
    return np.sort(np.concatenate([members[np.arange(n) * len(members) // n] for members, n in counts]))


def sample_fraction(labels: np.ndarray, fraction: float, seed: int = 0) -> np.ndarray:
    """A random `fraction` of each class. For one `seed`, a smaller sample is a subset of a larger one."""
    shuffled = map(np.random.default_rng(seed).permutation, group_by_class(labels))
    return np.sort(
        np.concatenate([members[: max(1, round(fraction * len(members)))] for members in shuffled])
    )


def group_by_class(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _split_classes(classes: Iterable[np.ndarray], test_fraction: float) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < test_fraction < 1:
        raise InputError(f"`test_fraction` must lie between 0 and 1, not {test_fraction}.")
    train, test = [], []
    for members in classes:
        # Each part gets at least one image; a class of one image is only trained on.
        boundary = max(1, len(members) - max(1, round(test_fraction * len(members))))
        train.append(members[:boundary])
        test.append(members[boundary:])
    if not any(map(len, test)):
        raise InputError("There are too few images to split: no class has more than one.")
    return np.sort(np.concatenate(train)), np.sort(np.concatenate(test))
