"""Approximate nearest neighbours and connected components, in bounded memory."""

import functools

import numpy as np
from scipy import sparse

from caps_keras.datasets.duplicates.batches import map_batches
from caps_keras.datasets.splitting.splits import group_by_class

# An inverted file index: a query is compared with the points of its PROBE_COUNT nearest k-means cells.
CELL_SIZE, MAX_CELL_SIZE, PROBE_COUNT = 256, 2048, 8
BATCH_SIZE = 1024


def find_neighbours(queries: np.ndarray, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each query's `count` nearest `points` and their Euclidean distances, nearest first.

    The search is exact for up to `CELL_SIZE * PROBE_COUNT` points. A missing neighbour has distance `inf`.
    """
    is_small = len(points) <= CELL_SIZE * PROBE_COUNT
    search = functools.partial(_search_exactly, points=points) if is_small else _CellIndex(points).search

    def search_batch(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        indices, distances = search(queries[rows], count=count)
        order = distances.argsort(1, kind="stable")
        return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)

    indices, distances = map_batches(search_batch, len(queries), max(256, len(queries) // 4 + 1))
    return indices, np.sqrt(distances.clip(0))


def label_components(node_count: int, *edges: np.ndarray) -> np.ndarray:
    """The connected component of each node. Each array of `edges` is (2, n)."""
    pairs = np.hstack(edges)
    graph = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(node_count, node_count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def link_equal_keys(keys: np.ndarray) -> np.ndarray:
    """Edges (2, n) from each index to the first index with the same key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(keys)), first[inverse]])


def _search_exactly(queries: np.ndarray, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices and squared distances, unsorted."""
    indices, distances = np.zeros((len(queries), count), int), np.full((len(queries), count), np.inf, "f4")
    found, weights, norms = min(count, len(points)), -2 * points.T, np.square(points).sum(1)
    for start in range(0, len(queries), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        scores = queries[rows] @ weights
        scores += norms
        nearest = scores.argmin(1)[:, None] if found == 1 else scores.argpartition(found - 1, 1)[:, :found]
        indices[rows, :found] = nearest
        distances[rows, :found] = np.take_along_axis(scores, nearest, 1)
        distances[rows] += np.square(queries[rows]).sum(1, keepdims=True)
    return indices, distances


class _CellIndex:
    def __init__(self, points: np.ndarray) -> None:
        centres, sample = points[::CELL_SIZE], points[::8]
        for _ in range(3):
            cells = group_by_class(_search_exactly(sample, centres, 1)[0][:, 0])
            centres = np.stack([sample[members].mean(0) for members in cells])
        assignments = _search_exactly(points, centres, 1)[0][:, 0]
        self.points, self.centres = points, centres[np.unique(assignments)]
        # Only near-identical points overfill a cell, and any of them is as near as the others.
        self.cells = [members[:MAX_CELL_SIZE] for members in group_by_class(assignments)]

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """As `_search_exactly`, in the cells nearest to each query."""
        probe_count = min(PROBE_COUNT, len(self.cells))
        probes = _search_exactly(queries, self.centres, probe_count)[0].ravel()
        indices, distances = (
            np.zeros((len(queries), count), int),
            np.full((len(queries), count), np.inf, "f4"),
        )
        for visits in group_by_class(probes):
            members, rows = self.cells[probes[visits[0]]], visits // probe_count
            new_indices, new_distances = _search_exactly(queries[rows], self.points[members], count)
            merged = np.hstack([distances[rows], new_distances])
            best = merged.argpartition(count - 1, 1)[:, :count]
            indices[rows] = np.take_along_axis(np.hstack([indices[rows], members[new_indices]]), best, 1)
            distances[rows] = np.take_along_axis(merged, best, 1)
        return indices, distances
