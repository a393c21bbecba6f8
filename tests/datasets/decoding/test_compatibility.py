"""Stored runs verify `ImageData.digest()`, so `legacy_decoding` must read as version 0.2.1 did."""

import numpy as np
import pytest
from helpers import draw_pixels
from PIL import Image

from caps_keras import datasets

pytestmark = pytest.mark.one_backend
# Computed by version 0.2.1, with size=(9, 7) and per_class=4: the digest, and the parts' second letters.
DIGESTS = {
    "directory": ("bb229da2e694e79e", "rrrrrae"),
    "table": ("1851dcb05ff3b3d6", "errrra"),
    "floats": ("ba5484cb4ff8c9cd", "rrrreeee"),
    "integers": ("ed17f54c1dee7bc8", "rrrr"),
    "sample": ("f4d1d53513b1dc14", "rrrrrrrr"),
}


def write_sources(root):
    """The sources by name. The files are lossless, so their pixels do not depend on an encoder."""
    rotated = Image.Exif()
    rotated[0x0112] = 6
    images = {
        "train/cafe\u0301/10.png": draw_pixels(12, 30, 3),
        "train/cafe\u0301/9.png": draw_pixels(600, 700, 3),
        "train/cafe\u0301/more/1.bmp": draw_pixels(5, 5),
        "train/1.0/alpha.png": draw_pixels(14, 11, 4),
        "train/1.0/deep.png": draw_pixels(14, 11).astype("uint16") * 16,
        "val/1.0/deep.tif": draw_pixels(14, 11).astype("uint16") * 250,
        "test/cafe\u0301/1.png": draw_pixels(9, 7, 3),
    }
    for name, image in images.items():
        (root / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / "files" / name, **({"exif": rotated} if "10" in name else {}))
    rows = [f"files/{name},{'B  b' if '.png' in name else 'b'},{name.split('/')[0]}" for name in images]
    (root / "table.csv").write_text("\n".join(["file,class,split", *rows]), encoding="utf-8")
    x, y = draw_pixels(4, 12, 20, 3), np.array(["b10", "b9", "B9", "b9"])
    np.savez(root / "floats.npz", x_train=x.astype("float32") / 283, y_train=y, x_test=x / 20, y_test=y)
    np.savez(root / "integers.npz", x_train=x[..., 0].astype("int64") // 40, y_train=[3, 1, 10, 3])
    return {
        "directory": root / "files",
        "table": root / "table.csv",
        "floats": root / "floats.npz",
        "integers": root / "integers.npz",
        "sample": "sample",
    }


def test_stretch_reads_as_the_previous_release(tmp_path):
    for name, source in write_sources(tmp_path).items():
        data = datasets.load(source, (9, 7), 4, resize="stretch", legacy_decoding=True)
        assert (data.digest(), "".join(part[1] for part in data.parts[:8])) == DIGESTS[name], name
        assert data.pixel_range is None


def test_square_arrays_are_unchanged_by_the_default_rule():
    assert (
        datasets.load("sample", 32, 4).digest() == datasets.load("sample", 32, 4, resize="stretch").digest()
    )
