"""The page's events, as functions from a frame or an upload to HTML."""

import dataclasses
import time
from pathlib import Path

import numpy as np
from PIL import Image

from caps_keras.app.recognizer import Recognition, Recognizer
from caps_keras.datasets.decoding import video
from caps_keras.errors import InputError
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.segments import Row, Speller, is_alphabet, merge_segments
from caps_keras.reports import html

MAX_UPLOAD_MEGABYTES, MAX_VIDEO_SECONDS, VIDEO_FPS = 200, 300, 5


class Handlers:
    def __init__(self, predictor: Predictor) -> None:
        self.recognizer, self.spells = Recognizer(predictor), is_alphabet(predictor.task.class_names)
        # The recognizer crops an image before it resizes it.
        self._decoder = dataclasses.replace(predictor.model.preprocessor, size=None, channels=None)

    def process_frame(self, frame: np.ndarray, speller: Speller) -> str:
        recognition = self.recognizer.recognize_frame(frame)
        speller.add_frame(recognition.label, time.monotonic())
        return self._render_result(recognition, speller)

    def process_upload(self, file: str | Path) -> str:
        """A file that cannot be read gives a message."""
        path = Path(file)
        try:
            if video.is_video(path):
                return self._process_video(path)
            image = self._decoder.read_file(path)
            return self._render_result(self.recognizer.recognize_upload(image))
        except InputError as error:
            return html.render_page("result.html", error=str(error).replace(str(path), path.name))

    def _process_video(self, path: Path) -> str:
        if (duration := max(video.list_frame_times(path))) > MAX_VIDEO_SECONDS:
            raise InputError(
                f"{path} lasts {duration:,.0f} s, and the limit is {MAX_VIDEO_SECONDS} s. "
                "`caps-keras predict` takes videos of any length."
            )
        speller, rows = Speller(), []
        for seconds, frame in self._decoder.read_video(path, VIDEO_FPS):
            recognition = self.recognizer.recognize_upload(frame, explain=False)
            speller.add_frame(recognition.label, seconds)
            rows.append(Row(path.name, *recognition.classes[0], recognition.is_known, seconds))
        text = speller.text if self.spells else None
        return html.render_page("result.html", segments=list(merge_segments(rows)), text=text)

    def _render_result(self, recognition: Recognition, speller: Speller | None = None) -> str:
        pictures = {"What the model sees": recognition.crop, "Reconstruction": recognition.reconstruction}
        if recognition.couplings is not None:
            height, width, _ = recognition.crop.shape
            weights = Image.fromarray(recognition.couplings).resize(
                (width, height), Image.Resampling.BILINEAR
            )
            pictures["Couplings to the winning class"] = recognition.crop * (
                0.15 + 0.85 * np.asarray(weights)[..., None]
            )
        return html.render_page(
            "result.html",
            recognition=recognition,
            pictures={caption: x for caption, x in pictures.items() if x is not None},
            text=speller.text if speller and self.spells else None,
        )
