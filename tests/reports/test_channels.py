import base64
import io
import re

import numpy as np
import pytest
from helpers import draw_pixels
from PIL import Image

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize("channel_count", [1, 2, 40])
def test_pages_and_figures_show_the_first_channels(channel_count, create_inside, render_comparison):
    image = draw_pixels(5, 6, channel_count)
    expected = np.zeros((5, 6, 3), "uint8")
    expected[..., :channel_count] = image[..., :3]
    expected = image[..., 0] if channel_count == 1 else expected
    inside = create_inside(image)

    _scores, _robustness, *pngs = re.findall(
        r'src="data:image/png;base64,([^"]+)"', render_comparison(inside)
    )
    assert len(pngs) == 8
    for png in pngs:
        np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(png))), expected)
    for axes in (*inside.reconstruction_figure().axes, *inside.tweak_figure().axes):
        np.testing.assert_allclose(255 * axes.images[0].get_array()[:5, :6], expected, atol=1e-3)
