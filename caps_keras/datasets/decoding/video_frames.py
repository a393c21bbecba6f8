"""Videos in a source: each becomes a sample of its frames."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np

from caps_keras.datasets.decoding import lazy, video
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.readers.listing import get_suffix
from caps_keras.datasets.record import ImageData
from caps_keras.errors import InputError

# Frames that are closer in time add little. A long video is sampled more sparsely, unless `fps` is set.
DEFAULT_FPS, MAX_DEFAULT_FRAMES = 5, 300
# Of `video.ANIMATION_SUFFIXES`, PNG is omitted: opening every PNG file would slow large sources.
CHECKED_SUFFIXES = frozenset({*video.VIDEO_SUFFIXES, *video.ANIMATION_SUFFIXES} - {".png"})


def expand_videos(data: ImageData, fps: float | None) -> ImageData:
    """`data`, whose images are not opened yet, with a row for each sampled frame of its videos.

    A video without a group is one, unless it is all of its class: the split must then cut it.
    """
    assert data.paths is not None
    if fps == 0:
        return data
    is_video = np.array([get_suffix(x.name) in CHECKED_SUFFIXES and video.is_video(x) for x in data.paths])
    if not is_video.any():
        return data
    times = [
        _sample_times(path, fps) if x else [np.nan] for path, x in zip(data.paths, is_video, strict=True)
    ]
    indices = np.repeat(np.arange(len(data)), list(map(len, times)))
    file_counts = Counter(data.strata[data.parts == "train"].tolist())
    is_group = is_video & np.array([file_counts[stratum] > 1 for stratum in data.strata.tolist()])
    frames = data.take(indices)
    if data.groups is None and is_group.any():
        names = [f"Video {index}" if is_group[index] else f"Image {n}" for n, index in enumerate(indices)]
        frames = dataclasses.replace(frames, groups=np.array(names))
    note = f"Took {is_video[indices].sum():,} frames from {is_video.sum():,} videos."
    return dataclasses.replace(frames, times=np.concatenate(times), notes=(*data.notes, note))


def open_images(data: ImageData, preprocessor: Preprocessor, origin: object) -> ImageData:
    """`data` with the images of its `paths`. `origin` identifies them in the cache."""
    assert data.paths is not None
    if data.times is not None and not np.isnan(data.times).all():
        return dataclasses.replace(data, images=_open_frames(data, preprocessor, origin))
    return dataclasses.replace(data, images=preprocessor.open_files(data.paths.tolist(), origin))


def _open_frames(data: ImageData, preprocessor: Preprocessor, origin: object) -> lazy.LazyImages:
    """The images of `data`, some of which are frames."""
    paths, times = data.paths, data.times
    assert paths is not None and times is not None
    is_still, size, rule = np.isnan(times), preprocessor.size, preprocessor.resize
    first = np.flatnonzero(~is_still)[0]
    shape = (*size, 3) if size else video.read_frames_at(paths[first], [0], None, rule)[0].shape
    stills = dataclasses.replace(preprocessor, size=(shape[0], shape[1])).open_files(paths.tolist(), origin)

    def read_images(indices: np.ndarray) -> np.ndarray:
        output = np.empty((len(indices), *shape), "uint8")
        output[is_still[indices]] = stills[indices[is_still[indices]]]
        for path in dict.fromkeys(paths[indices[~is_still[indices]]]):
            rows = np.flatnonzero(paths[indices] == path)
            rows = rows[np.argsort(times[indices[rows]])]
            frames = video.read_frames_at(path, times[indices[rows]].tolist(), size, rule)
            if any(frame.shape != shape for frame in frames):
                raise InputError(f"{path} and {paths[first]} differ in size. Pass `size` to resize them all.")
            output[rows] = frames
        return output

    return dataclasses.replace(stills, read=read_images)


def _sample_times(path: Path, fps: float | None) -> list[float]:
    duration = max(times := video.list_frame_times(path))
    interval = max(1 / DEFAULT_FPS, duration / (MAX_DEFAULT_FRAMES - 1))
    if fps:  # a higher rate than the video's own would only repeat frames
        interval = max(1 / fps, duration / max(1, len(times) - 1))
    return list(np.arange(0, duration + video.TIME_TOLERANCE, interval))
