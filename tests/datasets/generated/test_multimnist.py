import numpy as np
import pytest

from caps_keras import datasets
from caps_keras.datasets.generated import multimnist

pytestmark = pytest.mark.one_backend


def test_each_image_has_two_classes_from_its_own_part(monkeypatch):
    # A digit is one pixel, whose value gives its part: 1 for training and 100 for test.
    digits, labels = np.zeros((30, 28, 28, 1), "uint8"), np.arange(30) % 10
    digits[:, 0, 0] = 1
    arrays = {"x_train": digits, "y_train": labels, "x_test": 100 * digits, "y_test": labels}
    monkeypatch.setattr(multimnist, "load_tfds", lambda *_: datasets.load(arrays))
    data = datasets.load("multimnist")
    assert data.image_shape == (36, 36, 1) and data.digest() == datasets.load("multimnist").digest()
    assert (data.labels.sum(1) == 2).all()
    assert data.part("train").images.sum((1, 2, 3)).tolist() == [2] * 120
    assert data.part("test").images.sum((1, 2, 3)).tolist() == [200] * 60
    assert [set(axis) for axis in data.images.nonzero()[1:3]] == [set(range(9))] * 2


def test_overlapping_pixels_saturate():
    digits = np.full((2, 28, 28, 1), [[[[200]]], [[[100]]]], "uint8")
    images, labels = multimnist.overlay_digits(digits, np.arange(2), 5, np.random.default_rng(0))
    assert set(np.unique(images)) == {0, 100, 200, 255}
    assert labels.tolist() == [[0, 1], [1, 0]] * 5
