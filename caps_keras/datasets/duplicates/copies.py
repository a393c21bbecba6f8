"""Detection of near copies: candidates come from a descriptor search and are verified by alignment."""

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
FLIP_WARPS = np.array([np.diag([*flip, 1]) for flip in FLIPS], "float32")


def find_copy_pairs(
    grey: np.ndarray, thumbnails: np.ndarray, descriptors: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Index pairs (2, n) of near copies: enough to connect each set of copies, but not every pair in it."""
    candidates, references = _find_candidates(descriptors, strata)
    verifier = _CopyVerifier(grey, thumbnails, strata, references)
    # Most images have no copy. Only those whose best candidate is one get their others verified.
    best_pairs = verifier.select_copies(*_list_pairs(candidates[:, :FIRST_PASS_COUNT]), best_only=True)
    pairs, matched = [best_pairs, _select_identical(thumbnails, candidates)], np.unique(best_pairs)
    for columns in np.array_split(candidates[matched], 4, axis=1):
        rows, targets = _list_pairs(columns)
        components = label_components(len(grey), *pairs)
        is_new = components[matched[rows]] != components[targets // len(FLIPS)]
        pairs.append(verifier.select_copies(matched[rows[is_new]], targets[is_new]))
    return np.unique(np.sort(np.hstack(pairs), axis=0), axis=1)


def _find_candidates(descriptors: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's nearest and most distant candidates, as `index * len(FLIPS) + flip`, or -1 if missing."""

    def search(members: np.ndarray, count: int) -> np.ndarray:
        points = descriptors[members].reshape(-1, descriptors.shape[2])
        found, distances = find_neighbours(descriptors[members, 0], points, count + len(FLIPS))
        indices, flips = members[found // len(FLIPS)], found % len(FLIPS)
        table = np.where(
            (indices != members[:, None]) & (distances < np.inf), indices * len(FLIPS) + flips, -1
        )
        return np.take_along_axis(table, (table < 0).argsort(1, kind="stable")[:, :count], 1)

    in_class = np.empty((len(strata), CLASS_COUNT), int)
    for members in group_by_class(strata):
        in_class[members] = search(members, CLASS_COUNT)
    # In a small class, the last candidates would be its least similar images, upside down.
    counts = np.minimum((in_class >= 0).sum(1), np.bincount(strata)[strata].clip(MIN_REFERENCE_RANK))
    last_columns = (counts[:, None] - 1 - np.arange(REFERENCE_COUNT)).clip(0)
    nearest = np.hstack([search(np.arange(len(strata)), GLOBAL_COUNT), in_class])[:, :SECOND_PASS_COUNT]
    return nearest, np.take_along_axis(in_class, last_columns, 1)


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
        pairs, errors = self._align(sources[kept], targets[kept], best_only, MAX_COARSE_ERROR)
        errors = np.where(self.strata[pairs[0]] == self.strata[pairs[1]], errors, CROSS_CLASS_FACTOR * errors)
        pairs, errors = pairs[:, errors <= MAX_ERROR], errors[errors <= MAX_ERROR]
        for side in (0, 1):
            kept = errors < MAX_ERROR_RATIO * self._get_reference_errors(pairs[side])
            pairs, errors = pairs[:, kept], errors[kept]
        return pairs

    def _get_reference_errors(self, indices: np.ndarray) -> np.ndarray:
        missing = np.unique(indices[np.isnan(self.reference_errors[indices])])
        self.reference_errors[missing] = 1
        rows, targets = _list_pairs(self.references[missing])
        pairs, errors = self._align(missing[rows], targets, True, np.inf)
        self.reference_errors[pairs[0]] = errors
        return np.asarray(self.reference_errors[indices])

    def _align(
        self, sources: np.ndarray, targets: np.ndarray, best_only: bool, max_coarse_error: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs that pass coarse alignment (one for each source if `best_only`) and their fine errors."""
        pairs, warps = np.stack([sources, targets // len(FLIPS)]), FLIP_WARPS[targets % len(FLIPS)]
        warps, errors = align_pairs(self.grey, pairs, warps, stride=3, sigma=1.8, step_count=4)
        kept = np.argsort(errors, kind="stable")[: (errors <= max_coarse_error).sum()]
        if best_only:
            kept = kept[np.unique(sources[kept], return_index=True)[1]]
        errors = align_pairs(self.grey, pairs[:, kept], warps[kept], stride=1, sigma=0.8, step_count=2)[1]
        return pairs[:, kept], errors
