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
# A header's duration can exceed that of a whole file by this much.
MAX_MISSING_SECONDS = 0.5
type Frame = tuple[float, np.ndarray]


def is_video(path: Path) -> bool:
    """Whether `path` has a video's suffix, or is an animated image."""
    if (suffix := path.suffix.lower()) in ANIMATION_SUFFIXES:
        with contextlib.suppress(InputError), images.open_image(path) as file:  # reported when it is read
            return bool(getattr(file, "is_animated", False))
    return suffix in VIDEO_SUFFIXES


def read_frames(path: Path, size: Size | None, rule: str | None, fps: float | None = None) -> Iterator[Frame]:
    """Each frame's time in seconds and its upright RGB pixels. `fps` keeps that many a second.

    Without a `rule`, a video's frames keep their proportions, at up to twice `size` on their shorter side.
    """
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


def list_frame_times(path: Path) -> list[float]:
    """The time of each frame, in no order. A video is not decoded for it."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return [time for time, _ in _decode_frames(path)]
    with _open_video(path) as stream:
        stamps = (packet.dts if packet.pts is None else packet.pts for packet in _read_packets(stream))
        origin = stream.start_time or 0
        if not (times := [float((x - origin) * stream.time_base) for x in stamps if x is not None]):
            raise ValueError("it has no frames.")
        return times


def _read_packets(stream: Any) -> Iterator[Any]:
    """The packets of `stream`. Raises `ValueError` after them if the file ends before its header says."""
    container, end = stream.container, 0.0
    for packet in container.demux():  # sound can outlast the frames
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            yield packet
    # FFmpeg scales an AVI file's duration by its size, but keeps its count of frames.
    is_avi = container.format.name == "avi"
    expected = float(stream.frames * stream.time_base) if is_avi else (container.duration or 0) / 1e6
    if end < expected - max(MAX_MISSING_SECONDS, 2 / float(stream.average_rate or 1)):
        raise ValueError(f"it is cut short, after {end:.1f} of {expected:.1f} seconds.")


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[Any]:
    import av

    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty.")
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options={"format_whitelist": DEMUXERS}) as container,
        ):
            if not container.streams.video:
                raise ValueError("it has no video stream, only sound or subtitles.")
            container.streams.video[0].cctx.thread_type = "AUTO"
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {path}: it is corrupt or cut short, or its format is not supported."
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the video {path}: {error}") from error


def _decode_frames(path: Path, start: float = 0) -> Iterator[tuple[float, Any]]:
    """From the last keyframe before `start`. A frame is an array, or PyAV's with its pixels' aspect ratio."""
    time = None
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        with images.open_image(path) as file:
            for image in ImageSequence.Iterator(file):
                yield (time := time or 0.0), images.convert_image(image)
                time += image.info.get("duration", 0) / 1000 or DEFAULT_FRAME_SECONDS
        return
    # A container without an index, such as MPEG-TS, seeks to a position whose next keyframe may be too late.
    for lead in (1, 10, 60, math.inf):
        with _open_video(path) as stream:
            origin, aspect_ratio = stream.start_time or 0, float(stream.sample_aspect_ratio or 1)
            if is_sought := start - lead >= MIN_SEEK_SECONDS - 1:
                stream.container.seek(origin + int((start - lead) / stream.time_base), stream=stream)
            for frame in (
                x for packet in _read_packets(stream) for x in packet.decode() if x.pts is not None
            ):
                seconds = float((frame.pts - origin) * stream.time_base)
                if time is None and is_sought and seconds > start + TIME_TOLERANCE:
                    break
                yield (time := seconds), (frame, aspect_ratio)
            if time is not None:
                return
            if not is_sought:
                raise ValueError("it has no frames.")


def _convert_frame(source: Any, size: Size | None, rule: str | None) -> np.ndarray:
    """A frame as a player shows it."""
    if isinstance(source, np.ndarray):
        return images.resize(source, size, rule) if rule else source
    frame, aspect_ratio = source
    width, height = frame.width * aspect_ratio, frame.height
    # FFmpeg shrinks a frame while it converts its colours, which leaves Pillow few pixels.
    scale = min(1, 2 * max(size) / min(width, height)) if size else 1
    pixels = frame.to_ndarray(
        format="rgb24", interpolation="AREA", width=round(scale * width), height=round(scale * height)
    )
    if matrix := frame.side_data.get("DISPLAYMATRIX"):  # maps (x, y) to (a x + c y, b x + d y)
        a, b, _, c, d = np.frombuffer(bytes(matrix), "int32")[:5].tolist()
        pixels, x, y = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        pixels = pixels[:: -1 if y < 0 else 1, :: -1 if x < 0 else 1]
    return images.resize(pixels, size, rule) if rule else pixels
