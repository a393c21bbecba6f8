import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scenes import make_data, make_photos, make_video
from scipy.spatial.distance import cdist

from caps_keras import datasets
from caps_keras.datasets.duplicates.clusters import find_duplicates, hash_images
from caps_keras.datasets.duplicates.neighbours import find_neighbours

pytestmark = pytest.mark.one_backend
BILINEAR = Image.Resampling.BILINEAR


def encode_jpeg(image):
    image.resize((50, 50), BILINEAR).save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file).resize(image.size, BILINEAR)


def crop_image(image):
    return image.resize(image.size, BILINEAR, box=tuple(np.array([0.03, 0.1, 0.9, 0.97]) * (image.size * 2)))


EDITS = {
    "mirror": ImageOps.mirror,
    "flip": ImageOps.flip,
    "crop": crop_image,
    "rotate": lambda image: image.rotate(12, BILINEAR),
    "brighten": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "reencode": encode_jpeg,
    "combined": lambda image: (
        ImageOps.mirror(crop_image(image)).rotate(-7, BILINEAR).point(lambda x: x * 3 // 4)
    ),
}


def assert_same_grouping(actual, expected):
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_clustered_with_their_originals(edit):
    originals, sources = make_photos(120), np.arange(160) % 120
    images = [*originals, *(EDITS[edit](Image.fromarray(image)) for image in originals[:40])]
    duplicates = find_duplicates(make_data(images, sources % 2))
    assert_same_grouping(duplicates.clusters, sources)
    assert duplicates.kinds[duplicates.clusters[:120]].tolist() == ["copies"] * 40 + ["single"] * 80
    assert duplicates.conflicts == ()


def test_augmented_photos_are_not_classified_as_a_video():
    images = [edit(Image.fromarray(image)) for image in make_photos(60) for edit in EDITS.values()]
    sources = np.arange(60).repeat(len(EDITS))
    duplicates = find_duplicates(make_data(images, sources % 2))
    assert_same_grouping(duplicates.clusters, sources)
    assert set(duplicates.kinds) == {"copies"}


def test_letterbox_bars_neither_join_photos_nor_hide_copies():
    originals = [Image.fromarray(image) for image in make_photos(60, shape=(18, 32, 3))]
    images = [ImageOps.pad(image, (32, 32)) for image in (*originals, *map(crop_image, originals[:20]))]
    sources = np.arange(80) % 60
    assert_same_grouping(find_duplicates(make_data(images, sources % 2)).clusters, sources)


@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 2), (28, 32, 40)])
def test_any_shape_and_channel_count_is_supported(shape):
    originals, sources = make_photos(30, shape=shape), np.arange(40) % 30
    data = make_data([*originals, *originals[:10, :, ::-1]], sources % 2)
    assert_same_grouping(find_duplicates(data).clusters, sources)


@pytest.mark.parametrize("labels", [np.arange(2), np.array([[1, 0, 1], [1, 1, 1]])])
def test_copies_with_different_labels_are_conflicts(labels):
    originals = make_photos(20)
    images = [*originals, originals[0], originals[1, :, ::-1], originals[2]]
    conflicts = find_duplicates(make_data(images, labels[[*np.arange(20) % 2, 1, 0, 0]])).conflicts
    assert sorted(indices.tolist() for indices in conflicts) == [[0, 20], [1, 21]]


def test_the_same_shape_in_another_colour_is_no_copy():
    shapes = make_photos(10, shape=(32, 32, 1))
    images = np.concatenate([shapes * np.uint8(colour) for colour in ([1, 0, 0], [0, 1, 0])])
    assert set(find_duplicates(make_data(images, np.arange(20) // 10)).kinds) == {"single"}


def test_shuffled_frames_are_clustered_by_video():
    images = np.concatenate([*(make_video(30, seed) for seed in range(4)), make_photos(100, seed=9)])
    sources, labels = np.r_[np.arange(120) // 30, 4:104], np.arange(220) // 120
    order = np.random.default_rng(0).permutation(220)
    duplicates = find_duplicates(make_data(images[order], labels[order]))
    assert_same_grouping(duplicates.clusters, sources[order])
    assert (duplicates.kinds[duplicates.clusters] == np.where(labels[order], "single", "frames")).all()


def test_photos_on_one_shared_background_are_not_merged():
    images = make_photos(1).repeat(100, 0)
    images[:, 8:24, 8:24] = make_photos(100, seed=1, shape=(16, 16, 3))
    assert set(find_duplicates(make_data(images, np.arange(100) % 2)).kinds) == {"single"}


def test_distinct_real_photos_are_not_merged():
    duplicates = find_duplicates(datasets.load("sample").part("test"))
    assert len(duplicates.kinds) >= 970 and np.bincount(duplicates.clusters).max() <= 8


def test_thousands_of_blank_images_form_one_cluster():
    blanks = np.random.default_rng(0).integers(0, 4, (2500, 32, 32, 3), "uint8")
    blanks[:1000] = 0
    clusters = find_duplicates(make_data([*make_photos(50), *blanks], np.arange(2550) % 2)).clusters
    assert len(set(clusters[50:])) == 1 and len(set(clusters)) == 51


def test_approximate_search_agrees_with_exact_search():
    points = np.random.default_rng(0).normal(size=(5000, 4)).astype("float32")
    indices, distances = find_neighbours(points[:200], points, 5)
    expected = cdist(points[:200], points)
    assert (indices == expected.argsort(1)[:, :5]).mean() > 0.99
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), atol=0.005)


def test_hashes_are_stable():
    assert hash_images(np.zeros((1, 2, 2, 1), "uint8")).tolist() == [0xDB2FA90498613FDF]


def test_similar_silhouettes_in_a_small_class_are_not_copies(fashion):
    indices = np.concatenate([np.flatnonzero(fashion.labels == label)[:12] for label in (0, 1)])
    assert len(set(find_duplicates(fashion.take(indices)).copy_sets)) == 24
