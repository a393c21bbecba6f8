"""Where in an image a model found its best class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from caps_keras import skeleton
from caps_keras.inference.predictor import Predictor, rescale_maps

# Pictures are enlarged to at least this side, and a hand's skeleton is drawn at it.
MIN_SIDE = 224


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """An item of the result of `explain`. The maps run from 0 to 1, and cover the whole of `image`.

    Attributes:
        name: The image's path, or its index in memory.
        label: The class with the highest `score`, which the maps are for.
        image: (height, width, channels), as the model's preprocessor resized it.
        grad_cam: (rows, columns). A hand model gives (20,): a value for each bone.
        couplings: The same for the couplings to that class's capsule, or None if they have no grid.
        landmarks: (21, 3) for a hand model.

    Examples:
        `caps_keras.explain("run", "photo.jpg")[0].draw().save("maps.png")`
    """

    name: str
    label: str
    score: float
    image: np.ndarray = dataclasses.field(repr=False)
    grad_cam: np.ndarray = dataclasses.field(repr=False)
    couplings: np.ndarray | None = dataclasses.field(default=None, repr=False)
    landmarks: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def draw_maps(self) -> dict[str, np.ndarray]:
        """An RGB picture for each map, by caption: over the image, or as the widths of a hand's bones."""
        maps = {
            k: x for k, x in {"Grad-CAM": self.grad_cam, "Couplings": self.couplings}.items() if x is not None
        }
        if self.landmarks is None:
            return {caption: _overlay_map(self._draw_image(), x) for caption, x in maps.items()}
        return {caption: skeleton.draw_skeleton(self.landmarks, MIN_SIDE, x) for caption, x in maps.items()}

    def draw(self) -> Image.Image:
        """The image, its Grad-CAM and its coupling map, side by side."""
        return Image.fromarray(np.hstack([self._draw_image(), *self.draw_maps().values()]))

    def _draw_image(self) -> np.ndarray:
        height, width, channels = self.image.shape
        scale = (
            MIN_SIDE / max(height, width)
            if self.landmarks is not None
            else -(-MIN_SIDE // max(height, width))
        )
        rgb = Image.fromarray(self.image[..., np.arange(3).clip(0, channels - 1)])
        return np.asarray(rgb.resize((round(scale * width), round(scale * height))))


def explain_images(predictor: Predictor, images: np.ndarray, names: Sequence[str]) -> list[Explanation]:
    """For one batch of pictures at the size of the predictor's Keras model."""
    from caps_keras.inference.scoring import compute_maps

    model = predictor.model
    inputs = model.preprocessor.convert_images(images)[:]
    maps = compute_maps(model, inputs)
    ranked = predictor.rank_classes(predictor.calibrate_scores(maps["scores"]), top_k=2)
    couplings = rescale_maps(maps["couplings"]) if "couplings" in maps else [None] * len(images)
    return [
        Explanation(
            name,
            label,
            float(score),
            image,
            grad_cam / max(grad_cam.max(), 1e-30),
            couplings[n],
            inputs[n] if model.has_hand_stage else None,
        )
        for n, (name, ((label, score), *_), image, grad_cam) in enumerate(
            zip(names, ranked, images, maps["grad_cam"], strict=True)
        )
    ]


def _overlay_map(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    from matplotlib import colormaps

    enlarged = Image.fromarray(values.astype("float32")).resize(image.shape[1::-1], Image.Resampling.BILINEAR)
    colors = colormaps["inferno"](np.asarray(enlarged), bytes=True)[..., :3]
    return np.asarray(0.45 * image.mean(-1, keepdims=True) + 0.55 * colors, "uint8")
