"""Splits that keep each unit in one part and every class in training."""

import math

import numpy as np

from caps_keras.datasets.duplicates.clusters import Duplicates, find_duplicates
from caps_keras.datasets.record import ImageData
from caps_keras.datasets.splitting.holdout import HoldoutSelector, Unit, assign_folds, list_units
from caps_keras.errors import InputError

LEFT_OUT = "left out"
# The frames that are left out on each side of a held-out block, as a fraction of their sequence.
GAP_FRACTION = 0.03


def label_units(data: ImageData, duplicates: Duplicates | None = None) -> np.ndarray:
    """(n,) an index for each independent unit: a group of several images or, for other images, a cluster."""
    is_grouped, groups = np.zeros(len(data), bool), np.zeros(len(data), int)
    if data.groups is not None:
        _, groups, sizes = np.unique(data.groups, return_inverse=True, return_counts=True)
        is_grouped = sizes[groups] > 1
    clusters = 0 if is_grouped.all() else (duplicates or find_duplicates(data)).clusters
    return np.where(is_grouped, ~groups, clusters)


class Splitter:
    """Moves whole units out of training. Only a sequence that is most of a stratum is cut, with a gap.

    Args:
        is_seen: (n,) the images that the initial model was trained on. Their units are not held out.
    """

    def __init__(self, data: ImageData, seed: int, is_seen: np.ndarray) -> None:
        self.data, self.strata, self.is_seen = data, data.split_strata, is_seen
        self.duplicates = find_duplicates(data)
        self.units = label_units(data, self.duplicates)
        # Independent of the images' names and order.
        order = np.lexsort((*data.labels.reshape(len(data), -1).T, self.duplicates.hashes))
        self._order, self._rng = order, np.random.default_rng(seed)

    def hold_out(self, parts: np.ndarray, part: str, fraction: float) -> None:
        """Move about `fraction` of each stratum of `parts` from training to `part`."""
        pool = self._order[parts[self._order] == "train"]
        selector = HoldoutSelector(self.strata, self.data.labels, pool, fraction)
        units, sequences = self._list_candidates(pool)
        for unit in selector.select_units(units, sequences):
            parts[unit] = part
        self._leave_out_gaps(parts, sequences)
        self.leave_out_copies(parts)

    def create_folds(self, parts: np.ndarray, fold_count: int, assigned: np.ndarray) -> list[np.ndarray]:
        """The parts of each fold. A unit that holds all of a class is only trained on."""
        pool = self._order[parts[self._order] == "train"]
        units, sequences = self._list_candidates(pool)
        for blocks in sequences:
            rows = np.array_split(np.arange(len(blocks)), min(fold_count, len(blocks)))
            units += [np.hstack(blocks[x[0] : x[-1] + 1]) for x in rows]
        units = list(filter(HoldoutSelector(self.strata, self.data.labels, pool).can_add_unit, units))
        if len(units) < fold_count:
            raise InputError(f"{fold_count} folds need as many groups or distinct images, not {len(units)}.")
        folds = []
        for fold_units in assign_folds(self.strata, units, fold_count, assigned):
            folds.append(fold := parts.copy())
            for unit in filter(HoldoutSelector(self.strata, self.data.labels, pool).add_unit, fold_units):
                fold[unit[assigned[unit] < 0]] = "validation"
            self._leave_out_gaps(fold, sequences)
            self.leave_out_copies(fold)
        return folds

    def _list_candidates(self, pool: np.ndarray) -> tuple[list[Unit], list[list[Unit]]]:
        """The whole units in random order, and the ordered blocks of each sequence that may be cut."""
        duplicates, totals = self.duplicates, np.bincount(self.strata[pool])
        units, sequences = [], []
        for unit in list_units(self.units, pool):
            is_sequence = (key := self.units[unit[0]]) >= 0 and duplicates.kinds[key] == "frames"
            if is_sequence and (2 * np.bincount(self.strata[unit], minlength=len(totals)) > totals).any():
                order = unit[np.argsort(duplicates.positions[unit], kind="stable")]
                sequences.append(list_units(duplicates.copy_sets, order))
            elif not self.is_seen[unit].any():
                units.append(unit)
        unseen = ([x for x in blocks if not self.is_seen[x].any()] for blocks in sequences)
        return [units[n] for n in self._rng.permutation(len(units))], list(filter(None, unseen))

    def _leave_out_gaps(self, parts: np.ndarray, sequences: list[list[Unit]]) -> None:
        is_gap = np.zeros(len(parts), bool)
        for order in map(np.hstack, sequences):
            width = math.ceil(GAP_FRACTION * len(order))
            held_counts = np.convolve(parts[order] != "train", np.ones(2 * width + 1))[width:-width]
            is_gap[order] = (held_counts > 0) & (parts[order] == "train")
        parts[is_gap & ~self._get_lost_mask(parts == "train", is_gap)] = LEFT_OUT

    def leave_out_copies(self, parts: np.ndarray) -> None:
        """Leave out the copies of held-out images, or those images if a class would lose all its others."""
        parts[(parts == "validation") & self._get_copy_mask(parts == "test")] = LEFT_OUT
        is_held, is_train = np.isin(parts, ["validation", "test"]), parts == "train"
        is_kept = self._get_lost_mask(is_train, self._get_copy_mask(is_held))
        parts[is_held & self._get_copy_mask(is_kept)] = LEFT_OUT
        parts[is_train & self._get_copy_mask(np.isin(parts, ["validation", "test"]))] = LEFT_OUT

    def _get_lost_mask(self, is_train: np.ndarray, is_removed: np.ndarray) -> np.ndarray:
        """The training images of the strata and classes that would have none without `is_removed`."""
        is_lost = ~np.isin(self.strata, self.strata[is_train & ~is_removed])
        if self.data.multi_label:
            is_lost |= self.data.labels[:, ~self.data.labels[is_train & ~is_removed].any(0)].any(1)
        return np.asarray(is_train & is_lost)

    def _get_copy_mask(self, mask: np.ndarray) -> np.ndarray:
        """For each image, whether it is in `mask` or is a copy of an image in `mask`."""
        copy_sets = self.duplicates.copy_sets
        pairs = copy_sets[self.duplicates.copy_pairs]
        return np.isin(copy_sets, np.r_[copy_sets[mask], pairs[::-1][np.isin(pairs, copy_sets[mask])]])
