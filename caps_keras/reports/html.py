"""Self-contained HTML pages from the templates beside this file. Every value is escaped."""

import base64
import functools
import io
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from caps_keras.reports.figures import select_display_channels


def encode_data_url(image: np.ndarray | Figure) -> str:
    """A figure, or an image (height, width, channels) of 0 to 255, as a PNG for `src`."""
    png = io.BytesIO()
    if isinstance(image, Figure):
        image.savefig(png, format="png", dpi=130)
    else:
        Image.fromarray(np.round(select_display_channels(image)).astype("uint8")).save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def render_page(template: str, **values: Any) -> str:
    return _create_environment().get_template(template).render(values)


@functools.cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("caps_keras.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["data_url"] = encode_data_url
    environment.filters["percent"] = lambda x: "-" if np.isnan(x) else f"{x:.1%}"
    return environment
