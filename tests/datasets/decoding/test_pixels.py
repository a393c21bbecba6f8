import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import draw_pixels
from PIL import Image, ImageDraw, JpegImagePlugin

from caps_keras import InputError, datasets
from caps_keras.datasets.decoding.images import read_image, resize

pytestmark = pytest.mark.one_backend
# The second image is dark, and needs the scale of the first.
CLEAN = np.stack([np.arange(256).reshape(16, 16), np.arange(256).reshape(16, 16) // 200]).astype("uint8")
LABELS = [0, 1]


def write_classes(root, images, suffix):
    for name, image in zip("ab", images, strict=True):
        (root / name).mkdir(parents=True)
        Image.fromarray(image).save(root / name / f"1{suffix}")
    return root


def write_deep_colour_png(path, values):
    def pack_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 6, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = map(pack_chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"])
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (CLEAN / 255 * 1.0000001, None),
        (CLEAN / 255 - 1e-6, None),
        (CLEAN.astype("int64"), None),
        (CLEAN / 127.5 - 1, (-1, 1)),
        ((CLEAN / 255 * 4095).round().astype("uint16"), (0, 4095)),
        (CLEAN / 10 - 5, (-5, 20.5)),
    ],
)
def test_arrays_in_any_range_give_the_clean_pixels(images, expected):
    data = datasets.load((images, LABELS))
    assert np.array_equal(data.images[..., 0], CLEAN) and data.pixel_range == expected


def test_a_stored_range_applies_to_other_arrays():
    dark = np.full((2, 4, 4), 0.2)
    assert (datasets.load((dark, LABELS), pixel_range=[-1, 1]).images == 153).all()


@pytest.mark.parametrize(
    ("dtype", "low", "high", "suffix", "expected"),
    [
        ("uint16", 0, 1023, ".png", (0, 1023)),
        ("uint16", 0, 4095, ".tif", (0, 4095)),
        ("uint16", 0, 65535, ".pgm", (0, 65535)),
        ("uint16", 29000, 31000, ".png", (29000, 31000)),
        ("int32", -1000, 10**6, ".tif", (-1000, 10**6)),
        ("float32", 0, 255, ".tif", (0, 255)),
        ("float32", 0, 1, ".tif", None),
    ],
)
def test_files_share_one_range(dtype, low, high, suffix, expected, tmp_path):
    root = write_classes(tmp_path / "d", (low + CLEAN / 255 * (high - low)).astype(dtype), suffix)
    data = datasets.load(root)
    assert np.array_equal(data.images[..., 0], CLEAN) and data.pixel_range == expected
    assert np.array_equal(read_image(data.paths[1], None, data.resize, data.pixel_range), data.images[1])
    assert datasets.stream(root, size=4, per_class=1).pixel_range == expected


@pytest.mark.parametrize("channels", [3, 4])
def test_12_bit_colour_keeps_its_contrast(channels, tmp_path):
    for name, image in zip("ab", CLEAN, strict=True):
        colour = np.dstack([image, image // 2, image // 4]) / 255 * 4095
        values = np.dstack([colour, np.full((16, 16), 65535)])[..., :channels]
        write_deep_colour_png(tmp_path / "d" / name / "1.png", values)
    data = datasets.load(tmp_path / "d")
    assert np.array_equal(data.images, np.stack([CLEAN, CLEAN // 2, CLEAN // 4], -1))
    assert datasets.describe_images(data).to_numpy().tolist() == [[16, 16, channels, 16, 2]]


@pytest.mark.parametrize(
    "options", [{"compression": "lzw"}, {"byteorder": ">"}, {"planarconfig": "separate"}]
)
def test_16_bit_colour_tiffs_keep_their_low_bits_and_their_orientation(options, tmp_path):
    expected = draw_pixels(5, 7, 3)
    stored = np.rot90(expected).astype("uint16") + 1000
    stored = np.moveaxis(stored, -1, 0) if "planarconfig" in options else stored
    tifffile.imwrite(
        file := tmp_path / "a.tif", stored, photometric="rgb", extratags=[(274, "H", 1, 6)], **options
    )
    assert np.array_equal(read_image(file, None, "pad", (1000, 1255)), expected)


def test_files_of_another_depth_than_the_model_was_trained_on(tmp_path):
    for name, factor in {"8": np.uint8(1), "12": np.uint16(16), "16": np.uint16(257)}.items():
        Image.fromarray(CLEAN[0] * factor).save(tmp_path / f"{name}.png")
    assert np.array_equal(read_image(tmp_path / "8.png", None, "pad", (0, 4095))[..., 0], CLEAN[0])
    assert np.array_equal(read_image(tmp_path / "16.png", None, "pad", None)[..., 0], CLEAN[0])
    with pytest.raises(InputError, match=r"12\.png.*0 to 4080.*`pixel_range`"):
        read_image(tmp_path / "12.png", None, "pad", None)
    assert read_image(tmp_path / "12.png", None, legacy_decoding=True).max() == 16


def test_heic_and_avif_are_read(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    image = Image.new("RGB", (64, 64), (200, 100, 50))
    pillow_heif.from_pillow(image).save(tmp_path / "a/1.HEIC")
    image.save(tmp_path / "b/1.avif")
    data = datasets.load(tmp_path)
    assert len(data) == 2 and np.abs(data.images - np.array([200, 100, 50])).max() <= 4


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("tag_type", [2, 5])
def test_a_malformed_exif_tag_does_not_prevent_rotation(tag_type, suffix, tmp_path):
    # Orientation 6, and XResolution as text, or as a rational that is beyond the end of the data.
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, tag_type, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.new("RGB", (6, 4)).save(path := tmp_path / f"tag{suffix}", exif=exif)
    assert read_image(path, None).shape == (6, 4, 3)
    Image.new("RGB", (6, 4)).save(path, exif=b"Exif\0\0invalid data")
    assert read_image(path, None).shape == (4, 6, 3)


def draw_ellipse(width, height):
    image = Image.new("L", (width, height))
    ImageDraw.Draw(image).ellipse((0, 0, width - 1, height - 1), 255)
    return np.asarray(image)


def test_shapes_that_vary_are_padded(tmp_path):
    data = datasets.load(
        write_classes(tmp_path / "d", [draw_ellipse(64, 64), draw_ellipse(64, 32)], ".png"), 16
    )
    assert data.resize == "pad" and (data.images[:, :, 8, 0] > 127).sum(1).tolist() == [16, 8]
    assert datasets.describe_images(data).to_numpy().tolist() == [[64, 64, 1, 8, 1], [32, 64, 1, 8, 1]]
    arrays = datasets.load((np.stack([draw_ellipse(64, 32)] * 2), LABELS), 16)
    assert arrays.resize == "pad" and np.array_equal(arrays.images[0, ..., 0], data.images[1, ..., 0])
    assert datasets.describe_images(arrays).to_numpy().tolist() == [[32, 64, 1, 8, 2]]


def test_a_wide_photo_is_cropped_for_a_model_of_squares(tmp_path):
    data = datasets.load(write_classes(tmp_path / "d", [draw_ellipse(36, 36)] * 2, ".png"), 36)
    Image.fromarray(np.pad(draw_ellipse(36, 36), [(0, 0), (14, 14)])).save(tmp_path / "wide.png")
    assert data.resize == "crop"
    assert np.array_equal(read_image(tmp_path / "wide.png", (36, 36), data.resize), data.images[0])


@pytest.mark.parametrize("rule", ["pad", "crop"])
@pytest.mark.parametrize("shape", [(1, 900, 3), (900, 1, 1)])
def test_extreme_proportions_are_resized(rule, shape):
    assert resize(np.full(shape, 255, "uint8"), (8, 8), rule).shape == (8, 8, shape[2])


def test_large_jpegs_are_decoded_at_a_reduced_size(tmp_path, monkeypatch):
    image = Image.fromarray(draw_pixels(8, 8, 3)).resize((2048, 2048))
    image.save(tmp_path / "large.jpg")
    sizes, load_prepare = [], JpegImagePlugin.JpegImageFile.load_prepare
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile,
        "load_prepare",
        lambda file: (sizes.append(file.size), load_prepare(file)),
    )
    reduced, full = (read_image(tmp_path / "large.jpg", (32, 32), "stretch", None, x) for x in (False, True))
    assert sizes == [(256, 256), (2048, 2048)] and np.abs(reduced.astype(int) - full).max() <= 4
