"""Detection of near copies: candidates come from a descriptor search and are verified by alignment."""

from typing import NamedTuple

import numpy as np

from caps_keras.datasets.duplicates.alignment import align_pairs
from caps_keras.datasets.duplicates.descriptors import FLIPS
from caps_keras.datasets.duplicates.neighbours import find_neighbours, label_components
from caps_keras.datasets.duplicates.thumbnails import compute_differences
from caps_keras.datasets.splitting.splits import group_by_class

# Columns of the candidate table: 2 neighbours from any class, then the 28 nearest in the image's class.
GLOBAL_COUNT, CLASS_COUNT = 2, 28
FIRST_PASS_COUNT, SECOND_PASS_COUNT, REFERENCE_COUNT, MIN_REFERENCE_RANK = 6, 14, 4, 10
# Limits on the alignment error of a copy: after coarse alignment, after fine alignment, and relative to
# the error of the most distant candidates, which is how well unrelated images of that kind can be aligned.
MAX_COARSE_ERROR, MAX_ERROR, MAX_ERROR_RATIO = 0.12, 0.05, 0.2
# Different labels are evidence against a copy, so the error of such a pair is multiplied by this.
CROSS_CLASS_FACTOR = 2.5
MAX_CHROMA_DIFFERENCE = 0.08
# Grey levels by which the thumbnails of near-identical images may differ at any pixel.
MAX_PIXEL_DIFFERENCE = 4
# Random images replace the most distant candidates if those align this well, and they this much worse.
MAX_CROWDED_ERROR, MIN_RANDOM_ERROR, RANDOM_ERROR_RATIO = 0.012, 0.2, 40
# A component of more images than this is checked for being a chain. A static scene has at least this many.
MAX_UNCHECKED_COUNT, MIN_SCENE_COUNT = 16, 5
FLIP_WARPS = np.array([np.diag([*flip, 1]) for flip in FLIPS], "float32")


class Copies(NamedTuple):
    """Near copies among n images.

    Attributes:
        pairs: (2, m) indices: enough to connect each set of copies, but not every pair in it.
        sets: (n,) an index shared by the copies of one picture.
        scene_pairs: (2, k) indices of near-identical frames of a static scene, which are not copies.
    """

    pairs: np.ndarray
    sets: np.ndarray
    scene_pairs: np.ndarray


