import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import (
    make_data,
    make_fixed_camera,
    make_patches,
    make_photos,
    make_tracks,
    make_variants,
    make_video,
)

from caps_keras import InputError
from caps_keras.datasets import partition
from caps_keras.datasets.splitting.partitions import create_folds
from caps_keras.datasets.splitting.splits import sample_fraction

pytestmark = pytest.mark.one_backend


def count_parts(parts, keys):
    """The maximum number of parts among the images of one key."""
    return max(len(set(parts[keys == key]) - {"left out"}) for key in set(keys))


def test_the_split_is_stratified_seeded_and_complete():
    data = make_data(make_photos(221), [0] * 200 + [1] * 20 + [2])
    split = partition(data, need_test=True)
    assert np.bincount(data.labels[split.indices("test")]).tolist() == [40, 4]
    assert np.bincount(data.labels[split.indices("validation")]).tolist() == [24, 2]
    assert len(split.indices("train")) == 151 and "There is no test image of 2." in split.method
    assert (partition(data, need_test=True).parts == split.parts).all()
    assert (partition(data, seed=1, need_test=True).parts != split.parts).any()


def test_reencoded_and_relabelled_copies_share_a_part():
    def encode_jpeg(image):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return np.asarray(Image.open(file))

    originals, labels = make_photos(60), np.arange(60) % 2
    images = np.concatenate([originals, list(map(encode_jpeg, originals)), originals[:10]])
    data = make_data(images, [*labels, *labels, *(1 - labels[:10])])
    scene = np.arange(130) % 60
    assert count_parts(partition(data, need_test=True).parts, scene) == 1
    assert count_parts(partition(data, "random").parts, scene) == 2


