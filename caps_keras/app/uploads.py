"""The result for an uploaded photo or video."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from caps_keras.app.recognizer import ImageRecognizer
from caps_keras.datasets import Preprocessor
from caps_keras.datasets.decoding import images, video
from caps_keras.datasets.hands.preprocessor import PICTURE_SIDE
from caps_keras.errors import InputError
from caps_keras.inference.segments import Row, Speller, apply_keys, is_alphabet, merge_segments
from caps_keras.reports.data_urls import encode_data_url

MAX_UPLOAD_MEGABYTES, MAX_VIDEO_SECONDS, VIDEO_FPS = 200, 300, 10
PREVIEW_SIDE = 320


@contextlib.contextmanager
def store_upload(content: bytes, name: str) -> Iterator[Path]:
    """A temporary file with the suffix of the user's `name`. Errors have `name` in place of its path."""
    suffix = "".join(filter(str.isalnum, name.rpartition(".")[2]))[:8]
    with tempfile.TemporaryDirectory(prefix="caps-keras-") as directory:
        (path := Path(directory, f"upload.{suffix}")).write_bytes(content)
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from None


def process_upload(recognizer: ImageRecognizer, path: Path) -> dict[str, Any]:
    """Raises `InputError` if the file cannot be read."""
    # The recognizer crops an image before it resizes it.
    decoder = Preprocessor(None, **recognizer.predictor.model.preprocessor.get_read_options())
    if video.is_video(path):
        return _process_video(recognizer, decoder, path)
    image = _shrink_image(decoder.read_file(path), 2 * PICTURE_SIDE)
    return recognizer.recognize_photo(image).to_json() | {
        "preview": encode_data_url(_shrink_image(image, PREVIEW_SIDE))
    }


def _shrink_image(image: Any, side: int) -> Any:
    scale = min(1, side / max(image.shape[:2]))
    return images.resize(
        image, (max(1, round(scale * image.shape[0])), max(1, round(scale * image.shape[1])))
    )


def _process_video(recognizer: ImageRecognizer, decoder: Preprocessor, path: Path) -> dict[str, Any]:
    times = sorted(video.list_frame_times(path))
    if times[-1] > MAX_VIDEO_SECONDS:
        raise InputError(
            f"{path} lasts {times[-1]:,.0f} s, and the limit is {MAX_VIDEO_SECONDS} s. "
            "`caps-keras predict` takes videos of any length."
        )
    recognize_frame, speller, rows, keys = recognizer.create_stream(explain=False), Speller(), [], []
    for seconds, frame in decoder.read_video(path, VIDEO_FPS):
        recognition = recognize_frame(frame)
        keys.append(speller.add_frame(recognition.label, seconds))
        rows.append(Row(path.name, *recognition.classes[0], recognition.is_known, seconds))
    end = 2 * times[-1] - times[-2:][0]  # the last frame is taken to last as long as the one before it
    keys.append(speller.add_frame(None, end))
    segments = list(merge_segments(rows))
    ends = [*(segment.start for segment in segments[1:]), end]
    return {
        "segments": [
            (x.label, x.start, x_end, x.score if x.is_known else None)
            for x, x_end in zip(segments, ends, strict=True)
        ],
        "text": apply_keys(keys) if is_alphabet(recognizer.predictor.task.class_names) else None,
    }
