import contextlib
import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from helpers import draw_pixels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from caps_keras import datasets
from caps_keras.datasets.decoding import cache, lazy
from caps_keras.datasets.decoding.images import read_image
from caps_keras.errors import InputError

pytestmark = pytest.mark.one_backend


def write_images(root, *names):
    """Flat grey images whose value is their position in `names`."""
    for value, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), (value,) * 3).save(root / name)
    return root


def get_values(data):
    return data.images[:, 0, 0, 0].tolist()


def test_the_sample_is_balanced_fashion_mnist():
    data = datasets.load("sample")
    assert data.image_shape == (28, 28, 1) and data.class_names[1] == "Trouser"
    assert np.bincount(data.part("train").labels).tolist() == [500] * 10
    assert np.bincount(data.part("test").labels).tolist() == [100] * 10


def test_class_directories_are_read_in_frame_order(tmp_path):
    root = write_images(
        tmp_path / "d", "wrap/cafe\u0301 b/f9.png", "wrap/cafe\u0301 b/f10.PNG", "wrap/z/more/1.bmp"
    )
    write_images(root, "__MACOSX/wrap/z/._1.png", "wrap/.hidden/1.png", "wrap/stray.png")
    (root / "wrap/z/Thumbs.db").touch()
    (root / "wrap/z/notes.txt").touch()
    data = datasets.load(root, size=(8, 5), resize="crop")
    assert (data.class_names, data.labels.tolist(), get_values(data)) == (
        ("café b", "z"),
        [0, 0, 1],
        [0, 1, 2],
    )
    assert data.image_shape == (8, 5, 3)
    assert (
        "1 unlabelled or unlisted images, such as wrap/stray.png" in data.notes[0]
        and "notes.txt" in data.notes[1]
    )


def test_train_and_test_directories_are_parts_but_classes_of_those_names_are_not(tmp_path):
    data = datasets.load(
        write_images(tmp_path / "a", "Training/x/1.png", "Training/y/1.png", "test_set/y/1.png")
    )
    assert (data.parts.tolist(), data.labels.tolist()) == (["train", "train", "test"], [0, 1, 1])
    vehicles = datasets.load(write_images(tmp_path / "b", "train/1.png", "test/1.png", "bus/1.png"))
    assert vehicles.class_names == ("bus", "test", "train")


def test_asl_comes_from_a_pinned_kaggle_version(tmp_path, monkeypatch):
    train = "asl_alphabet_train/asl_alphabet_train"
    root = write_images(
        tmp_path / "k",
        f"{train}/A/A1.jpg",
        f"{train}/del/del1.jpg",
        "asl_alphabet_test/asl_alphabet_test/A_test.jpg",
    )
    downloads = {"grassknoted/asl-alphabet/versions/1": str(root), "someone/signs": str(root)}
    monkeypatch.setattr("kagglehub.dataset_download", downloads.__getitem__)
    for source in ("asl", "kaggle:someone/signs"):
        data = datasets.load(source)
        assert (data.class_names, len(data)) == (("A", "del"), 2)


def test_a_local_asl_directory_replaces_the_download(tmp_path, monkeypatch):
    write_images(tmp_path / "data/asl-alphabet/asl_alphabet_train/asl_alphabet_train", "B/B1.jpg", "C/C1.jpg")
    monkeypatch.chdir(tmp_path)
    assert datasets.load("asl").class_names == ("B", "C")


@pytest.mark.parametrize(("backend", "expected"), [("jax", [([], "GPU")]), ("tensorflow", [])])
def test_tfds_hides_the_gpus_from_tensorflow_under_another_backend(backend, expected, monkeypatch):
    calls = []
    monkeypatch.setattr("keras.backend.backend", lambda: backend)
    monkeypatch.setattr("tensorflow.config.set_visible_devices", lambda *arguments: calls.append(arguments))
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError):
        datasets.load("mnist")
    assert calls == expected


def raise_offline(*_, **__):
    raise ConnectionError("403 Client Error.\n\nPlease make sure you are authenticated")


