"""Decoding the frames of videos and of animated images."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageSequence

from caps_keras.datasets.decoding import images
from caps_keras.datasets.decoding.images import Size
from caps_keras.errors import InputError

VIDEO_SUFFIXES = (
    ".3gp",
    ".avi",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ogv",
    ".webm",
    ".wmv",
)
ANIMATION_SUFFIXES = (".avif", ".gif", ".png", ".webp")
# FFmpeg selects a demuxer by content, and those of playlists would open other files or URLs.
DEMUXERS = "asf,avi,matroska,mov,mpeg,mpegts,mpegvideo,ogg"
# Browsers show a frame of an animation for this long if it states no duration.
DEFAULT_FRAME_SECONDS = 0.1
# Containers round their timestamps by up to this.
TIME_TOLERANCE = 1e-3
MIN_SEEK_SECONDS = 3
type Frame = tuple[float, np.ndarray]


def is_video(path: Path) -> bool:
    """Whether `path` has a video's suffix, or is an animated image."""
    if (suffix := path.suffix.lower()) in ANIMATION_SUFFIXES:
        with contextlib.suppress(InputError), images.open_image(path) as file:  # reported when it is read
            return bool(getattr(file, "is_animated", False))
    return suffix in VIDEO_SUFFIXES


def read_frames(path: Path, size: Size | None, rule: str, fps: float | None = None) -> Iterator[Frame]:
    """Each frame's time in seconds and its upright RGB pixels. `fps` keeps that many a second."""
    next_index = 0
    for time, frame in _decode_frames(path):
        if not fps or (index := math.floor((time + TIME_TOLERANCE) * fps)) >= next_index:
            next_index = index + 1 if fps else 0
            yield time, _convert_frame(frame, size, rule)


def read_frames_at(path: Path, times: Sequence[float], size: Size | None, rule: str) -> list[np.ndarray]:
    """The frame that is shown at each of the ascending `times`."""
    frames, pixels = _decode_frames(path, times[0]), []
    shown, upcoming = next(frames), next(frames, None)
    for time in times:
        if upcoming and time - upcoming[0] > MIN_SEEK_SECONDS:
            frames = _decode_frames(path, time)
            shown, upcoming = next(frames), next(frames, None)
        while upcoming and upcoming[0] <= time + TIME_TOLERANCE:
            shown, upcoming = upcoming, next(frames, None)
        pixels.append(_convert_frame(shown[1], size, rule))
    return pixels


def measure_duration(path: Path) -> float:
    """The time of the last frame. A video is not decoded for it."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return max(time for time, _ in _decode_frames(path))
    with _open_video(path) as stream:
        stamps = (
            packet.dts if packet.pts is None else packet.pts for packet in stream.container.demux(stream)
        )
        last = max((stamp for stamp in stamps if stamp is not None), default=None)
        if last is None:
            raise ValueError("it has no frames.")
        return float((last - (stream.start_time or 0)) * stream.time_base)


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[Any]:
    import av

    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options={"format_whitelist": DEMUXERS}) as container,
        ):
            if not container.streams.video:
                raise ValueError("it has no video stream.")
            container.streams.video[0].cctx.thread_type = "AUTO"
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {path}: it is corrupt, or its format is not supported."
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the video {path}: {error}") from error


def _decode_frames(path: Path, start: float = 0) -> Iterator[tuple[float, Any]]:
    """From the last keyframe before `start`. An animation's frames are arrays, and a video's are PyAV's."""
    time = None
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        with images.open_image(path) as file:
            for image in ImageSequence.Iterator(file):
                yield (time := time or 0.0), images.convert_image(image)
                time += image.info.get("duration", 0) / 1000 or DEFAULT_FRAME_SECONDS
        return
    with _open_video(path) as stream:
        origin = stream.start_time or 0
        if start > MIN_SEEK_SECONDS:
            stream.container.seek(origin + int((start - 1) / stream.time_base), stream=stream)
        for frame in stream.container.decode(stream):
            if frame.pts is not None:
                time = float((frame.pts - origin) * stream.time_base)
                yield time, frame
        if time is None:
            raise ValueError("it has no frames.")


def _convert_frame(frame: Any, size: Size | None, rule: str) -> np.ndarray:
    if not isinstance(frame, np.ndarray):
        # FFmpeg shrinks a frame while it converts its colours, which leaves Pillow few pixels.
        scale = min(1, 2 * max(size) / min(frame.width, frame.height)) if size else 1
        sides = {name: round(scale * getattr(frame, name)) for name in ("width", "height")}
        pixels = frame.to_ndarray(format="rgb24", interpolation="AREA", **sides)
        frame = np.rot90(pixels, round(frame.rotation / 90))
    return images.resize(frame, size, rule)