@pytest.mark.parametrize(("video_count", "frame_count"), [(16, 12), (4, 30)])
def test_videos_are_held_out_whole(video_count, frame_count):
    videos = np.arange(2 * video_count).repeat(frame_count)
    images = np.concatenate([make_video(frame_count, seed) for seed in range(2 * video_count)])
    split = partition(make_data(images, videos // video_count), need_test=True)
    assert count_parts(split.parts, videos) == 1
    assert count_parts(split.duplicates.clusters, videos) == 1 and len(set(split.units)) == 2 * video_count
    assert "in whole se" in split.method[2] and len(split.method) == 3


def test_one_long_video_is_cut_into_two_blocks():
    images = np.concatenate([make_video(60, seed) for seed in (0, 1)])
    split = partition(make_data(images, np.arange(120) // 60))
    for is_held in (split.parts == "validation").reshape(2, 60):
        assert is_held.sum() == 9 and np.diff(is_held).sum() == 1
    for parts in split.parts.reshape(2, 60):
        gaps = np.subtract.outer(np.flatnonzero(parts == "train"), np.flatnonzero(parts == "validation"))
        assert np.abs(gaps).min() >= 3
    assert "cut, with a gap" in split.method[2] and "may therefore be too high" in split.method[-1]


@pytest.mark.parametrize("has_groups", [False, True])
def test_the_split_does_not_depend_on_order_or_names(has_groups):
    photos = make_photos(60)
    images = np.concatenate([make_video(50, 1), photos, photos[:10, :, ::-1], photos[:10]])
    labels, groups = np.repeat([0, 1, 2], [50, 45, 35]), np.arange(130) // 2
    order = np.random.default_rng(0).permutation(130)
    data = make_data(images, labels, paths=np.arange(130), groups=groups if has_groups else None)
    renamed = dataclasses.replace(
        data.take(order), paths=data.paths, groups=-groups[order] if has_groups else None
    )
    expected, actual = partition(data, need_test=True), partition(renamed, need_test=True)
    assert (actual.parts == expected.parts[order]).all() and actual.method == expected.method
    assert (actual.duplicates.clusters == expected.duplicates.clusters[order]).all()


@pytest.mark.parametrize("class_size", [5, 60])
def test_classes_of_near_identical_images_are_split_with_a_warning(class_size):
    labels = np.arange(2).repeat(class_size)
    images = make_photos(2)[labels] // 2 + np.random.default_rng(0).integers(
        0, 4, (len(labels), 32, 32, 3), "uint8"
    )
    split = partition(make_data(images, labels))
    assert np.bincount(labels[split.indices("validation")]).tolist() == [round(0.15 * class_size)] * 2
    assert (split.parts == "left out").sum() <= 4 and "may therefore be too high" in split.method[-1]


def test_a_class_of_one_augmented_photo_is_only_trained_on():
    photos = make_photos(21)
    split = partition(make_data([*photos, photos[20, :, ::-1], photos[20] // 2], [0] * 20 + [1] * 3))
    assert set(split.parts[20:]) == {"train"} and split.method[-1] == "There is no validation image of 1."


@pytest.mark.parametrize("seed", range(5))
def test_every_class_of_multi_hot_labels_is_trained_on(seed):
    labels = np.random.default_rng(seed).random((30, 20)) < 0.1
    parts = partition(make_data(make_photos(30), labels.astype("uint8")), need_test=True).parts
    assert (labels[parts == "train"].any(0) == labels.any(0)).all()
    assert set(parts) == {"train", "validation", "test"}


@settings(max_examples=10)
@given(st.integers(3, 30), st.integers(0, 100))
def test_groups_stay_together(count, seed):
    groups, labels = np.arange(180) % count, np.arange(180) // 60
    parts = partition(make_data(make_photos(180), labels, groups=groups), seed=seed, need_test=True).parts
    assert count_parts(parts, groups) == 1 and set(parts) == {"train", "validation", "test"}


def test_the_sources_parts_are_kept_and_their_copies_left_out_of_training():
    images = make_photos(40)
    images[0], images[1] = images[39], images[37, :, ::-1]
    data = make_data(images, np.arange(40) % 2, parts=np.repeat(["train", "validation"], [30, 10]))
    split = partition(data)
    assert split.parts.tolist() == [*["left out"] * 2, *["train"] * 28, *["validation"] * 10]
    assert split.method == (
        "Split: 28 train, 10 validation, 2 left out.",
        "The source's own validation images are kept as such.",
        "Found 4 images in 2 sets of copies.",
        "Labels differ within 1 set of copies.",
        "Left out 2 images too similar to an image of another part.",
    )
    assert partition(data, need_test=True).indices("test").tolist() == list(range(30, 40))
    with pytest.raises(InputError, match="group b lies in more than one split"):
        partition(dataclasses.replace(data, groups=np.repeat(["a", "b"], 20)))


def test_too_little_data_is_an_error():
    with pytest.raises(InputError, match="too few distinct"):
        partition(make_data(make_photos(2).repeat(10, 0), np.arange(20) // 10))
    with pytest.raises(InputError, match="too few distinct images or groups"):
        partition(make_data(make_photos(20), np.arange(20) // 10, groups=np.zeros(20)))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=200))
def test_fractions_are_nested_and_stratified(labels):
    labels = np.array(labels)
    chosen = [sample_fraction(labels, 1 / parts) for parts in (16, 8, 4, 2, 1)]
    assert all(set(small) <= set(large) for small, large in zip(chosen, chosen[1:], strict=False))  # noqa: RUF007
    assert len(chosen[-1]) == len(labels) and set(labels[chosen[0]]) == set(labels)
    assert np.abs(np.bincount(labels[chosen[-2]]) - np.bincount(labels) / 2).max() <= 0.5


def count_leaks(parts, keys):
    return np.isin(keys[np.isin(parts, ["validation", "test"])], keys[parts == "train"]).sum()


@pytest.mark.parametrize(("photo_count", "variant_count"), [(30, 20), (16, 50)])
def test_large_sets_of_variants_stay_whole(photo_count, variant_count):
    photos = np.arange(photo_count).repeat(variant_count)
    split = partition(make_data(make_variants(make_photos(photo_count), variant_count), photos % 2))
    assert count_parts(split.parts, photos) == 1 and "sets of copies" in split.method[1]


@pytest.mark.parametrize("variant_count", [4, 12])
def test_no_image_of_a_random_test_part_keeps_a_copy_in_training(variant_count):
    photos = np.arange(45).repeat(variant_count)
    parts = np.where(np.random.default_rng(0).random(len(photos)) < 0.2, "test", "train")
    data = make_data(make_variants(make_photos(45), variant_count), photos % 3, parts=parts)
    actual = partition(data).parts
    assert not count_leaks(actual, photos) and set(data.labels[actual == "train"]) == {0, 1, 2}
    assert set(parts[actual == "test"]) == {"test"} and set(parts[actual == "train"]) == {"train"}


def test_each_frequent_combination_is_trained_on_and_held_out():
    labels = (np.random.default_rng(0).random((300, 2)) < 0.3).astype("uint8")
    parts = partition(make_data(make_fixed_camera(labels), labels)).parts
    for combination in np.unique(labels, axis=0):
        own = parts[(labels == combination).all(1)]
        assert np.mean(own == "train") > 0.7 and np.mean(own == "validation") > 0.05


def test_one_patch_on_other_noise_is_no_copy():
    labels, parts = np.arange(1200) // 30, np.resize(["train"] * 4 + ["test"], 1200)
    assert np.mean(partition(make_data(make_patches(labels), labels, parts=parts)).parts == "left out") < 0.01


def test_tracks_that_zoom_in_stay_whole():
    tracks = np.arange(16).repeat(30)
    data = make_data(np.concatenate([make_tracks(8, seed) for seed in (0, 1)]), tracks // 8)
    assert count_parts(partition(data).parts, tracks) == 1


@pytest.mark.parametrize("per_class", [30, 60, 200])
def test_still_photos_are_no_sequences(fashion, per_class):
    assert "sequence" not in " ".join(partition(fashion.sample_per_class(per_class)).method)


@pytest.mark.parametrize("method", ["safe", "random"])
def test_a_class_of_one_image_is_only_trained_on_in_every_fold(method):
    folds = create_folds(make_data(make_photos(21), [0, 1] * 10 + [2]), 3, method)
    assert (sum(fold.parts == "validation" for fold in folds) == [1] * 20 + [0]).all()
    assert {fold.parts[20] for fold in folds} == {"train"}


# For each picture of a class: its number of images, which are copies, and whether a model has seen it.
PICTURES = st.lists(st.tuples(st.sampled_from([1, 1, 1, 3, 25]), st.integers(0, 9)), min_size=1, max_size=12)


@settings(max_examples=30)
@given(st.lists(PICTURES, min_size=1, max_size=3), st.booleans(), st.booleans(), st.integers(0, 99))
def test_the_invariants_hold_on_generated_data(classes, has_groups, use_folds, seed):
    # A large set that is most of its class could be a video, which may be cut.
    classes = [[(1, 1)] * 12, *(x + [(1, 1)] * 30 * (max(x)[0] > 3) for x in classes)]
    sizes, draws = np.array([picture for pictures in classes for picture in pictures]).T
    pictures, rng = np.arange(len(sizes)).repeat(sizes), np.random.default_rng(seed)
    images = make_photos(len(sizes), seed)[pictures] * rng.uniform(0.7, 1, (len(pictures), 1, 1, 1))
    labels, is_seen = np.arange(len(classes)).repeat(list(map(len, classes)))[pictures], draws[pictures] == 0
    groups = np.where(labels > 0, pictures // 2, -1 - pictures) if has_groups else None
    data = make_data(images.astype("uint8"), labels, groups=groups)
    splits = (
        create_folds(data, 3, seed=seed, is_seen=is_seen)
        if use_folds
        else [partition(data, "safe", seed, True, is_seen)]
    )
    for parts in (split.parts for split in splits):
        assert count_parts(parts, pictures) == count_parts(parts, pictures if groups is None else groups) == 1
        assert set(labels[parts == "train"]) == set(labels) and "left out" not in parts
        assert set(parts[is_seen]) <= {"train"} and "validation" in parts
    assert sum(split.parts == "validation" for split in splits).max() == 1