def find_copies(
    grey: np.ndarray, thumbnails: np.ndarray, descriptors: np.ndarray, strata: np.ndarray
) -> Copies:
    candidates, references = _find_candidates(descriptors, strata)
    verifier = _CopyVerifier(grey, thumbnails, strata, references)
    # Most images have no copy. Only those whose best candidate is one get their others verified.
    best_pairs = verifier.select_copies(*_list_pairs(candidates[:, :FIRST_PASS_COUNT]), best_only=True)
    identical_pairs = _select_identical(thumbnails, candidates)
    found, matched = [best_pairs, identical_pairs], np.unique(best_pairs)
    for columns in np.array_split(candidates[matched], 4, axis=1):
        rows, targets = _list_pairs(columns)
        components = label_components(len(grey), *found)
        is_new = components[matched[rows]] != components[targets // len(FLIPS)]
        found.append(verifier.select_copies(matched[rows[is_new]], targets[is_new]))
    found.append(_link_components(descriptors, label_components(len(grey), *found), verifier))
    pairs = np.unique(np.sort(np.hstack(found), axis=0), axis=1)
    is_scene = _get_scene_mask(label_components(len(grey), identical_pairs), strata)[pairs].any(0)
    pairs, scene_pairs = pairs[:, ~is_scene], pairs[:, is_scene]
    is_chain = _get_chain_mask(label_components(len(grey), pairs), descriptors[:, 0], verifier)
    return Copies(pairs, label_components(len(grey), pairs[:, ~is_chain[pairs[0]]]), scene_pairs)


def _link_components(
    descriptors: np.ndarray, components: np.ndarray, verifier: "_CopyVerifier"
) -> np.ndarray:
    """Pairs between large components. Their images' candidates are all within them, such as one mirroring."""
    members = [x for x in group_by_class(components) if len(x) >= FIRST_PASS_COUNT]
    if len(members) < 2:
        return np.empty((2, 0), int)
    centres = np.array([_find_centre(descriptors[:, 0], x) for x in members])
    sources, targets = _list_pairs(_search_candidates(descriptors, centres, FIRST_PASS_COUNT))
    return verifier.select_copies(centres[sources], targets)


def _find_centre(points: np.ndarray, members: np.ndarray) -> int:
    return int(members[np.square(points[members] - np.median(points[members], 0)).sum(1).argmin()])


def _get_scene_mask(components: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Whether each image's component is most of a stratum, as the frames of a fixed camera are."""
    _, cells, counts = np.unique([components, strata], axis=1, return_inverse=True, return_counts=True)
    is_most = (counts[cells] >= MIN_SCENE_COUNT) & (2 * counts[cells] > np.bincount(strata)[strata])
    return np.isin(components, components[is_most])


def _get_chain_mask(components: np.ndarray, points: np.ndarray, verifier: "_CopyVerifier") -> np.ndarray:
    """Whether each image's component is a chain, in which most images are no copies of the central one."""
    large = [members for members in group_by_class(components) if len(members) > MAX_UNCHECKED_COUNT]
    if not large:
        return np.zeros(len(components), bool)
    sources = np.concatenate([members[:MAX_UNCHECKED_COUNT] for members in large]).repeat(len(FLIPS))
    centres = np.repeat(
        [_find_centre(points, members) for members in large], MAX_UNCHECKED_COUNT * len(FLIPS)
    )
    targets = centres * len(FLIPS) + np.arange(len(centres)) % len(FLIPS)
    copies = verifier.select_copies(sources, targets, best_only=True)[0]
    copy_counts = np.bincount(components[copies], minlength=len(components))
    is_chain = 2 * copy_counts[components] < MAX_UNCHECKED_COUNT
    return np.asarray(is_chain & np.isin(components, components[sources]))


def _search_candidates(descriptors: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """The `count` nearest other `members` of each, as `index * len(FLIPS) + flip`, or -1 if missing."""
    points = descriptors[members].reshape(-1, descriptors.shape[2])
    found, distances = find_neighbours(descriptors[members, 0], points, count + len(FLIPS))
    indices, flips = members[found // len(FLIPS)], found % len(FLIPS)
    table = np.where((indices != members[:, None]) & (distances < np.inf), indices * len(FLIPS) + flips, -1)
    return np.take_along_axis(table, (table < 0).argsort(1, kind="stable")[:, :count], 1)


def _find_candidates(descriptors: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's nearest candidates, and its references (2, n, k): its last candidates, and random ones."""
    in_class, random = (
        np.empty((len(strata), CLASS_COUNT), int),
        np.empty((len(strata), REFERENCE_COUNT), int),
    )
    for members in group_by_class(strata):
        in_class[members] = _search_candidates(descriptors, members, CLASS_COUNT)
        # The members are in hash order.
        offsets = np.add.outer(np.arange(len(members)), 1 + np.arange(REFERENCE_COUNT))
        random[members] = members.take(offsets, mode="wrap") * len(FLIPS)
    # In a small class, the last candidates would be its least similar images, upside down.
    counts = np.minimum((in_class >= 0).sum(1), np.bincount(strata)[strata].clip(MIN_REFERENCE_RANK))
    last_columns = (counts[:, None] - 1 - np.arange(REFERENCE_COUNT)).clip(0)
    nearest = np.hstack([_search_candidates(descriptors, np.arange(len(strata)), GLOBAL_COUNT), in_class])
    return nearest[:, :SECOND_PASS_COUNT], np.stack([np.take_along_axis(in_class, last_columns, 1), random])


def _list_pairs(candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and value of each distinct candidate of a row."""
    table = np.sort(candidates)
    rows, columns = np.nonzero(np.diff(table, prepend=-1))
    return rows, table[rows, columns]


def _select_identical(thumbnails: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Near-identical pairs. They need no alignment, which fails on images without detail."""
    sources, targets = _list_pairs(np.where(candidates < 0, -1, candidates // len(FLIPS)))
    pairs = np.stack([sources, targets])
    contrast = thumbnails[:1000].std((1, 2, 3)).max()
    return pairs[:, compute_differences(thumbnails, pairs, np.max) <= min(MAX_PIXEL_DIFFERENCE, contrast / 4)]


class _CopyVerifier:
    def __init__(
        self, grey: np.ndarray, thumbnails: np.ndarray, strata: np.ndarray, references: np.ndarray
    ) -> None:
        self.grey, self.strata, self.references = grey, strata, references
        self.reference_errors = np.full(len(grey), np.nan)
        colours = thumbnails[..., 2:-2, 2:-2].mean((2, 3)) + 8
        self.chroma = colours / colours.sum(1, keepdims=True)

    def select_copies(self, sources: np.ndarray, targets: np.ndarray, best_only: bool = False) -> np.ndarray:
        """The pairs (2, n) of `sources` and candidates `targets` that are copies."""
        chroma_difference = np.abs(self.chroma[sources] - self.chroma[targets // len(FLIPS)]).max(1)
        kept = chroma_difference <= MAX_CHROMA_DIFFERENCE
        pairs, errors, has_own_noise = self._align(sources[kept], targets[kept], best_only, MAX_COARSE_ERROR)
        errors = np.where(self.strata[pairs[0]] == self.strata[pairs[1]], errors, CROSS_CLASS_FACTOR * errors)
        kept = (errors <= MAX_ERROR) & ~has_own_noise
        pairs, errors = pairs[:, kept], errors[kept]
        for side in (0, 1):
            kept = errors < MAX_ERROR_RATIO * self._get_reference_errors(pairs[side])
            pairs, errors = pairs[:, kept], errors[kept]
        return pairs

    def _get_reference_errors(self, indices: np.ndarray) -> np.ndarray:
        missing = np.unique(indices[np.isnan(self.reference_errors[indices])])
        self.reference_errors[missing] = 1
        rows, targets = _list_pairs(self.references[0, missing])
        pairs, errors, _ = self._align(missing[rows], targets, True, np.inf)
        self.reference_errors[pairs[0]] = errors
        # In a large set, the last candidates are copies too. Random images then align far worse than they.
        crowded = pairs[0, errors <= MAX_CROWDED_ERROR]
        random_errors = np.full((REFERENCE_COUNT, len(self.grey)), np.inf)
        for row, targets in zip(random_errors, self.references[1, crowded].T, strict=True):
            pairs, errors, _ = self._align(crowded, targets, False, np.inf)
            row[pairs[0]] = errors
        errors = np.sort(random_errors[:, crowded], axis=0)[1]  # the best may be a copy
        is_set = errors > np.maximum(MIN_RANDOM_ERROR, RANDOM_ERROR_RATIO * self.reference_errors[crowded])
        self.reference_errors[crowded[is_set]] = errors[is_set]
        return np.asarray(self.reference_errors[indices])

    def _align(
        self, sources: np.ndarray, targets: np.ndarray, best_only: bool, max_coarse_error: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs that pass coarse alignment (one for each source if `best_only`), and their fine results."""
        pairs, warps = np.stack([sources, targets // len(FLIPS)]), FLIP_WARPS[targets % len(FLIPS)]
        warps, errors, _ = align_pairs(self.grey, pairs, warps, stride=3, sigma=1.8, step_count=4)
        kept = np.argsort(errors, kind="stable")[: (errors <= max_coarse_error).sum()]
        if best_only:
            kept = kept[np.unique(sources[kept], return_index=True)[1]]
        _, errors, has_own_noise = align_pairs(
            self.grey, pairs[:, kept], warps[kept], stride=1, sigma=0.8, step_count=2
        )
        return pairs[:, kept], errors, has_own_noise
