"""Finding one hand in a picture, and tracking it through a video."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from caps_keras import skeleton
from caps_keras.datasets.hands import networks

PALM_SIDE, LANDMARK_SIDE = 192, 224
# The detector's anchors: 2 in each cell of a 24x24 grid, and then 6 in each of a 12x12 grid.
ANCHORS = np.concatenate(
    [
        ((np.mgrid[:n, :n].reshape(2, -1).T @ [1j, 1] + 0.5 + 0.5j) / n).repeat(k)
        for n, k in ((24, 2), (12, 6))
    ]
)
# The detector only proposes. The landmark network decides, in the crop around its first estimate.
MIN_PALM_LOGIT, CERTAIN_PALM_LOGIT, MIN_FIRST_PRESENCE, MIN_PRESENCE = -2, 0.5, 0.5, 0.75
# A face can be a better proposal than the hand beside it.
PALMS_PER_VIEW, MAX_PROPOSALS = 2, 6
# A crop whose centre is darker than this is amplified.
MIN_LEVEL = 100
# MediaPipe divides the network's depths by this, and so do the published tables of landmarks.
DEPTH_SCALE = 0.4
# The landmarks that do not move much when the fingers bend.
STABLE_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]


class View(NamedTuple):
    """A square to search, in units of the picture's longer side. A tinted picture has the hue of skin."""

    offset: complex = 0
    side: float = 1
    is_tinted: bool = False


# The whole picture; a margin for a tight crop; both for grey or coloured light; quarters for a small hand.
VIEWS = (
    *(View(0, side, is_tinted) for is_tinted in (False, True) for side in (1, 1.8)),
    *(View(x + y * 1j, 0.6) for x in (-0.2, 0.2) for y in (-0.15, 0.15)),
)


class Square(NamedTuple):
    """A turned square of a picture. Points are complex: x + iy. `axis` runs along its top edge."""

    centre: complex
    axis: complex

    def crop_image(self, image: Image.Image, side: int) -> np.ndarray:
        if (factor := int(abs(self.axis) / side / 1.5)) > 1:  # the warp does not antialias
            return Square(self.centre / factor, self.axis / factor).crop_image(image.reduce(factor), side)
        step, corner = self.axis / side, self.to_picture(0)
        matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
        return np.asarray(
            image.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        )

    def to_picture(self, points: Any) -> Any:
        """From the square's coordinates, which run from 0 to 1."""
        return self.centre + self.axis * (points - 0.5 - 0.5j)


def find_hand(picture: np.ndarray, views: Iterable[View] = VIEWS) -> np.ndarray:
    """The landmarks of the most certain hand in a uint8 RGB `picture`, in its pixels."""
    return _search_views(picture, views)[0]


def _search_views(picture: np.ndarray, views: Iterable[View]) -> tuple[np.ndarray, bool]:
    """Also whether the hand was found in the tinted picture."""
    get_image = functools.cache(functools.partial(_convert_picture, picture))
    for square, is_tinted in itertools.islice(_propose_palms(get_image, views), MAX_PROPOSALS):
        image = get_image(is_tinted)
        if skeleton.has_hand(rough := _locate_landmarks(image, square, MIN_FIRST_PRESENCE)):
            # The mean for the hand and its mirror image, in a better crop, has less noise.
            pair = np.array([_locate_landmarks(image, _enclose_hand(rough), mirror=x) for x in (False, True)])
            if skeleton.has_hand(pair).all():
                return pair.mean(0), is_tinted
    return np.zeros(skeleton.SHAPE, "float32"), False


def _propose_palms(
    get_image: Callable[[bool], Image.Image], views: Iterable[View]
) -> Iterator[tuple[Square, bool]]:
    """The certain ones after each two views, and at last the others, the best first."""
    proposals: list[tuple[float, Square, bool]] = []
    for batch in itertools.batched(views, 2):
        for offset, side, is_tinted in batch:
            length = max((image := get_image(is_tinted)).size)
            view = Square(complex(*image.size) / 2 + length * offset, length * side)
            proposals += [(logit, square, is_tinted) for logit, square in _detect_palms(image, view)]
        proposals.sort(key=lambda proposal: proposal[0], reverse=True)
        while proposals and proposals[0][0] >= CERTAIN_PALM_LOGIT:
            yield proposals.pop(0)[1:]
    yield from (proposal[1:] for proposal in proposals)


