"""What the page shows for one frame or photo."""

import dataclasses
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from caps_keras import skeleton
from caps_keras.datasets.hands import finder
from caps_keras.inference.predictor import Predictor
from caps_keras.reports.data_urls import encode_data_url

# The side of the guide box, as a share of the frame's shorter side.
GUIDE_FRACTION = 0.8
# The central squares of an upload that are tried, besides the whole of it.
UPLOAD_FRACTIONS = (1, GUIDE_FRACTION, 0.6)
TOP_K, PICTURE_SIDE = 3, 96


@dataclasses.dataclass(frozen=True, eq=False)
class Recognition:
    """`pictures` are by caption. `landmarks` are the hand's (x, y), as fractions of the frame's sides."""

    classes: list[tuple[str, float]]
    is_known: bool
    pictures: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    landmarks: np.ndarray | None = None

    @property
    def label(self) -> str | None:
        return self.classes[0][0] if self.is_known else None

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "classes": [(name, float(score)) for name, score in self.classes if not np.isnan(score)],
            "has_input": self.classes[0][0] != skeleton.NO_HAND or self.is_known,
            "pictures": {caption: encode_data_url(x) for caption, x in self.pictures.items()},
            "landmarks": None if self.landmarks is None else self.landmarks.round(4).tolist(),
        }


class ImageRecognizer:
    """Scores crops of an image and their mirror images, and keeps the one nearest to the training images.

    A mirrored camera, a left hand and a hand that fills only the centre then need no setting.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self._lock = predictor, threading.Lock()

    def predict_file(self, path: Path, top_k: int) -> dict[str, Any]:
        """What `predict` gives for an image file, as JSON. Raises `InputError`."""
        inputs = self.predictor.model.preprocessor.read_file(path)[None]
        with self._lock:
            scores, distances = self.predictor.predict_inputs(inputs)
        ranked = next(self.predictor.rank_classes(scores, top_k))
        return {
            "predictions": [{"label": name, "score": float(x)} for name, x in ranked if not np.isnan(x)],
            "is_known": None if distances is None else bool(distances[0] <= 1),
        }

    def recognize_photo(self, image: np.ndarray) -> Recognition:
        return self._recognize_views([image, *(crop_center(image, x) for x in UPLOAD_FRACTIONS)], True)

    def create_stream(self, explain: bool = True) -> Callable[[np.ndarray], Recognition]:
        """For the frames of one camera or video: the whole frame, as `predict` sees it, and the guide box."""
        return lambda frame: self._recognize_views([frame, crop_center(frame, GUIDE_FRACTION)], explain)

    def _recognize_views(self, crops: list[np.ndarray], explain: bool) -> Recognition:
        model = self.predictor.model
        views = np.stack([model.preprocessor.convert_image(crop) for crop in crops])
        recognition, view, (reconstruction, couplings) = self._select_input(
            np.concatenate([views, views[:, :, ::-1]]), explain
        )
        pictures = {"What the model sees": view, "Reconstruction": reconstruction}
        if couplings is not None:
            weights = Image.fromarray(couplings).resize(view.shape[1::-1], Image.Resampling.BILINEAR)
            pictures["Couplings to the winning class"] = view * (0.15 + 0.85 * np.asarray(weights)[..., None])
        return dataclasses.replace(recognition, pictures={k: x for k, x in pictures.items() if x is not None})

    def _select_input(self, inputs: np.ndarray, explain: bool) -> tuple[Recognition, np.ndarray, Any]:
        """The best of `inputs`, with its recognition and the model's explanation."""
        predictor = self.predictor
        with self._lock:  # a model's compiled functions are built on first use
            scores, distances = predictor.predict_inputs(inputs)
            index = scores.max(1).argmax() if distances is None else distances.argmin()
            views = predictor.compute_views(inputs[[index]]) if explain else {}
        explanation = [views[name][0] if name in views else None for name in ("reconstruction", "couplings")]
        is_known = bool(scores[index].any() if distances is None else distances[index] <= 1)
        return (
            Recognition(next(predictor.rank_classes(scores[[index]], TOP_K)), is_known),
            inputs[index],
            explanation,
        )


class HandRecognizer(ImageRecognizer):
    """Scores the landmarks of a hand anywhere in the image."""

    def recognize_photo(self, image: np.ndarray) -> Recognition:
        return self._recognize_hand(finder.find_hand(image), image, True)

    def create_stream(self, explain: bool = True) -> Callable[[np.ndarray], Recognition]:
        tracker = finder.HandTracker()
        return lambda frame: self._recognize_hand(tracker.track_hand(frame), frame, explain)

    def _recognize_hand(self, landmarks: np.ndarray, image: np.ndarray, explain: bool) -> Recognition:
        recognition, _, (reconstruction, couplings) = self._select_input(landmarks[None], explain)
        if not skeleton.has_hand(landmarks):
            return recognition
        pictures = {}
        if couplings is not None:
            pictures["Thick bones decided"] = skeleton.draw_skeleton(landmarks, PICTURE_SIDE, couplings)
        if reconstruction is not None:
            pictures["Reconstruction"] = skeleton.draw_skeleton(reconstruction, PICTURE_SIDE)
        return dataclasses.replace(
            recognition, pictures=pictures, landmarks=landmarks[:, :2] / image.shape[1::-1]
        )


def create_recognizer(predictor: Predictor) -> ImageRecognizer:
    """Compiled, so that the first frame is as quick as the others."""
    recognizer = (HandRecognizer if predictor.model.has_hand_stage else ImageRecognizer)(predictor)
    recognizer.create_stream()(np.zeros((8, 8, 3), "uint8"))
    return recognizer


def crop_center(image: np.ndarray, fraction: float) -> np.ndarray:
    height, width, _ = image.shape
    side = max(1, round(fraction * min(height, width)))
    top, left = (height - side) // 2, (width - side) // 2
    return image[top : top + side, left : left + side]
