"""The 21 landmarks of a hand, and the 20 bones between them.

Landmarks are (21, 3): x to the right, y down and z away from the camera, in one unit. They are all 0 where
there is no hand. Landmark 0 is the wrist, and each finger then has four, from its base to its tip.
"""

import numpy as np
from PIL import Image, ImageDraw

SHAPE = (21, 3)
FINGERS = ("thumb", "index", "middle", "ring", "little")
# Bone n ends in landmark n + 1, and starts in this one.
BONE_STARTS = tuple(n if n % 4 else 0 for n in range(20))
COLOURS = ("#ff6b6b", "#ffd43b", "#51cf66", "#4dabf7", "#cc5de8")
NO_HAND = "no hand"


def has_hand(landmarks: np.ndarray) -> np.ndarray:
    """For landmarks (..., 21, 3)."""
    return np.asarray(landmarks.any((-2, -1)))


def draw_skeleton(landmarks: np.ndarray, side: int = 128, weights: np.ndarray | None = None) -> np.ndarray:
    """An RGB picture that the hand fills. `weights` (20,), from 0 to 1, set the bones' widths."""
    low, high = landmarks[:, :2].min(0), landmarks[:, :2].max(0)
    points = side * (0.5 + 0.85 * (landmarks[:, :2] - (low + high) / 2) / max((high - low).max(), 1e-6))
    draw = ImageDraw.Draw(image := Image.new("RGB", (side, side), "#212529"))
    for bone, start in enumerate(BONE_STARTS):
        width = round(side / 40 * (1 if weights is None else 0.3 + 2.5 * weights[bone]))
        draw.line(points[[start, bone + 1]].ravel().tolist(), COLOURS[bone // 4], max(1, width))
    return np.asarray(image)