class HandTracker:
    """Crops each frame around the last frame's hand, and runs the detector only when that is lost."""

    def __init__(self) -> None:
        self._landmarks, self._is_tinted = np.zeros(skeleton.SHAPE, "float32"), False
        self._views: Iterable[View] = VIEWS
        self._other_views = itertools.cycle(VIEWS[1:])

    def track_hand(self, frame: np.ndarray) -> np.ndarray:
        """As `find_hand`. While there is no hand, successive frames share the search."""
        if skeleton.has_hand(self._landmarks):
            image, self._views = _convert_picture(frame, self._is_tinted), VIEWS
            self._landmarks = _locate_landmarks(image, _enclose_hand(self._landmarks), thread_count=2)
        if not skeleton.has_hand(self._landmarks):
            self._landmarks, self._is_tinted = _search_views(frame, self._views)
            self._views = VIEWS[0], next(self._other_views)
        return self._landmarks


def _convert_picture(picture: np.ndarray, is_tinted: bool) -> Image.Image:
    image = Image.fromarray(picture)
    return ImageOps.colorize(image.convert("L"), "black", "#fff4ec", "#a87462") if is_tinted else image


def _brighten(crop: np.ndarray) -> np.ndarray:
    margin = len(crop) // 3
    gain = MIN_LEVEL / max(MIN_LEVEL / 5, float(crop[margin:-margin:4, margin:-margin:4].mean()))
    return (gain * np.arange(256)).clip(0, 255).astype("uint8").take(crop) if gain > 1 else crop


def _detect_palms(image: Image.Image, view: Square) -> Iterator[tuple[float, Square]]:
    """Each palm's logit, and the square around its hand."""
    boxes, logits = networks.run_network(networks.PALM, _brighten(view.crop_image(image, PALM_SIDE)))
    # Each row is the box's centre, its size, and seven keypoints.
    values, logits = (boxes[:, ::2] + 1j * boxes[:, 1::2]) / PALM_SIDE, logits[:, 0]
    points, sizes = values + ANCHORS[:, None], values[:, 1].real
    for _ in range(PALMS_PER_VIEW):
        if (logit := float(logits[best := logits.argmax()])) < MIN_PALM_LOGIT or sizes[best] <= 0:
            return
        distances = abs(points[:, 0] - points[best, 0]) / sizes[best]
        is_same = (distances < 1 / 3) & (logits >= min(0, logit - 0.5))
        centre, _, wrist, _, knuckle = view.to_picture(points[is_same, :5].mean(0))
        up = np.exp(1j * np.angle(knuckle - wrist)) * sizes[is_same].mean() * abs(view.axis)
        yield logit, Square(centre + up / 2, 2.6j * up)
        logits = np.where(distances < 1, -np.inf, logits)


def _enclose_hand(landmarks: np.ndarray) -> Square:
    points = landmarks[:, :2] @ [1, 1j]
    direction = 1j * np.exp(1j * np.angle(points[[5, 9, 9, 13]].mean() - points[0]))
    turned = points[STABLE_LANDMARKS] / direction
    low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
    size = high - low
    return Square(
        ((low + high) / 2 - 0.1j * size.imag) * direction, 2 * max(size.real, size.imag, 1) * direction
    )


def _locate_landmarks(
    image: Image.Image,
    square: Square,
    min_presence: float = MIN_PRESENCE,
    mirror: bool = False,
    thread_count: int = 1,
) -> np.ndarray:
    crop = _brighten(square.crop_image(image, LANDMARK_SIDE))
    values, presence, *_ = networks.run_network(
        networks.LANDMARKS, crop[:, ::-1] if mirror else crop, thread_count
    )
    x, y, z = values.reshape(skeleton.SHAPE).T / LANDMARK_SIDE
    points = square.to_picture((1 - x if mirror else x) + 1j * y)
    landmarks = np.stack([points.real, points.imag, z * abs(square.axis) / DEPTH_SCALE], axis=1)
    return np.asarray(landmarks * (presence[0] >= min_presence), "float32")
