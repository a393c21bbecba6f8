"""What a model was trained on travels with its file, and a stored run changes only as it was asked to."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, ROOT, write_photos
from PIL import Image
from scenes import make_photos

import caps_keras
from caps_keras import InputError, layers
from caps_keras.training.storage.run_directory import RunDirectory

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
QUIET = {"epochs": 1, "verbose": False}
TINY = QUIET | {"model": "lite_capsnet", "size": 12, "model_options": {"filters": 2, "decoder": None}}


def add_photos(root, numbers, suffix="png", size=(64, 48)):
    """Photo n is of the class n % 2, by the person n // 4."""
    for n in numbers:
        (directory := root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_photos(1, n)[0]).resize(size).save(directory / f"p{n // 4}_{n}.{suffix}")
    return root


def list_numbers(directory, part):
    split = pd.read_csv(f"{directory}/split.csv")
    return set(split.image[split.part == part].str.extract(r"_(\d+)\.")[0].astype(int))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_no_ancestor_s_training_image_is_held_out(tmp_path):
    caps_keras.train(add_photos(tmp_path / "first", range(40)), "one", **TINY)
    caps_keras.train(add_photos(tmp_path / "second", range(40, 60)), "two", from_model="one", **QUIET)
    seen, file = (
        list_numbers("one", "train") | list_numbers("two", "train"),
        shutil.move("two/model.keras", "m.keras"),
    )
    again = add_photos(tmp_path / "again", range(80), "jpg", (128, 96))
    caps_keras.train(again, "three", from_model=file, resize="crop", seed=1, **QUIET)
    assert len(held_out := list_numbers("three", "validation")) >= 10
    assert seen.isdisjoint(held_out)
    assert f"trained on {len(seen)} of these" in caps_keras.evaluate(file, again).notes[-1]
    with pytest.raises(InputError, match="leaves none for validation"):
        caps_keras.train(add_photos(tmp_path / "seen", seen), "four", from_model=file, **QUIET)


def test_no_trained_group_is_held_out(tmp_path):
    caps_keras.train(
        add_photos(tmp_path / "first", [x for x in range(40) if x % 4 < 2]),
        "one",
        group_pattern=r"p\d+",
        **TINY,
    )
    others = add_photos(tmp_path / "others", [x for x in range(48) if x % 4 >= 2])
    caps_keras.train(others, "two", from_model="one", group_pattern=r"p\d+", seed=1, **QUIET)
    trained = {n // 4 for name in ("one", "two") for n in list_numbers(name, "train")}
    assert trained.isdisjoint(n // 4 for n in list_numbers("two", "validation"))


def test_a_run_of_version_0_3_passes_its_images_on(tmp_path, fashion):
    photos = write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 1}, size=(56, 28))
    old = shutil.copytree(ROOT / "tests/stored/folds-0.3.0/runs/fold-1", tmp_path / "old")
    new = caps_keras.train(add_photos(tmp_path / "others", range(20)), "new", from_model=old, **QUIET)
    count = (pd.read_csv(old / "split.csv").part == "train").sum()
    assert f"trained on {count} of these" in caps_keras.evaluate(new.model, photos).notes[-1]


def test_a_builder_s_configuration_identifies_its_run(tmp_path):
    def create_builder(routings):
        def build(input_shape, num_classes):
            x = images = keras.Input(input_shape)
            for layer in (
                keras.layers.Conv2D(8, 8, 4),
                layers.PrimaryCapsules(4),
                layers.CapsuleLayer(num_classes, 4, routings),
            ):
                x = layer(x)
            return keras.Model(images, layers.Length()(x))

        return build

    photos = add_photos(tmp_path / "photos", range(20))
    first, second = (caps_keras.train(photos, "run", create_builder(1), size=12, **QUIET) for _ in range(2))
    assert first.history.equals(second.history)
    with pytest.raises(InputError, match="differs in: model configuration"):
        caps_keras.train(photos, "run", create_builder(3), size=12, **QUIET)


@pytest.mark.parametrize("folds", [None, 2])
def test_a_later_refit_has_the_run_s_recipe(tmp_path, folds):
    photos, recipe = add_photos(tmp_path / "photos", range(24)), {"epochs": 2, "learning_rate": 0.003}
    first = caps_keras.train(photos, "run", folds=folds, augmentation="heavy", **TINY | recipe)
    for _ in range(2):
        refit = caps_keras.train(photos, "run", folds=folds, refit=True, **TINY | {"epochs": None})
        assert refit.evaluation.accuracy == first.evaluation.accuracy
    settings = json.loads((tmp_path / "run/runs/all/settings.json").read_text())["settings"]
    assert recipe.items() <= settings.items() and settings["distortion"]["zoom"] == 0.7
    assert "trained on all" in caps_keras.evaluate("run", photos).notes[-1]


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"learning_rate": 0.5}, {"folds": 3}, {"split": "random"}], ids=str
)
def test_a_refused_command_changes_nothing(tmp_path, change):
    caps_keras.train(photos := add_photos(tmp_path / "photos", range(24)), "run", folds=2, **TINY)
    before = read_files(tmp_path / "run")
    with pytest.raises(InputError, match="differs in"):
        caps_keras.train(photos, "run", **TINY | {"folds": 2} | change)
    assert read_files(tmp_path / "run") == before


def test_added_photos_are_pointed_to_fine_tuning(tmp_path, run_command):
    caps_keras.train(photos := add_photos(tmp_path / "photos", range(20)), "run", **TINY)
    assert "--from" in run_command("train", add_photos(photos, [20]), "--out", "run", fails=True).stderr


@pytest.mark.parametrize("epochs", [2, 3, 6])
def test_an_interrupted_continuation_is_shortened_or_abandoned(tmp_path, monkeypatch, epochs):
    first = caps_keras.train(
        photos := add_photos(tmp_path / "photos", range(20)), "run", **TINY | {"epochs": 2}
    )
    commit_history = RunDirectory.commit_history

    def interrupt_run(directory, history):
        commit_history(directory, history)
        if len(history) == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, "commit_history", interrupt_run)
        caps_keras.train(photos, "run", **TINY | {"epochs": 400})
    run = caps_keras.train(photos, "run", **TINY | {"epochs": epochs})
    assert run.history.epoch.tolist() == list(range(1, epochs + 1))
    assert np.array_equal(run.evaluation.scores, first.evaluation.scores) == (epochs == 2)


def test_the_saved_model_of_a_short_run_is_the_trained_one(tmp_path, fashion):
    photos = write_photos(tmp_path / "photos", fashion, {"a": 1, "b": 8, "c": 9}, count=12)
    run = caps_keras.train(photos, "run", "lite_capsnet", epochs=10, size=28, verbose=False)
    assert run.history.train_accuracy.iloc[-1] > 0.9 and caps_keras.evaluate("run", photos).accuracy > 0.9


def test_loaded_data_scores_as_its_directory(tmp_path):
    caps_keras.train(photos := add_photos(tmp_path / "photos", range(20)), "run", resize="crop", **TINY)
    data, expected = caps_keras.datasets.load(photos, size=64), caps_keras.evaluate("run", photos).scores
    np.testing.assert_array_equal(caps_keras.evaluate("run", data).scores, expected)
    deep = caps_keras.datasets.load((data.images.astype("uint16") * 4, np.array(["a", "b"])[data.labels]))
    with pytest.raises(InputError, match="the model's `resize` 'crop' and `pixel_range` None"):
        caps_keras.evaluate("run", deep)
