"""A run that held out whole groups is scored without them, and then trained on them."""

from unittest.mock import Mock

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND
from PIL import Image

import caps_keras
from caps_keras import InputError, datasets, open_model
from caps_keras.training.config.final_pass import mix_indices, needs_final_pass
from caps_keras.training.engine.trainer import Trainer

on_torch = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")


def build_linear(input_shape, num_classes):
    layers = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), keras.layers.Dense(num_classes)]
    return keras.Sequential([keras.Input(input_shape), *layers])


def write_scenes(path, parts=None):
    """Six groups of four classes. Each has its own patterns, so that no group predicts another."""
    random, groups, labels = np.random.default_rng(0), np.arange(96) // 16, np.arange(96) % 4
    images = random.integers(40, 216, (6, 4, 12, 12, 1))[groups, labels] + random.integers(
        -20, 20, (96, 12, 12, 1)
    )
    table = pd.DataFrame({"path": [f"{n}.png" for n in range(96)], "label": labels, "group": groups})
    path.mkdir()
    for name, image in zip(table.path, images.astype("uint8"), strict=True):
        Image.fromarray(image[..., 0]).save(path / name)
    (table.assign(split=np.array(parts)[groups]) if parts else table).to_csv(path / "all.csv", index=False)
    return path / "all.csv"


def train_scenes(source, out="run", model=build_linear, epochs=2, **options):
    recipe = {"epochs": epochs, "learning_rate": 0.02, "augmentation": "none"}
    return caps_keras.train(source, out, model, False, size=12, **recipe, **options)


def load_part(source, part):
    return datasets.load(source, 12).take(np.flatnonzero(pd.read_csv("run/split.csv").part == part))


def test_the_saved_model_knows_the_group_that_the_scored_model_never_saw(tmp_path):
    run = train_scenes(source := write_scenes(tmp_path / "scenes"), epochs=20)
    validation = load_part(source, "validation")
    before, after = (
        x.predict(validation.images, verbose=0) for x in (open_model("run/validated.keras"), run.model)
    )
    assert np.array_equal(before.argmax(1), run.evaluation.scores.argmax(1))
    assert run.evaluation.accuracy < 0.8 and np.array_equal(after.argmax(1), validation.labels)
    assert (
        run.model.calibration["temperature"] == open_model("run/validated.keras").calibration["temperature"]
    )
    assert "validated.keras" in run.evaluation.notes[0]


@on_torch
def test_each_file_records_its_own_training_images(tmp_path):
    train_scenes(source := write_scenes(tmp_path / "scenes"))
    assert "trained on all" in caps_keras.evaluate("run", source).notes[-1]
    assert "trained on 80 of" in caps_keras.evaluate("run/validated.keras", source).notes[-1]


@on_torch
def test_the_figures_are_those_of_a_run_without_the_pass(tmp_path):
    source = write_scenes(tmp_path / "scenes")
    for epochs in (2, 2, 3):
        actual = train_scenes(source, epochs=epochs)
        expected = train_scenes(source, "plain", epochs=epochs, refit=False)
        np.testing.assert_allclose(actual.evaluation.scores, expected.evaluation.scores, atol=1e-6)
        assert actual.model.calibration["checksum"] != expected.model.calibration["checksum"]
    assert not (tmp_path / "plain/validated.keras").exists()
    with pytest.raises(InputError, match="has a final pass"):
        train_scenes(source, epochs=3, refit=False)
    refitted = train_scenes(source, epochs=3, refit=True)
    np.testing.assert_allclose(refitted.evaluation.scores, expected.evaluation.scores, atol=1e-6)


@on_torch
def test_an_interrupted_pass_resumes_to_the_same_model(tmp_path, monkeypatch):
    options = {"model": "lite_capsnet", "model_options": {"filters": 2, "decoder": None}}
    expected = train_scenes(source := write_scenes(tmp_path / "scenes"), "whole", **options).model
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_final_pass", Mock(side_effect=KeyboardInterrupt))
        train_scenes(source, **options)
    assert not list((tmp_path / "run").glob("*.keras"))
    assert train_scenes(source, **options).model.calibration["checksum"] == expected.calibration["checksum"]


@on_torch
def test_test_images_score_the_saved_model_and_are_not_trained_on(tmp_path):
    source = write_scenes(tmp_path / "scenes", ["train"] * 5 + ["test"])
    for _ in range(2):
        run, saved = train_scenes(source), caps_keras.evaluate("run", source)
        np.testing.assert_allclose(run.evaluation.scores, saved.scores, atol=1e-4)
    assert (tmp_path / "run/validated.keras").exists() and "trained on" not in " ".join(saved.notes)


@pytest.mark.one_backend
def test_only_drawn_groups_need_the_pass(tmp_path, fashion):
    drawn = datasets.load(write_scenes(tmp_path / "drawn"), 12)
    own = datasets.load(write_scenes(tmp_path / "own", ["train"] * 5 + ["validation"]), 12)
    cases = (drawn, "safe"), (drawn, "random"), (own, "safe"), (fashion.take(np.arange(100)), "safe")
    actual = [needs_final_pass(data, datasets.partition(data, method)) for data, method in cases]
    assert actual == [True, False, False, False]


@pytest.mark.one_backend
def test_a_third_of_the_pass_is_validation_images():
    indices = mix_indices(np.arange(10), np.array([10, 11]), 30, seed=0)
    assert np.bincount(indices).tolist() == [2] * 10 + [5, 5]
