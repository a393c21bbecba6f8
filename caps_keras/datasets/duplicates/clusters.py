"""Clusters of copies and of video frames, found from pixels alone."""

import dataclasses
import hashlib

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.duplicates.batches import map_batches
from caps_keras.datasets.duplicates.copies import find_copies
from caps_keras.datasets.duplicates.descriptors import compute_descriptors, fit_projection
from caps_keras.datasets.duplicates.frames import find_frame_pairs
from caps_keras.datasets.duplicates.neighbours import label_components
from caps_keras.datasets.duplicates.thumbnails import (
    THUMBNAIL_SIZE,
    compute_differences,
    extract_planes,
    resample_planes,
)
from caps_keras.datasets.record import ImageData
from caps_keras.datasets.splitting.splits import group_by_class

# A smaller cluster that only close pairs link, such as two photos of one product, is not called a sequence.
MIN_SEQUENCE_SIZE = 24
PROJECTION_SAMPLE_SIZE = 768


@dataclasses.dataclass(frozen=True, eq=False)
class Duplicates:
    """The copies and frame sequences among `n` images. Cluster indices do not depend on names or order.

    Attributes:
        clusters: (n,) each image's cluster: it and all its copies and neighbouring frames, transitively.
        kinds: For each cluster, `"single"` (one image), `"copies"` or `"frames"`.
        conflicts: The image indices of each set of copies whose labels differ.
        copy_sets: (n,) an index shared by the copies of one picture. A cluster of frames has several.
        copy_pairs: (2, m) indices of near copies. One image stands for all with the same hash.
        hashes: (n,) `hash_images` of the images.
        positions: (n,) each image's distance from one end of its cluster, along the links in it.
    """

    clusters: np.ndarray
    kinds: np.ndarray
    conflicts: tuple[np.ndarray, ...]
    copy_sets: np.ndarray
    copy_pairs: np.ndarray
    hashes: np.ndarray
    positions: np.ndarray


def hash_images(images: lazy.Images) -> np.ndarray:
    """A 64-bit hash of each image's pixels."""
    digests = (
        hashlib.sha256(x.tobytes()).digest()[:8] for chunk in lazy.iterate_chunks(images) for x in chunk
    )
    return np.frombuffer(b"".join(digests), "<u8")


def find_duplicates(data: ImageData) -> Duplicates:
    """Cluster the images of `data` by content. They should be about 32x32 pixels."""
    # Each distinct image is processed once, in hash order, so that the source's order has no effect.
    hashes, strata = hash_images(data.images), data.split_strata
    order = np.lexsort((strata, hashes))
    distinct_hashes, first = np.unique(hashes[order], return_index=True)
    distinct, ranks = order[first], np.searchsorted(distinct_hashes, hashes)
    # The matrices are small, so threads are faster over batches than inside BLAS.
    with threadpool_limits(1, "blas"):
        grey, thumbnails, descriptors = _describe_images(data.images, distinct)
        copy_pairs, copy_sets, scene_pairs = find_copies(grey, thumbnails, descriptors, strata[distinct])
        frame_pairs, close_pairs = find_frame_pairs(thumbnails, strata[distinct], copy_sets)
    frame_pairs = np.hstack([frame_pairs, scene_pairs, ranks[_link_video_frames(data)]])
    pairs = np.hstack([copy_pairs, frame_pairs, close_pairs])
    clusters = label_components(len(distinct), pairs)
    kinds = np.where(np.bincount(clusters[ranks]) > 1, "copies", "single")
    kinds[np.bincount(clusters[np.unique(copy_sets, return_index=True)[1]]) >= MIN_SEQUENCE_SIZE] = "frames"
    kinds[clusters[frame_pairs[0]]] = "frames"
    return Duplicates(
        clusters=clusters[ranks],
        kinds=kinds,
        conflicts=_find_conflicts(copy_sets[ranks], data.labels),
        copy_sets=copy_sets[ranks],
        copy_pairs=distinct[copy_pairs],
        hashes=hashes,
        positions=_compute_positions(thumbnails, pairs, clusters)[ranks],
    )


def _link_video_frames(data: ImageData) -> np.ndarray:
    """Index pairs (2, n) of consecutive frames of one video file."""
    if data.times is None or data.paths is None:
        return np.empty((2, 0), int)
    order = np.lexsort((data.times, data.paths.astype(str)))
    return np.stack([order[:-1], order[1:]])[:, data.paths[order[:-1]] == data.paths[order[1:]]]


def _describe_images(images: lazy.Images, indices: np.ndarray) -> list[np.ndarray]:
    """The grey plane, thumbnail and descriptors of `images[indices]`."""
    sample = extract_planes(images[indices[:PROJECTION_SAMPLE_SIZE]])
    projection = fit_projection(np.resize(sample, (max(256, len(sample)), *sample.shape[1:])))

    def describe_batch(rows: slice) -> tuple[np.ndarray, ...]:
        planes = extract_planes(images[indices[rows]])
        pixels = planes.mean(1), resample_planes(planes, THUMBNAIL_SIZE, 1.2)
        return *(np.rint(x).astype("uint8") for x in pixels), compute_descriptors(planes, projection)

    return map_batches(describe_batch, len(indices), 256)


def _find_conflicts(copy_sets: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    first = np.unique(copy_sets, return_index=True)[1]
    differs = (labels != labels[first[copy_sets]]).reshape(len(labels), -1).any(1)
    indices = np.flatnonzero(np.isin(copy_sets, copy_sets[differs]))
    return tuple(indices[rows] for rows in group_by_class(copy_sets[indices]) if len(rows))


def _compute_positions(thumbnails: np.ndarray, pairs: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Shortest-path distances from the image that is farthest from its cluster's first image."""
    pairs = np.stack(
        sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(clusters),) * 2).nonzero()
    )
    weights = compute_differences(thumbnails, pairs, np.mean) + 1e-3
    graph = sparse.csr_array((weights, tuple(pairs)), shape=(len(clusters),) * 2)
    positions = np.zeros(len(clusters))
    for _ in range(2):
        order = np.argsort(-positions, kind="stable")
        ends = order[np.unique(clusters[order], return_index=True)[1]]
        positions = sparse.csgraph.dijkstra(graph, directed=False, indices=ends, min_only=True)
    return positions
