"""Selection of whole units of images (groups, copies, frame sequences) for a held-out part."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np


class HoldoutSelector:
    """Greedily holds out about `fraction` of each stratum, and never a class's last training image.

    A unit is a list of indices into `strata` and `labels`, which are held out together or not at all.
    """

    def __init__(self, strata: np.ndarray, labels: np.ndarray, fraction: float) -> None:
        self.is_held = np.zeros(len(strata), bool)
        self._strata: list[int] = strata.tolist()
        self._totals, self._held_counts = Counter(self._strata), Counter[int]()
        self._targets = {stratum: max(1, fraction * total) for stratum, total in self._totals.items()}
        multi_label = labels.ndim == 2
        self._classes = (
            [np.flatnonzero(row).tolist() for row in labels] if multi_label else labels[:, None].tolist()
        )
        self._training_counts = self._count_classes(range(len(strata)))

    def add_units_within_quota(self, units: Iterable[list[int]]) -> None:
        """Hold out, in order, each unit that brings the strata nearer to their targets."""
        for unit in units:
            if self._compute_gain(unit) > 0:
                self._add_unit(unit)

    def add_oversized(self, units: Iterable[list[int]]) -> None:
        """Hold out the smallest units whose strata are all underfilled, up to half of a stratum."""
        for unit in sorted(units, key=len):
            if all(
                self._is_underfilled(stratum)
                and self._held_counts[stratum] + count <= self._totals[stratum] / 2
                for stratum, count in self._count_strata(unit).items()
            ):
                self._add_unit(unit)

    def add_best(self, units: Iterable[list[int]]) -> None:
        """Hold out the one unit that overshoots the targets least."""
        any(map(self._add_unit, sorted(units, key=self._compute_gain, reverse=True)))

    def get_underfilled_mask(self) -> np.ndarray:
        """For each image, whether its stratum has less than half of its target."""
        return np.isin(self._strata, list(filter(self._is_underfilled, self._totals)))

    def _is_underfilled(self, stratum: int) -> bool:
        return self._held_counts[stratum] < self._targets[stratum] / 2

    def _compute_gain(self, unit: list[int]) -> float:
        gain = 0.0
        for stratum, count in self._count_strata(unit).items():
            deficit = self._targets[stratum] - self._held_counts[stratum]
            gain += (abs(deficit) - abs(deficit - count)) / self._totals[stratum]
        return gain

    def _add_unit(self, unit: list[int]) -> bool:
        counts = self._count_classes(unit)
        if self.is_held[unit[0]] or any(n == self._training_counts[label] for label, n in counts.items()):
            return False
        self.is_held[unit] = True
        self._held_counts.update(self._count_strata(unit))
        self._training_counts.subtract(counts)
        return True

    def _count_strata(self, unit: list[int]) -> Counter[int]:
        return Counter([self._strata[index] for index in unit])

    def _count_classes(self, unit: Iterable[int]) -> Counter[int]:
        return Counter([label for index in unit for label in self._classes[index]])


def list_units(unit_indices: np.ndarray, order: np.ndarray) -> list[list[int]]:
    """The images in `order` grouped by `unit_indices`, with the units in order of first occurrence."""
    units = defaultdict(list)
    for index, unit in zip(order.tolist(), unit_indices[order].tolist(), strict=True):
        units[unit].append(index)
    return list(units.values())
