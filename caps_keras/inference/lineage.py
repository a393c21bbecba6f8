"""What a model and its ancestors were trained on, as fingerprints that its file stores."""

import base64
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from caps_keras.datasets import ImageData
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.duplicates.clusters import hash_images
from caps_keras.datasets.duplicates.neighbours import find_neighbours
from caps_keras.datasets.duplicates.thumbnails import build_resampling_matrix
from caps_keras.datasets.options import RESIZE_RULES

# Base64 texts: the fingerprints under each resize rule, and under HASHES 64-bit hashes of groups and pixels.
type Lineage = Mapping[str, str]
HASHES = "hashes"
SIDE, FINGERPRINT_BYTES = 24, 32
# Stronger edges, in grey levels, count no more, so that those of letterbox bars do not dominate.
GRADIENT_SCALE = 20
# Distances in bits. Beyond SAME_DISTANCE, a match must also be far nearer than the REFERENCE_RANK-th nearest.
SAME_DISTANCE, MAX_DISTANCE, MAX_RATIO, REFERENCE_RANK = 5, 40, 0.5, 8


def create_lineage(thumbnails: ImageData) -> Lineage:
    hashes = _hash_groups(thumbnails)
    return {thumbnails.resize: _encode(compute_fingerprints(thumbnails.images))} | encode_hashes(
        hashes[hashes > 0]
    )


def encode_hashes(hashes: np.ndarray) -> dict[str, str]:
    return {HASHES: _encode(hashes.astype("<u8")[:, None])}


def merge_lineages(lineages: Iterable[Lineage]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for lineage in lineages:
        for key in lineage:
            merged[key] = _encode(np.concatenate([_decode(merged, key), _decode(lineage, key)]))
    return merged


def find_seen_images(
    lineage: Lineage, data: ImageData, resize_data: Callable[[str], ImageData]
) -> np.ndarray:
    """(n,) whether `lineage` has each thumbnail of `data`, a copy of it that was saved again, or its group.

    `resize_data` returns the same thumbnails under another resize rule.
    """
    hashes = _decode(lineage, HASHES).view("<u8")
    is_seen = np.isin(hash_images(data.images), hashes) | np.isin(_hash_groups(data), hashes)
    for rule in lineage.keys() & RESIZE_RULES:
        queries = compute_fingerprints((data if rule == data.resize else resize_data(rule)).images)
        bits = [np.unpackbits(x, axis=1).astype("float32") for x in (queries, _decode(lineage, rule))]
        distances = np.square(find_neighbours(bits[0], bits[1], REFERENCE_RANK)[1]).round()
        is_seen |= distances[:, 0] <= (MAX_RATIO * distances[:, -1]).clip(SAME_DISTANCE, MAX_DISTANCE)
    return np.asarray(is_seen)


def compute_fingerprints(images: lazy.Images) -> np.ndarray:
    """(n, FINGERPRINT_BYTES): the signs of random projections of each image's gradients (SimHash)."""
    rows, columns = (build_resampling_matrix(side, 0, side, SIDE, 0.7) for side in images.shape[1:3])
    fingerprints = []
    for start in range(0, len(images), 1024):
        grey = rows @ images[start : start + 1024].mean(-1, dtype="float32") @ columns.T
        gradients = np.hstack([np.diff(grey, axis=axis).reshape(len(grey), -1) for axis in (1, 2)])
        fingerprints.append(
            np.packbits(np.tanh(gradients / GRADIENT_SCALE) @ _build_projection() > 0.01, axis=1)
        )
    return np.concatenate(fingerprints)


@functools.cache
def _build_projection() -> np.ndarray:
    """From a hash function, since NumPy's generators may change between versions."""
    data = hashlib.shake_128(b"caps_keras").digest(2 * SIDE * (SIDE - 1) * FINGERPRINT_BYTES)
    return np.unpackbits(np.frombuffer(data, "uint8")).reshape(-1, 8 * FINGERPRINT_BYTES) * np.float32(2) - 1


def _hash_groups(data: ImageData) -> np.ndarray:
    """0 for an image without a group that the user named."""
    names = [] if data.groups is None else map(str, data.groups)
    digests = (
        bytes(8)
        if re.fullmatch(r"(Image|Video) \d+", x)
        else hashlib.sha256(x.encode(errors="replace")).digest()[:8]
        for x in names
    )
    return np.resize(np.frombuffer(b"".join(digests), "<u8"), len(data))


def _encode(rows: np.ndarray) -> str:
    """Sorted, so that the text shows neither the order of the images nor their classes."""
    return base64.b64encode(b"".join(sorted({row.tobytes() for row in rows}))).decode()


def _decode(lineage: Lineage, key: str) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(lineage.get(key, "")), "uint8")
    return values.reshape(-1, 8 if key == HASHES else FINGERPRINT_BYTES)
