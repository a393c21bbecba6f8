"""Images and figures as text that a page can show."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image


def encode_data_url(image: Any) -> str:
    """A matplotlib figure, an image (height, width, channels) of 0 to 255, or PNG bytes, for `src`."""
    png = io.BytesIO()
    if isinstance(image, bytes):
        png.write(image)
    elif isinstance(image, np.ndarray):
        Image.fromarray(np.round(select_display_channels(image)).astype("uint8")).save(png, "PNG")
    else:
        image.savefig(png, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def select_display_channels(image: np.ndarray) -> np.ndarray:
    """One channel as a 2-D grayscale image, or else the first three as RGB. Two channels get zero blue."""
    if image.shape[-1] == 1:
        return image[..., 0]
    return np.dstack([image, np.zeros_like(image[..., 0])])[..., :3]
