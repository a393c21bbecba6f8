import numpy as np
import pytest
from scipy import io

from caps_keras import InputError, datasets
from caps_keras.datasets.generated import affnist

pytestmark = pytest.mark.one_backend


@pytest.fixture(autouse=True)
def small_mnist(monkeypatch):
    monkeypatch.setattr(affnist, "load_tfds", lambda *_: datasets.load("sample", per_class=6))


def test_generated_images_are_noted_and_deterministic():
    data = datasets.load("affine_mnist")
    assert data.image_shape == (40, 40, 1) and "generated" in data.notes[0]
    assert data.digest() == datasets.load("affine_mnist").digest()
    assert np.array_equal(data.part("train").images[:, 6:34, 6:34], affnist.load_tfds().part("train").images)


def test_a_bar_is_not_clipped_within_the_published_ranges():
    bars = np.zeros((500, 28, 28, 1), "uint8")
    bars[:, 12:16, 4:24] = 255
    moved = affnist.transform_digits(bars)[..., 0] / 255
    areas = moved.sum((1, 2)) / 80
    assert 0.62 < areas.min() < 0.72 and 1.33 < areas.max() < 1.46
    assert all(moved[:, edge].any() and moved[:, :, edge].any() for edge in (1, -2))
    slopes = [np.degrees(np.arctan(np.polyfit(*np.nonzero(bar > 0.5)[::-1], 1)[0])) for bar in moved]
    assert 17 < np.abs(slopes).max() < 32


def test_the_official_files_are_read_row_by_row(tmp_path):
    columns = np.zeros((1600, 3), "uint8")
    columns[2 * 40 + 7] = 255
    for name in ("1.mat", "2.mat"):
        io.savemat(tmp_path / name, {"affNISTdata": {"image": columns, "label_int": np.uint8([[4, 0, 9]])}})
    test = datasets.load(tmp_path).part("test")
    assert test.labels.tolist() == [4, 0, 9] * 2 and not test.notes
    assert np.argwhere(test.images[0]).tolist() == [[2, 7, 0]]
    io.savemat(tmp_path / "other.mat", {"X": columns})
    with pytest.raises(InputError, match=r"other\.mat is not an affNIST file"):
        datasets.load(tmp_path / "other.mat")
