"""What the page shows for one frame or photo."""

import dataclasses
import threading

import numpy as np

from caps_keras.inference.predictor import Predictor

# The side of the guide box, as a share of the frame's shorter side.
GUIDE_FRACTION = 0.8
# The central squares of an upload that are tried, besides the whole of it.
UPLOAD_FRACTIONS = (1, GUIDE_FRACTION, 0.6)
TOP_K = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Recognition:
    """`crop` is what the model saw. `couplings` is a map from 0 to 1, over the same area."""

    classes: list[tuple[str, float]]
    is_known: bool
    crop: np.ndarray
    reconstruction: np.ndarray | None = None
    couplings: np.ndarray | None = None

    @property
    def label(self) -> str | None:
        return self.classes[0][0] if self.is_known else None


class Recognizer:
    """Scores crops of an image and their mirror images, and keeps the one nearest to the training images.

    A mirrored camera, a left hand and a hand that fills only the centre then need no setting.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self._lock = predictor, threading.Lock()

    def recognize_frame(self, frame: np.ndarray) -> Recognition:
        """Of the whole frame, as `predict` would see it, and of the guide box."""
        return self._recognize_views([frame, crop_center(frame, GUIDE_FRACTION)], explain=True)

    def recognize_upload(self, image: np.ndarray, explain: bool = True) -> Recognition:
        return self._recognize_views([image, *(crop_center(image, x) for x in UPLOAD_FRACTIONS)], explain)

    def _recognize_views(self, crops: list[np.ndarray], explain: bool) -> Recognition:
        predictor, model = self.predictor, self.predictor.model
        views = np.stack([model.preprocessor.convert_image(crop) for crop in crops])
        views = np.concatenate([views, views[:, :, ::-1]])
        with self._lock:  # a model's compiled functions are built on first use
            scores, distances = predictor.predict_images(views)
            index = scores.max(1).argmax() if distances is None else distances.argmin()
            is_known = distances is None or bool(distances[index] <= 1)
            can_explain = explain and model.has_capsules
            explanation = model.explain(views[index]) if can_explain else (None, None)
        return Recognition(
            next(predictor.rank_classes(scores[[index]], TOP_K)), is_known, views[index], *explanation
        )


def crop_center(image: np.ndarray, fraction: float) -> np.ndarray:
    height, width, _ = image.shape
    side = max(1, round(fraction * min(height, width)))
    top, left = (height - side) // 2, (width - side) // 2
    return image[top : top + side, left : left + side]
