"""Detection of video frames by content: they lie on curves in pixel space, and distinct photos do not."""

import numpy as np

from caps_keras.datasets.duplicates.batches import map_batches
from caps_keras.datasets.duplicates.neighbours import find_neighbours
from caps_keras.datasets.duplicates.thumbnails import compute_differences
from caps_keras.datasets.splitting.splits import group_by_class

# An image's radius is the distance to this neighbour. Its ratio is its nearest distance over its radius.
NEIGHBOUR_COUNT, MIN_IMAGE_COUNT = 32, 8
# A class is a video if its median ratio is below VIDEO_RATIO, give or take RATIO_MARGIN according to
# whether most of the data is video. Augmented photos pass that test too, but not without their copies.
VIDEO_RATIO, RATIO_MARGIN, DEDUPLICATED_VIDEO_RATIO = 0.4, 0.05, 0.52
# In a class with fewer images than this, photos have lower ratios too, so the limits shrink.
FULL_CLASS_SIZE = 100
# A static scene with noise is a video too: its nearest distances are below this fraction of the diameter.
STATIC_RATIO = 0.08
# In a video, a frame is linked to its first LINK_COUNT neighbours within LINK_RATIO of its radius, and to
# all within SCENE_RATIO of the diameter. In any other class, to those within BURST_RATIO of both radii.
LINK_COUNT, LINK_RATIO, SCENE_RATIO, BURST_RATIO = 3, 0.7, 0.15, 0.25
# Where copies alone make a class look like a video, only the first neighbours within this are linked.
NEAREST_RATIO = 0.45
# Frames of a fixed camera overlap in this fraction of their pixels. The other limits are in grey levels.
MIN_OVERLAP, MIN_EDGE, MAX_NOISE = 0.5, 10, 2


def find_frame_pairs(
    thumbnails: np.ndarray, strata: np.ndarray, copy_sets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs (2, n) within strata: neighbouring frames of videos, and close pairs in any stratum."""
    frame_pairs, close_pairs, candidates = [np.empty((2, 0), int)], [np.empty((2, 0), int)], []
    for members in group_by_class(strata):
        originals = members[np.sort(np.unique(copy_sets[members], return_index=True)[1])]
        if len(members) < MIN_IMAGE_COUNT:
            continue
        graph = _NeighbourGraph(thumbnails, members)
        frame_pairs.append(graph.link_backgrounds())
        if graph.ratio < VIDEO_RATIO and 2 * len(originals) < len(members):
            close_pairs.append(graph.link_nearest())
        if len(originals) >= MIN_IMAGE_COUNT:
            deduplicated = _NeighbourGraph(thumbnails, originals) if len(originals) < len(members) else graph
            close_pairs.append(deduplicated.link_bursts())
            candidates += [(graph, deduplicated)] * bool(deduplicated.ratio < DEDUPLICATED_VIDEO_RATIO)
    frame_count = sum(len(graph.members) for graph, _ in candidates if graph.ratio < VIDEO_RATIO)
    is_video = 2 * frame_count > len(strata)
    for graphs in candidates:
        if graphs[0].ratio < VIDEO_RATIO + RATIO_MARGIN if is_video else graphs[0].is_certainly_video():
            frame_pairs += [graph.link_video() for graph in dict.fromkeys(graphs)]
    first, second = pairs = np.hstack(frame_pairs)
    return pairs[:, copy_sets[first] != copy_sets[second]], np.hstack(close_pairs)


class _NeighbourGraph:
    def __init__(self, thumbnails: np.ndarray, members: np.ndarray) -> None:
        self.thumbnails, self.members = thumbnails, members
        points = thumbnails[members].reshape(len(members), -1).astype("float32")
        points -= points.mean(0)
        indices, distances = find_neighbours(points, points, 1 + min(NEIGHBOUR_COUNT, len(points) * 3 // 4))
        self.indices, self.distances = indices[:, 1:], distances[:, 1:]
        self.radii = distances.max(1, initial=1e-3, where=distances < np.inf)
        sample = points[:256]
        self.diameter = np.quantile(np.linalg.norm(sample - np.roll(sample, 1, 0), axis=1), 0.75)
        self.scale = min(1, len(points) / FULL_CLASS_SIZE) ** 0.25
        is_static = np.median(self.distances[:, 0]) < STATIC_RATIO * self.diameter
        self.ratio = 0 if is_static else np.median(self.distances[:, 0] / self.radii) / self.scale

    def link_video(self) -> np.ndarray:
        # Square roots favour a shared background over a similar foreground.
        differences = compute_differences(
            self.thumbnails,
            self._list_pairs(np.ones(self.indices.shape, bool)),
            lambda values, axis: np.sqrt(values, dtype="float32").mean(axis),
        )
        ranks = differences.reshape(self.indices.shape).argsort(1, kind="stable").argsort(1)
        is_near = (ranks < LINK_COUNT) & (self.distances < LINK_RATIO * self.radii[:, None])
        return self._list_pairs((ranks == 0) | is_near | (self.distances < SCENE_RATIO * self.diameter))

    def is_certainly_video(self) -> bool:
        """A small class of simple shapes has a low ratio too, but its neighbours share no exact pixels."""
        pairs = self._list_pairs(np.indices(self.indices.shape)[1] == 0)
        has_evidence = self.scale == 1 or np.median(self._compute_overlaps(pairs)) > MIN_OVERLAP / 2
        return bool(self.ratio < VIDEO_RATIO - RATIO_MARGIN and has_evidence)

    def link_nearest(self) -> np.ndarray:
        is_first = np.arange(self.indices.shape[1]) < LINK_COUNT
        return self._list_pairs(is_first & (self.distances < NEAREST_RATIO * self.radii[:, None]))

    def link_bursts(self) -> np.ndarray:
        radii = np.minimum(self.radii[:, None], self.radii[self.indices])
        return self._list_pairs(self.distances < self.scale * BURST_RATIO * radii)

    def link_backgrounds(self) -> np.ndarray:
        """Neighbours that share a textured background, unless most of the class shares it too."""
        sample = self.members[:256]
        overlaps = self._compute_overlaps(np.stack([sample, np.roll(sample, 1)]))
        if np.quantile(overlaps, 0.25) > MIN_OVERLAP / 2:
            return np.empty((2, 0), int)
        pairs = self._list_pairs(np.indices(self.indices.shape)[1] < 2 * LINK_COUNT)
        return pairs[:, self._compute_overlaps(pairs) > MIN_OVERLAP]

    def _compute_overlaps(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, the fraction of pixels that lie on an edge and are equal but for noise."""

        def compare_batch(rows: slice) -> tuple[np.ndarray]:
            first, second = self.thumbnails[pairs[:, rows]].astype("int16")
            is_edge = np.abs(first - np.roll(first, 1, 2)) + np.abs(first - np.roll(first, 1, 3)) >= MIN_EDGE
            return ((is_edge & (np.abs(first - second) <= MAX_NOISE)).mean((1, 2, 3)),)

        return map_batches(compare_batch, pairs.shape[1], 2048)[0]

    def _list_pairs(self, is_linked: np.ndarray) -> np.ndarray:
        return np.asarray(self.members[np.stack([np.nonzero(is_linked)[0], self.indices[is_linked]])])
