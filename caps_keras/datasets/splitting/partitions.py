"""Leak-free partitioning of a data set into training, validation and test parts."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from caps_keras import checks
from caps_keras.datasets.duplicates.clusters import Duplicates
from caps_keras.datasets.record import PARTS, ImageData
from caps_keras.datasets.splitting.holdout import HoldoutSelector, assign_folds
from caps_keras.datasets.splitting.splits import random_split
from caps_keras.datasets.splitting.splitter import LEFT_OUT, Splitter
from caps_keras.errors import InputError, format_names

METHODS, HELD_OUT = ("safe", "random"), PARTS[1:]
VALIDATION_FRACTION, TEST_FRACTION = 0.15, 0.2
# Held-out images that share a cluster with training images are not reported below this fraction.
NEGLIGIBLE_FRACTION = 0.005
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
        units: (n,) an index shared by the images of one group, set of copies or sequence, if they are known.

    Examples:
        >>> Partition(np.array(["train", "validation", "train"]), ()).indices("train").tolist()
        [0, 2]
    """

    parts: np.ndarray
    method: tuple[str, ...]
    duplicates: Duplicates | None = None
    sort_keys: np.ndarray | None = None
    units: np.ndarray | None = None

    def indices(self, part: str) -> np.ndarray:
        """The indices of the images in `part`, in increasing order."""
        return np.flatnonzero(self.parts == part)


def partition(
    data: ImageData,
    method: str = "safe",
    seed: int = 0,
    need_test: bool = False,
    is_seen: np.ndarray | None = None,
) -> Partition:
    """Give `data` a validation part, and a test part if `need_test`.

    Args:
        data: The images, best at about 32x32 pixels.
        method: `"safe"` keeps the source's own parts, and keeps each group, set of copies and frame sequence
            in one part. It does not depend on the images' names or order. `"random"` is a stratified random
            split of all images, which ignores the source's parts and groups.
        seed: Of the random choices.
        need_test: Also hold out test images, if the source has none.
        is_seen: (n,) true for the images that a model was already trained on, which are never held out.

    Returns:
        The part of each image.

    Raises:
        InputError: If a group lies in two of the source's parts, or there are too few images to split.

    Examples:
        >>> from caps_keras import datasets
        >>> len(partition(datasets.load("sample")).indices("test"))
        1000
    """
    checks.validate_choice("split", method, METHODS)
    is_seen = np.zeros(len(data), bool) if is_seen is None else is_seen
    fractions = ({"test": TEST_FRACTION} if need_test else {}) | {"validation": VALIDATION_FRACTION}
    if method == "random":
        parts = np.full(len(data), "train", "U10")
        for part, fraction in fractions.items():
            _draw_random_part(data, parts, part, fraction, seed, is_seen)
        _check_parts(parts, fractions, is_seen)
        return _complete_partition(data, parts, [RANDOM_SPLIT_NOTE], is_seen)
    splitter, parts, messages = _create_splitter(data, seed, is_seen), data.parts.astype("U10"), []
    if need_test and "test" not in parts and "validation" in parts:
        parts[parts == "validation"] = "test"
        messages.append("The source's validation images are the test images.")
    elif own_parts := [part for part in HELD_OUT if part in parts]:
        messages.append(f"The source's own {' and '.join(own_parts)} images are kept as such.")
    parts[is_seen & (parts != "train")] = LEFT_OUT
    splitter.leave_out_copies(parts)
    for part in (drawn_parts := [part for part in fractions if part not in parts]):
        splitter.hold_out(parts, part, fractions[part])
    _check_parts(parts, fractions, is_seen)
    return _complete_partition(
        data, parts, messages + _describe_split(splitter, parts, drawn_parts), is_seen, splitter
    )


def create_folds(
    data: ImageData,
    fold_count: int,
    method: str = "safe",
    seed: int = 0,
    stored: Sequence[Partition] = (),
    is_seen: np.ndarray | None = None,
    need_test: bool = False,
) -> list[Partition]:
    """Partitions whose validation parts together hold each image at most once. See `partition`.

    The source's test images are in none, nor is a unit that holds all of a class. `stored` are the first
    folds, which a resumed run keeps. The others share the remaining images. With `need_test`, those parts
    are the test parts, and each fold draws its validation images from its other images.
    """
    checks.validate_choice("split", method, METHODS)
    is_seen, folds = np.zeros(len(data), bool) if is_seen is None else is_seen, list(stored)
    if len(stored) == fold_count:
        return folds
    assigned, fold_part = np.full(len(data), -1), "test" if need_test else "validation"
    for index, fold in enumerate(stored):
        assigned[fold.indices(fold_part)] = index
    if method == "random":
        units = list(np.random.default_rng(seed).permutation(np.flatnonzero(~is_seen))[:, None])
        for fold_units in assign_folds(data.strata, units, fold_count, assigned)[len(stored) :]:
            selector = HoldoutSelector(data.strata, data.labels, np.arange(len(data)))
            parts = np.full(len(data), "train", "U10")
            parts[[unit[0] for unit in fold_units if selector.add_unit(unit)]] = fold_part
            if need_test:
                _draw_random_part(data, parts, "validation", VALIDATION_FRACTION, seed, is_seen)
            _check_parts(parts, ["validation", fold_part], is_seen)
            folds.append(_complete_partition(data, parts, [RANDOM_SPLIT_NOTE], is_seen))
        return folds
    splitter, parts = (
        _create_splitter(data, seed, is_seen),
        np.where(data.parts == "test", "test", "train").astype("U10"),
    )
    parts[is_seen & (parts != "train")] = LEFT_OUT
    splitter.leave_out_copies(parts)
    for fold_parts in splitter.create_folds(parts, fold_count, assigned)[len(stored) :]:
        if need_test:
            fold_parts[fold_parts == "test"] = LEFT_OUT
            fold_parts[fold_parts == "validation"] = "test"
            splitter.hold_out(fold_parts, "validation", VALIDATION_FRACTION)
        _check_parts(fold_parts, ["validation", fold_part], is_seen)
        messages = _describe_split(splitter, fold_parts, [])
        if data.groups is not None:
            groups = format_names(np.unique(data.groups[fold_parts == fold_part]).tolist())
            messages.append(f"The {fold_part} images are those of the groups {groups}.")
        folds.append(_complete_partition(data, fold_parts, messages, is_seen, splitter))
    return folds


