import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import draw_pixels

from caps_keras import InputError, datasets

pytestmark = pytest.mark.one_backend
IMAGES, LABELS = draw_pixels(6, 8, 8), np.arange(6, dtype="uint8") % 2


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.mark.parametrize("is_directory", [False, True])
def test_npy_pairs_and_idx_files_are_read(tmp_path, is_directory):
    for name in ("npy", "idx"):
        (tmp_path / name).mkdir()
    for name, array in {"X": IMAGES, "Y": LABELS}.items():
        np.save(tmp_path / "npy" / name, array)
    for part in ("train", "t10k"):
        (tmp_path / f"idx/{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(IMAGES)))
        (tmp_path / f"idx/{part}-labels.idx1-ubyte").write_bytes(encode_idx(LABELS))
    for file in (tmp_path / "npy/X.npy", tmp_path / "idx/train-images-idx3-ubyte.gz"):
        data = datasets.load(file.parent if is_directory else file)
        assert (data.part("train").images[..., 0] == IMAGES).all() and (data.labels[:6] == LABELS).all()
    assert len(data.part("test")) == 6


def test_a_header_that_declares_more_than_the_file_holds_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x_train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (2**21, 64, 64)}
        )
    with pytest.raises(InputError, match="declares the shape"):
        datasets.load(tmp_path / "a.npz")


@pytest.mark.parametrize("values", [["007", "7"], [0.3, 0.7], ["cat", "dog"], [2, 10], ["2", "10"]])
@pytest.mark.parametrize(
    "convert", [pd.Series, lambda x: np.array(x, object), lambda x: pd.Series(x, dtype="category")]
)
def test_labels_are_read_as_in_a_table(values, convert):
    data = datasets.load((IMAGES, convert(values * 3)))
    assert [data.class_names[n] for n in data.labels] == list(map(str, values * 3))


def test_a_missing_label_is_an_error():
    with pytest.raises(InputError, match="missing label"):
        datasets.load((IMAGES, pd.Series(["a", "b", None] * 2)))


@pytest.mark.parametrize("shape", [(256,), (256, 1), (128, 9), (12, 12, 12), (16, 32, 32), (8, 16, 16, 1)])
def test_signals_and_volumes_are_not_images(shape):
    with pytest.raises(InputError, match="1-D and 3-D examples"):
        datasets.load((np.zeros((6, *shape), "float32"), LABELS))


def test_deep_values_get_all_the_levels():
    values = np.random.default_rng(0).integers(1289, 4400, (6, 9, 9, 30), "uint16")
    data = datasets.load((values, LABELS))
    assert data.pixel_range == (1289, 4399) and len(np.unique(data.images)) == 256
    assert datasets.load((values, LABELS), legacy_range=True).pixel_range == (0, 16383)
