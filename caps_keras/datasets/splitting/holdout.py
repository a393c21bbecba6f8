"""The one rule that selects whole units of images for a held-out part or a fold."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from caps_keras.datasets.splitting.splits import group_by_class

# Indices of images that are held out together or not at all.
type Unit = np.ndarray


class HoldoutSelector:
    """Holds out about `fraction` of each stratum, and never the last training image of a stratum or class.

    Args:
        strata: (n,) each image's stratum.
        labels: (n,) class indices, or multi-hot rows.
        pool: The indices of the images that are in training so far.
    """

    def __init__(self, strata: np.ndarray, labels: np.ndarray, pool: np.ndarray, fraction: float = 0) -> None:
        self._strata, self._labels = strata, labels
        self._targets = {key: max(1, fraction * count) for key, count in self._count_strata(pool).items()}
        self._held_counts, self._training_counts = Counter[int](), self._count_keys(pool)

    def select_units(self, units: list[Unit], sequences: Iterable[list[Unit]]) -> list[Unit]:
        """Each unit that brings the strata nearer to their targets, in order, and oversized ones last.

        A stratum that still has less than half of its target then gets the first blocks of its `sequences`.
        """
        selected = list(filter(self._add_if_nearer, sorted(units, key=self._measure_oversize)))
        for blocks in sequences:
            if any(
                2 * self._held_counts[key] < self._targets[key] for key in self._strata[np.hstack(blocks)]
            ):
                selected += filter(self._add_if_nearer, blocks)
        return selected

    def can_add_unit(self, unit: Unit) -> bool:
        return all(count < self._training_counts[key] for key, count in self._count_keys(unit).items())

    def add_unit(self, unit: Unit) -> bool:
        if is_added := self.can_add_unit(unit):
            self._held_counts.update(self._count_strata(unit))
            self._training_counts.subtract(self._count_keys(unit))
        return is_added

    def _measure_oversize(self, unit: Unit) -> int:
        """The size of a unit of more than twice its strata's targets, or else 0."""
        return len(unit) * (len(unit) > 2 * sum(self._targets[key] for key in self._count_strata(unit)))

    def _add_if_nearer(self, unit: Unit) -> bool:
        gain = sum(
            self._compute_cost(key, 0) - self._compute_cost(key, count)
            for key, count in self._count_strata(unit).items()
        )
        return gain > 0 and self.add_unit(unit)

    def _compute_cost(self, stratum: int, added_count: int) -> float:
        """A distance on a log scale, which is the same for no image as for 6 times the target."""
        return abs(math.log(0.2 + 0.8 * (self._held_counts[stratum] + added_count) / self._targets[stratum]))

    def _count_strata(self, unit: Unit) -> Counter[int]:
        return Counter(self._strata[unit].tolist())

    def _count_keys(self, unit: Unit) -> Counter[int]:
        """The strata and, as negative keys, the classes of multi-hot labels."""
        classes = (~self._labels[unit].nonzero()[1]).tolist() if self._labels.ndim == 2 else []
        return Counter(self._strata[unit].tolist() + classes)


def list_units(keys: np.ndarray, order: np.ndarray) -> list[Unit]:
    """The indices `order` grouped by their `keys`, with the units in order of first occurrence."""
    rows = sorted(group_by_class(keys[order]), key=lambda x: x[0]) if len(order) else []
    return [order[x] for x in rows]


def assign_folds(
    strata: np.ndarray, units: list[Unit], fold_count: int, assigned: np.ndarray
) -> list[list[Unit]]:
    """The units of each fold. Each, the largest first, joins the fold that has least of its strata.

    An image keeps its fold in `assigned` unless that is -1, and those folds get no further unit.
    """
    counts, first_open = np.zeros((fold_count, strata.max() + 1), int), assigned.max() + 1
    folds: list[list[Unit]] = [[] for _ in range(fold_count)]
    sizes = np.zeros(fold_count, int)
    for unit in sorted(units, key=len, reverse=True):
        if (fold := assigned[unit].max()) < 0:
            fold = first_open + np.lexsort((sizes[first_open:], counts[first_open:, strata[unit]].sum(1)))[0]
        folds[fold].append(unit)
        np.add.at(counts[fold], strata[unit], 1)
        sizes[fold] += len(unit)
    return folds