def list_divided_groups(groups: np.ndarray, parts: np.ndarray) -> list[str]:
    """The groups that have images in more than one of `PARTS`."""
    part_counts = Counter(group for group, part in set(zip(groups, parts, strict=True)) if part != LEFT_OUT)
    return sorted(group for group, count in part_counts.items() if count > 1)


def _draw_random_part(
    data: ImageData, parts: np.ndarray, part: str, fraction: float, seed: int, is_seen: np.ndarray
) -> None:
    if len(pool := np.flatnonzero((parts == "train") & ~is_seen)) > 1 or not is_seen.any():
        parts[pool[random_split(data.strata[pool], fraction, seed)[1]]] = part


def _create_splitter(data: ImageData, seed: int, is_seen: np.ndarray) -> Splitter:
    if "train" not in data.parts:
        raise InputError("The data has no training images.")
    if data.groups is not None and (leaking := list_divided_groups(data.groups, data.parts)):
        raise InputError(
            f"The group {leaking[0]} lies in more than one split, which would leak. "
            "Correct the split column, or remove it or the group column."
        )
    return Splitter(data, seed, is_seen)


def _check_parts(parts: np.ndarray, expected_parts: Iterable[str], is_seen: np.ndarray) -> None:
    for part in expected_parts:
        if part not in parts and is_seen.any():
            raise InputError(
                f"The initial model was trained on {is_seen.sum():,} of the {len(parts):,} images, or on "
                f"their groups, which leaves none for {part}. Add new images or groups."
            )
        if part not in parts:
            raise InputError(
                f"There are too few distinct images or groups to hold out any for {part}. "
                'Add some, or pass `split="random"`.'
            )


def _complete_partition(
    data: ImageData,
    parts: np.ndarray,
    messages: list[str],
    is_seen: np.ndarray,
    splitter: Splitter | None = None,
) -> Partition:
    if untrained := list_absent_classes(data, parts == "train"):
        raise InputError(f"There is no training image of {untrained}.")
    if is_seen.any():
        messages.append(f"The initial model was trained on {is_seen.sum():,} images, so none is held out.")
    for part in HELD_OUT:
        if part in parts and (absent := list_absent_classes(data, parts == part)):
            messages.append(f"There is no {part} image of {absent}.")
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in (*PARTS, LEFT_OUT) if part in parts)
    method = (f"Split: {counts}.", *messages)
    if splitter is None:
        return Partition(parts, method)
    return Partition(parts, method, splitter.duplicates, splitter.duplicates.hashes, splitter.units)


def list_absent_classes(data: ImageData, mask: np.ndarray) -> str:
    present, covered = (np.nonzero(y)[1] if data.multi_label else y for y in (data.labels, data.labels[mask]))
    return ", ".join(data.class_names[n] for n in np.setdiff1d(present, covered))


def _describe_split(splitter: Splitter, parts: np.ndarray, drawn_parts: list[str]) -> list[str]:
    """Sentences that are derived from the final parts, so that they agree with each other."""
    duplicates, units = splitter.duplicates, splitter.units
    kinds, found, whole = duplicates.kinds[duplicates.clusters], [], ["groups"] * bool((units < 0).any())
    for kind, (noun, content) in CLUSTER_NOUNS.items():
        if count := (duplicates.kinds == kind).sum():
            found.append(f"{(kinds == kind).sum():,} images in {_format_count(count, noun)} of {content}")
            whole += [f"{noun}s"] * bool(((kinds == kind) & (units >= 0)).any())
    messages = [f"Found {' and '.join(found) or 'no copies or video frames'}."]
    if duplicates.conflicts:
        messages.append(f"Labels differ within {_format_count(len(duplicates.conflicts), 'set')} of copies.")
    is_shared = np.isin(units, units[parts == "train"])
    if drawn_parts:
        rule = "drawn at random from each class" + f", in whole {' and '.join(whole)}" * bool(whole)
        if cut_count := len(set(units[is_shared & np.isin(parts, drawn_parts)])):
            rule += f", except for {_format_count(cut_count, 'long sequence')} that had to be cut, with a gap"
        messages.append(f"The {' and '.join(drawn_parts)} images are {rule}.")
    if count := (parts == LEFT_OUT).sum():
        is_unused = (is_own_test := splitter.data.parts == "test").any() and "test" not in parts[is_own_test]
        reason = "of the source's own test part, or " * int(is_unused)
        messages.append(
            f"Left out {_format_count(count, 'image')} {reason}too similar to an image of another part."
        )
    is_held = np.isin(parts, HELD_OUT)
    if (shared_count := (is_held & is_shared).sum()) > NEGLIGIBLE_FRACTION * is_held.sum():
        messages.append(
            f"Training images share a sequence or set with {shared_count:,} of the {is_held.sum():,} "
            "held-out images, whose accuracy may therefore be too high."
        )
    return messages


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"