def test_a_failed_download_keeps_the_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path))
    monkeypatch.setattr("kagglehub.dataset_download", raise_offline)
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", types.SimpleNamespace(builder=raise_offline))
    with pytest.raises(InputError, match=r"(?s)403.*you are authenticated.*KAGGLE_API_TOKEN.*as the source"):
        datasets.load("asl")
    with pytest.raises(InputError, match=r"(?s)403.*as the source"):
        datasets.load("mnist")


def test_a_finished_kaggle_download_is_used_offline(tmp_path, monkeypatch):
    from kagglehub.cache import Cache
    from kagglehub.handle import parse_dataset_handle

    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path))
    monkeypatch.setenv("KAGGLE_CONFIG_DIR", str(tmp_path))
    monkeypatch.setattr("kagglehub.http_resolver.build_kaggle_client", contextlib.nullcontext)
    monkeypatch.setattr("kagglehub.http_resolver._get_current_version", raise_offline)
    for version in (2, 10, 11):
        handle = parse_dataset_handle(f"someone/signs/versions/{version}")
        write_images(Path(Cache().get_path(handle)), "a/1.png", f"v{version}/1.png")
        if version < 11:
            Cache().mark_as_complete(handle)
    assert datasets.load("kaggle:someone/signs").class_names == ("a", "v10")


def test_tfds_sets_of_fixed_and_of_varying_size(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def create_builder(kind, shape, splits):
        class Shapes(tfds.core.GeneratorBasedBuilder):
            name = f"shapes_{kind}"
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {
                    "image": tfds.features.Image(shape=shape),
                    "label": tfds.features.ClassLabel(names=["a", "b"]),
                }
                return tfds.core.DatasetInfo(
                    builder=self,
                    features=tfds.features.FeaturesDict(features),
                    supervised_keys=("image", "label"),
                )

            def _split_generators(self, _):
                return {split: self._generate_examples(labels) for split, labels in splits.items()}

            def _generate_examples(self, labels):
                for n, label in enumerate(labels):
                    yield (
                        n,
                        {"image": np.full((shape[0] or 5 + n, 32, 3), 10 + label, "uint8"), "label": label},
                    )

        return Shapes(data_dir=tmp_path / kind)

    builders = {
        "svhn_cropped": create_builder("fixed", (32, 32, 3), {"train": [0, 1, 1], "test": [0], "extra": [1]}),
        "photos": create_builder("varying", (None, None, 3), {"train": [0, 1], "test": [-1]}),
    }
    monkeypatch.setattr(tfds, "builder", builders.__getitem__)
    svhn, photos = datasets.load("SVHN"), datasets.load("photos", size=8)
    assert (svhn.class_names, svhn.parts.tolist()) == (("a", "b"), ["train"] * 3 + ["test"])
    assert get_values(svhn) == (10 + svhn.labels).tolist() and "'extra'" in svhn.notes[0]
    assert photos.images.shape == (2, 8, 8, 3) and "not public" in photos.notes[0]
    assert (svhn.resize, photos.resize) == ("crop", "pad") and not photos.images[:, 0].any()
    assert datasets.load("photos", size=8, resize="stretch").images.all()
    with pytest.raises(InputError, match="differ in size"):
        datasets.load("photos")


def test_the_cache_decodes_once_and_detects_changes(tmp_path, monkeypatch):
    root = write_images(tmp_path / "d", "a/1.bmp", "b/1.bmp")
    assert get_values(datasets.load(root, 4, resize="crop")) == [0, 1]
    with monkeypatch.context() as patch:
        patch.setattr("caps_keras.datasets.decoding.images.read_image", None)
        assert get_values(datasets.load(root, 4, resize="crop")) == [0, 1]
    before = (root / "a/1.bmp").stat()
    Image.new("RGB", (6, 4), (9, 9, 9)).save(root / "a/1.bmp")
    os.utime(root / "a/1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns + 1000))
    assert get_values(datasets.load(root, 4, resize="crop")) == [9, 1]
    assert get_values(datasets.load(write_images(root, "b/2.bmp"), 4, resize="crop")) == [9, 1, 0]
    assert len(list((tmp_path / "cache").rglob("images.npy"))) == 1


def test_cached_images_outlive_the_cache(tmp_path):
    root = write_images(tmp_path / "d", "a/1.png", "b/1.png")
    data = datasets.stream(root, 4, resize="crop").cached()
    assert get_values(datasets.load(write_images(root, "b/1.png", "a/1.png"), 4, resize="crop")) == [1, 0]
    shutil.rmtree(tmp_path / "cache")
    assert data.images[:][:, 0, 0, 0].tolist() == lazy.as_array(data.images)[:, 0, 0, 0].tolist() == [0, 1]


@pytest.mark.parametrize("length", [0, 130])
def test_a_truncated_cache_file_is_rebuilt(length, tmp_path):
    root = write_images(tmp_path / "d", "a/1.png", "b/1.png")
    datasets.load(root, 4, resize="crop")
    os.truncate(next((tmp_path / "cache").rglob("images.npy")), length)
    assert get_values(datasets.load(root, 4, resize="crop")) == [0, 1]


def test_a_cache_that_is_deleted_while_it_is_written_is_rebuilt(tmp_path):
    calls = []

    def write_entry(directory):
        (directory / "value").write_text("done")
        calls.append(directory)
        if len(calls) == 1:
            shutil.rmtree(tmp_path / "cache")

    assert cache.open_entry("request", 0, write_entry, lambda path: (path / "value").read_text()) == "done"


def test_image_formats_decode_identically(tmp_path):
    grey = draw_pixels(4, 6)
    image, rotated = Image.fromarray(grey), Image.Exif()
    rotated[0x0112] = 6
    image.save(tmp_path / "grey.png")
    image.convert("P").save(tmp_path / "palette.gif")
    image.convert("RGBA").save(tmp_path / "alpha.webp", lossless=True)
    image.convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(grey.astype("uint16") * 257).save(tmp_path / "deep.png")
    image.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=rotated)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path, None), np.dstack([grey] * 3), err_msg=path.name)


