"""The `Preprocessor` of a model that takes a hand's landmarks."""

import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from caps_keras import skeleton
from caps_keras.datasets.decoding import cache, lazy, video
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.hands import finder, networks
from caps_keras.progress import WorkProgress, create_console

# Increment whenever the landmarks change.
VERSION = 1
CHUNK_SIZE = 32
# The pictures that hands are found in have this side, whatever their proportions.
PICTURE_SIDE = 640


@dataclasses.dataclass(frozen=True)
class HandPreprocessor(Preprocessor):
    """Converts a picture as `Preprocessor` does, and then to its hand's landmarks (21, 3), or zeros."""

    @property
    def pictures(self) -> Preprocessor:
        """The steps before the hand stage."""
        return Preprocessor(**vars(self))

    def convert_image(self, image: np.ndarray) -> np.ndarray:
        return finder.find_hand(self.pictures.convert_image(image))

    def read_video(self, path: Path, fps: float | None = None) -> Iterator[video.Frame]:
        tracker = finder.HandTracker()
        # The tracker needs no padding, so only FFmpeg shrinks the frames.
        frames = video.read_frames(path, (PICTURE_SIDE // 2,) * 2, None, fps)
        return ((time, tracker.track_hand(frame)) for time, frame in frames)

    def convert_images(self, batch: lazy.Images, verbose: bool = False) -> np.ndarray:
        """The landmarks (n, 21, 3), at once and on all cores. Those of a source's files are cached."""
        pictures = self.pictures.convert_images(batch)
        if not isinstance(pictures, lazy.LazyImages) or pictures.get_cache_key is None:
            return _find_hands(pictures, verbose)
        request, state = pictures.get_cache_key()
        return cache.open_entry(
            ("hands", VERSION, request),
            state,
            lambda directory: np.save(directory / "landmarks.npy", _find_hands(pictures, verbose)),
            lambda directory: np.asarray(np.load(directory / "landmarks.npy")),
        )


def _find_hands(pictures: lazy.Images, verbose: bool) -> np.ndarray:
    networks.load_networks()  # before the threads need them
    landmarks = np.empty((len(pictures), *skeleton.SHAPE), "float32")
    progress = WorkProgress(len(pictures), create_console(quiet=not verbose), "finding the hands")
    with progress, ThreadPoolExecutor(lazy.WORKER_COUNT) as pool:
        for start in range(0, len(pictures), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            landmarks[rows] = list(pool.map(finder.find_hand, pictures[rows]))
            progress.report_work("Finding the hands", start)
    return landmarks
