"""Leak-free partitioning of a data set into training, validation and test parts."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from caps_keras.datasets.duplicates.clusters import Duplicates, find_duplicates
from caps_keras.datasets.duplicates.neighbours import label_components, link_equal_keys
from caps_keras.datasets.record import PARTS, ImageData
from caps_keras.datasets.splitting.holdout import HoldoutSelector, list_units
from caps_keras.datasets.splitting.splits import group_by_class, random_split
from caps_keras.errors import InputError, format_names

VALIDATION_FRACTION, TEST_FRACTION = 0.15, 0.2
FEW_SEQUENCES_PER_CLASS = 10
# Held-out images that share a cluster with training images are not reported below this fraction.
NEGLIGIBLE_FRACTION = 0.005
LEFT_OUT = "left out"
RANDOM_SPLIT_NOTE = "A plain random split, which may leak."
CLUSTER_NOUNS = {"frames": ("sequence", "similar frames"), "copies": ("set", "copies")}


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """The assignment of a data set's images to parts.

    Attributes:
        parts: For each image, `"train"`, `"validation"`, `"test"` or `"left out"`.
        method: What was held out and why, in sentences.
        duplicates: The copies and frame sequences that a safe split used; None for a random or a stored one.
        sort_keys: (n,) hashes that order the images by content, or None to keep the source's order.

    Example:
        >>> Partition(np.array(["train", "validation", "train"]), ()).indices("train").tolist()
        [0, 2]
    """

    parts: np.ndarray
    method: tuple[str, ...]
    duplicates: Duplicates | None = None
    sort_keys: np.ndarray | None = None

    def indices(self, part: str) -> np.ndarray:
        """The indices of the images in `part`, in increasing order."""
        return np.flatnonzero(self.parts == part)


def partition(data: ImageData, method: str = "safe", seed: int = 0, need_test: bool = False) -> Partition:
    """Give `data` a validation part, and a test part if `need_test`.

    Args:
        data: The images, best at about 32x32 pixels.
        method: `"safe"` keeps the source's own parts, and keeps each group, set of copies and frame sequence
            in one part. It does not depend on the images' names or order. `"random"` is a stratified random
            split of all images, which ignores the source's parts and groups.
        seed: Of the random choices.
        need_test: Also hold out test images, if the source has none.

    Returns:
        The part of each image.

    Raises:
        InputError: If a group lies in two of the source's parts, or there are too few images to split.

    Example:
        >>> from caps_keras import datasets
        >>> len(partition(datasets.load("sample")).indices("test"))
        1000
    """
    _validate_method(method)
    fractions = ({"test": TEST_FRACTION} if need_test else {}) | {"validation": VALIDATION_FRACTION}
    split = (
        _SafeSplitter(data, seed).split(fractions)
        if method == "safe"
        else _split_randomly(data, seed, fractions)
    )
    return _complete_partition(data, split)


def create_folds(
    data: ImageData, fold_count: int, method: str = "safe", seed: int = 0, stored: Sequence[Partition] = ()
) -> list[Partition]:
    """Partitions whose validation parts together hold each image once, except the source's test images.

    `"safe"` keeps each group in one fold or, without groups, each set of copies and frame sequence. `stored`
    are the first folds, which a resumed run keeps. The others share the remaining images.
    """
    _validate_method(method)
    if len(stored) == fold_count:
        return list(stored)
    assigned = np.full(len(data), -1)
    for index, fold in enumerate(stored):
        assigned[fold.indices("validation")] = index
    if method == "safe":
        folds = _SafeSplitter(data, seed).split_folds(fold_count, assigned)
    else:
        indices = _assign_folds(data.strata, np.arange(len(data)), fold_count, seed, assigned)
        parts = (np.where(indices == n, "validation", "train") for n in range(fold_count))
        folds = [Partition(x, (RANDOM_SPLIT_NOTE,)) for x in parts]
    return [*stored, *(_complete_partition(data, fold) for fold in folds[len(stored) :])]


def _validate_method(method: str) -> None:
    if method not in ("safe", "random"):
        raise InputError(f"The split must be safe or random, not {method!r}.")


def _assign_folds(
    strata: np.ndarray, units: np.ndarray, fold_count: int, seed: int, assigned: np.ndarray
) -> np.ndarray:
    """Each image's fold. Each unit, the largest first, joins the fold that has least of its strata.

    An image keeps its fold in `assigned` unless that is -1, and those folds get no further unit.
    """
    members = group_by_class(units)
    if len(members) < fold_count:
        raise InputError(f"{fold_count} folds need as many groups or distinct images, not {len(members)}.")
    counts, folds = np.zeros((fold_count, strata.max() + 1), int), np.empty(len(units), int)
    sizes, first_open = np.zeros(fold_count, int), assigned.max() + 1
    for index in sorted(
        np.random.default_rng(seed).permutation(len(members)), key=lambda n: -len(members[n])
    ):
        unit = members[index]
        if (fold := assigned[unit].max()) < 0:
            fold = first_open + np.lexsort((sizes[first_open:], counts[first_open:, strata[unit]].sum(1)))[0]
        folds[unit] = fold
        np.add.at(counts[fold], strata[unit], 1)
        sizes[fold] += len(unit)
    return np.where(assigned < 0, folds, assigned)


def _complete_partition(data: ImageData, split: Partition) -> Partition:
    """Validates `split`, and adds its counts to its method."""
    parts, messages = split.parts, list(split.method)
    if untrained := _list_absent_classes(data, parts == "train"):
        raise InputError(f"There is no training image of {untrained}.")
    for part in ("validation", "test"):
        if part in parts and (absent := _list_absent_classes(data, parts == part)):
            messages.append(f"There is no {part} image of {absent}.")
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in (*PARTS, LEFT_OUT) if part in parts)
    sort_keys = None if split.duplicates is None else split.duplicates.hashes
    return dataclasses.replace(split, method=(f"Split: {counts}.", *messages), sort_keys=sort_keys)


def _split_randomly(data: ImageData, seed: int, fractions: dict[str, float]) -> Partition:
    parts = np.full(len(data), "train", "U10")
    for part, fraction in fractions.items():
        pool = np.flatnonzero(parts == "train")
        parts[pool[random_split(data.strata[pool], fraction, seed)[1]]] = part
    return Partition(parts, (RANDOM_SPLIT_NOTE,))


def _list_absent_classes(data: ImageData, mask: np.ndarray) -> str:
    present, covered = (np.nonzero(y)[1] if data.multi_label else y for y in (data.labels, data.labels[mask]))
    return ", ".join(data.class_names[n] for n in np.setdiff1d(present, covered))


def list_divided_groups(groups: np.ndarray, parts: np.ndarray) -> list[str]:
    """The groups that have images in more than one of `PARTS`."""
    part_counts = Counter(group for group, part in set(zip(groups, parts, strict=True)) if part != LEFT_OUT)
    return sorted(group for group, count in part_counts.items() if count > 1)


def _check_groups(data: ImageData) -> None:
    if data.groups is not None and (leaking := list_divided_groups(data.groups, data.parts)):
        raise InputError(
            f"The group {leaking[0]} lies in more than one split, which would leak. "
            "Correct the split column, or remove it or the group column."
        )


class _SafeSplitter:
    def __init__(self, data: ImageData, seed: int) -> None:
        if "train" not in data.parts:
            raise InputError("The data has no training images.")
        _check_groups(data)
        self.data, self.strata, self.rng = data, data.strata, np.random.default_rng(seed)
        self.parts = data.parts.astype("U10")
        self.duplicates = find_duplicates(data)

    def split(self, fractions: dict[str, float]) -> Partition:
        messages = []
        if "test" in fractions and "test" not in self.parts and "validation" in self.parts:
            self.parts[self.parts == "validation"] = "test"
            messages.append("The source's validation images are the test images.")
        elif own_parts := [part for part in ("validation", "test") if part in self.parts]:
            messages.append(f"The source's own {' and '.join(own_parts)} images are kept as such.")
        drawn_parts = [part for part in fractions if part not in self.parts]
        # First, so that no image is drawn for validation and then left out as a copy of a test image.
        self._leave_out_copies()
        for part in drawn_parts:
            self._hold_out(part, fractions[part])
        self._leave_out_copies()
        if empty := [part for part in fractions if part not in self.parts]:
            raise InputError(
                f"There are too few distinct images or groups to hold out any for {empty[0]}. "
                'Add some, or pass `split="random"`.'
            )
        return Partition(self.parts, (*messages, *self._describe_split(drawn_parts)), self.duplicates)

    def split_folds(self, fold_count: int, assigned: np.ndarray) -> list[Partition]:
        pool = np.flatnonzero(self.parts != "test")
        pool = pool[np.lexsort((self.strata[pool], self.duplicates.hashes[pool]))]
        indices, folds = np.full(len(self.parts), -1), []
        units = self._label_fold_units(pool, fold_count)
        indices[pool] = _assign_folds(
            self.strata[pool], units, fold_count, int(self.rng.integers(2**32)), assigned[pool]
        )
        for index in range(fold_count):
            self.parts = np.select([indices < 0, indices == index], ["test", "validation"], "train")
            self._leave_out_copies()
            messages = self._describe_split([])
            if self.data.groups is not None:
                groups = format_names(np.unique(self.data.groups[indices == index]).tolist())
                messages.append(f"The validation images are those of the groups {groups}.")
            folds.append(Partition(self.parts, tuple(messages), self.duplicates))
        return folds

    def _label_fold_units(self, pool: np.ndarray, fold_count: int) -> np.ndarray:
        """The groups and, for other images, the clusters. One above a fold's share of its class is cut."""
        clusters, strata = self.duplicates.clusters[pool], self.strata[pool]
        blocks, fold_sizes = np.zeros(len(pool), int), np.bincount(strata) / fold_count
        for members in group_by_class(clusters):
            members = members[np.argsort(self.duplicates.positions[pool[members]], kind="stable")]
            block_count = round(len(members) / max(1, fold_sizes[strata[members[0]]]))
            blocks[members] = np.arange(len(members)) * block_count // len(members)
        keys = [clusters * len(pool) + blocks, self.duplicates.hashes[pool]]
        if self.data.groups is not None:
            _, groups, sizes = np.unique(self.data.groups[pool], return_inverse=True, return_counts=True)
            keys = [np.where(sizes[groups] > 1, -1 - groups, keys[0])]
        return label_components(len(pool), *map(link_equal_keys, keys))

    def _hold_out(self, part: str, fraction: float) -> None:
        """Move about `fraction` of each class from training to `part`, dividing clusters only if needed."""
        duplicates, pool = self.duplicates, np.flatnonzero(self.parts == "train")
        if not len(pool):
            return
        labels = self.data.labels[pool].reshape(len(pool), -1)
        pool = pool[np.lexsort((*labels.T, duplicates.hashes[pool]))]
        selector = HoldoutSelector(self.strata[pool], self.data.labels[pool], fraction)
        units = self._order_units(pool, fraction)
        selector.add_units_within_quota(units)
        selector.add_oversized(units)
        # A class that is one long sequence is cut at one position, between two sets of copies.
        by_position = np.lexsort((duplicates.positions[pool], duplicates.clusters[pool]))
        by_position = by_position[~selector.is_held[by_position]]
        is_underfilled = selector.get_underfilled_mask()
        copy_sets = list_units(self._label_units(pool, duplicates.copy_sets), by_position)
        selector.add_units_within_quota(unit for unit in copy_sets if is_underfilled[unit].any())
        if not selector.is_held.any():
            selector.add_best(copy_sets)
        if not selector.is_held.any():
            selector.add_units_within_quota(
                list_units(self._label_units(pool, duplicates.hashes), by_position)
            )
        self.parts[pool[selector.is_held]] = part

    def _label_units(self, pool: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """For each image of `pool`, an index shared by the images with the same key or the same group."""
        columns = [column for column in (keys, self.data.groups) if column is not None]
        return label_components(len(pool), *(link_equal_keys(column[pool]) for column in columns))

    def _order_units(self, pool: np.ndarray, fraction: float) -> list[list[int]]:
        """The clusters and groups of `pool` in random order, unless there are only a few long sequences.

        Those are ordered by how typical their scene is, so that the classes tend to hold out the same
        one: a scene that is trained on in only some classes is a shortcut to those classes' labels.
        """
        units = list_units(self._label_units(pool, self.duplicates.clusters), np.arange(len(pool)))
        units = [units[index] for index in self.rng.permutation(len(units))]
        if not self._has_few_sequences():
            return units
        colours, strata = self.duplicates.colours[pool], self.strata[pool]
        mean_colours, targets = colours.mean(0), fraction * np.bincount(strata)

        def get_priority(unit: list[int]) -> tuple[bool, float]:
            is_fragment = len(unit) < targets[strata[unit[0]]] / 2
            return is_fragment, float(np.linalg.norm(colours[unit].mean(0) - mean_colours))

        return sorted(units, key=get_priority)

    def _has_few_sequences(self) -> bool:
        kinds, clusters = self.duplicates.kinds, self.duplicates.clusters
        is_video = self.data.groups is None and (kinds[clusters] == "frames").mean() > 0.9
        return bool(is_video and len(kinds) <= FEW_SEQUENCES_PER_CLASS * self.data.num_classes)

    def _leave_out_copies(self) -> None:
        hashes = self.duplicates.hashes
        for part, held_parts in (("validation", ["test"]), ("train", ["validation", "test"])):
            in_part, is_held = self.parts == part, np.isin(self.parts, held_parts)
            is_copy = in_part & self._get_copy_mask(is_held)
            # In a class whose images all look alike, only exact copies are left out.
            copy_counts, totals = (
                np.bincount(self.strata[mask], minlength=self.data.num_classes) for mask in (is_copy, in_part)
            )
            is_uniform = (2 * copy_counts > totals)[self.strata]
            self.parts[is_copy & (~is_uniform | np.isin(hashes, hashes[is_held]))] = LEFT_OUT

    def _get_copy_mask(self, mask: np.ndarray) -> np.ndarray:
        """For each image, whether it is in `mask` or is a copy of an image in `mask`."""
        copy_sets = self.duplicates.copy_sets
        pairs = copy_sets[self.duplicates.copy_pairs]
        return np.isin(copy_sets, [*copy_sets[mask], *pairs[::-1][np.isin(pairs, copy_sets[mask])]])

    def _describe_split(self, drawn_parts: list[str]) -> list[str]:
        """Sentences that are derived from the final parts, so that they agree with each other."""
        clusters, messages = self.duplicates.clusters, _describe_duplicates(self.duplicates)
        is_shared = np.isin(clusters, clusters[self.parts == "train"])
        if drawn_parts:
            cut_count = len(np.unique(clusters[is_shared & np.isin(self.parts, drawn_parts)]))
            messages.append(f"The {' and '.join(drawn_parts)} images are {self._describe_rule(cut_count)}.")
        if left_out_count := (self.parts == LEFT_OUT).sum():
            messages.append(f"Left out {_format_count(left_out_count, 'copy', 'copies')} of held-out images.")
        is_held = np.isin(self.parts, ["validation", "test"])
        if (shared_count := (is_held & is_shared).sum()) > NEGLIGIBLE_FRACTION * is_held.sum():
            messages.append(
                f"Training images share a sequence or set with {shared_count:,} of the {is_held.sum():,} "
                "held-out images, whose accuracy may therefore be too high."
            )
        return messages

    def _describe_rule(self, cut_count: int) -> str:
        units = [] if self.data.groups is None else ["groups"]
        units += [f"{noun}s" for kind, (noun, _) in CLUSTER_NOUNS.items() if kind in self.duplicates.kinds]
        rule = "drawn at random from each class"
        if self._has_few_sequences():
            rule = "taken from each class's most typical scenes"
        if cut_count and self.data.groups is not None:  # clusters that span groups were cut, never a group
            return f"{rule}, in whole groups"
        if units:
            rule += f", in whole {' and '.join(units)}"
        if cut_count:
            rule += f", except for {cut_count:,} that had to be cut into blocks"
        return rule


def _describe_duplicates(duplicates: Duplicates) -> list[str]:
    kinds, phrases = duplicates.kinds, []
    for kind, (noun, content) in CLUSTER_NOUNS.items():
        if image_count := (kinds[duplicates.clusters] == kind).sum():
            phrases.append(
                f"{image_count:,} images in {_format_count((kinds == kind).sum(), noun)} of {content}"
            )
    messages = [f"Found {' and '.join(phrases) or 'no copies or video frames'}."]
    if duplicates.conflicts:
        messages.append(f"Labels differ within {_format_count(len(duplicates.conflicts), 'set')} of copies.")
    return messages


def _format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