def test_invalid_directories_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="at least two classes"):
        datasets.load(write_images(tmp_path / "one", "a/1.png"))
    root = write_images(tmp_path / "d", "a/1.png", "b/1.png")
    (root / "c").mkdir()
    with pytest.raises(InputError, match="c has no images"):
        datasets.load(root)
    (root / "c/broken.jpg").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        datasets.load(root)
    Image.new("RGB", (9, 9)).save(root / "c/broken.jpg")
    with pytest.raises(InputError, match="differ in size"):
        datasets.load(root)
    with pytest.raises(InputError, match="no file or directory"):
        datasets.load(str(tmp_path / "missing"))


X, Y = draw_pixels(4, 5, 6), np.array([0, 1, 1, 0])


@pytest.mark.parametrize(
    ("x", "y"),
    [(X, Y), (X[..., None] / 255, Y[:, None]), (X.astype(float), np.eye(2)[Y]), (X, Y.astype(str))],
)
def test_npz_variants_load_identically(x, y, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x[:1], y_test=y[:1])
    data = datasets.load(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.part("train").images[..., 0], X)
    assert (data.labels.tolist(), data.class_names) == ([0, 1, 1, 0, 0], ("0", "1"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "needs the arrays images and y_train, but has images"),
        ({"x_train": X, "y_train": Y[:3]}, "4 images, but y_train has 3"),
        ({"x_train": X * np.nan, "y_train": Y}, "x_train: its pixels include NaN"),
        ({"x_train": X, "y_train": Y + 0.37}, "measured values such as 0.37, but this is classification"),
        ({"x_train": X, "y_train": Y, "x_holdout": X}, "images in x_holdout belong to no part"),
        ({"x_train": X, "y_train": Y, "X_test": X}, "needs the arrays X_test and y_test"),
        ({"x_train": draw_pixels(4, 3, 8, 8), "y_train": Y}, "channels first"),
        ({"x_train": X, "y_train": Y.astype(object)}, "allow_pickle"),
        ({"x_train": X, "y_train": np.full((4, 2), 2)}, "0s and 1s"),
        ({"x_train": X, "y_train": Y, "class_names": ["a"]}, "1 class_names"),
    ],
)
def test_invalid_npz_files_raise_input_error(arrays, message, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        datasets.load(tmp_path / "d.npz")


@pytest.mark.parametrize(
    "keys",
    [
        "X_train Y_train x_valid y_valid X_test y_test",
        "train_images train_labels val_images val_labels test_images test_labels",
        "images labels validX validY xTest yTest",
    ],
)
def test_npz_keys_name_the_parts(keys, tmp_path):
    arrays = dict(zip(keys.split(), [X, Y[:, None], X[:2], Y[:2, None], X[:1], Y[:1, None]], strict=True))
    np.savez(tmp_path / "d.npz", **arrays, metadata=np.array([{}]))
    data = datasets.load(tmp_path / "d.npz")
    assert data.parts.tolist() == ["train"] * 4 + ["validation"] * 2 + ["test"]
    assert data.labels.tolist() == [0, 1, 1, 0, 0, 1, 0] and "metadata" in data.notes[0]


@pytest.mark.parametrize("channels", [2, 4, 40])
def test_arrays_have_any_number_of_channels(channels):
    images = np.broadcast_to(np.arange(channels, dtype="uint8"), (4, 5, 5, channels))
    assert (datasets.load((images, Y), size=8).images == np.arange(channels)).all()


def test_spellings_in_arrays_are_one_class():
    data = datasets.load(
        {"x_train": X, "y_train": ["1", "1.0", "Cat", "Cat\xa0"], "x_test": X[:1], "y_test": ["cat"]}
    )
    assert (data.class_names, data.labels.tolist()) == (("1", "Cat"), [0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("names", "known_names", "expected"),
    [
        (["cat", "e\u0301", "2.0", "a  b", "7"], ["a b", "2", "é", "Cat", "007"], [3, 2, 1, 0, -1]),
        (["\uff11", "1.0E+03", "1e3", "cat\0"], ["1000", "1", "cat"], [1, 0, -1, 2]),
        (["a", "A"], ["A", "b"], [-1, 0]),
        (["ab", "AB"], ["Ab", "ab"], [1, -1]),
        (["1.0", "1"], ["1", "1.0"], [1, 0]),
    ],
)
def test_match_class_names(names, known_names, expected):
    assert datasets.match_class_names(names, known_names) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_pattern": "("}, "`label_pattern` is not a regular expression"),
        ({"group_pattern": "a"}, "`group_pattern` does not apply"),
        ({"label_separator": ""}, "`label_separator` must be a non-empty string"),
        ({"resize": "fit"}, "`resize`"),
        ({"pixel_range": (5, 5)}, "`pixel_range`"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        datasets.load((X, Y), **options)


def test_per_class_spreads_over_the_frames(tmp_path):
    root = write_images(tmp_path / "d", *(f"a/{frame}.png" for frame in range(12)), "b/0.png")
    assert get_values(datasets.load(root, per_class=3)) == [0, 4, 8, 12]


@given(st.lists(st.integers(0, 4), min_size=6, max_size=80), st.integers(0, 9))
def test_splits_partition_every_class(labels, seed):
    labels = np.array(labels)
    for train, test in (datasets.random_split(labels, seed=seed), datasets.block_split(labels)):
        assert sorted([*train, *test]) == list(range(len(labels)))
        assert set(labels[train]) == set(labels)
        assert (
            np.abs(np.bincount(labels[test], minlength=5) - 0.3 * np.bincount(labels, minlength=5)) < 1
        ).all()
    for label in set(labels[test]):
        assert train[labels[train] == label].max() < test[labels[test] == label].min()
