"""What version 0.2.1 stored opens, scores the same and resumes."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_close, write_photos

import caps_keras
from caps_keras import files
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.plan import Request, Scale
from caps_keras.experiments.runner import run_experiment
from caps_keras.training.migrations import FORMAT_VERSION
from caps_keras.training.output_directory import lock_output_directory

STORED = ROOT / "tests" / "stored"


def test_a_lite_capsnet_scores_the_same(fashion):
    model = caps_keras.open_model(STORED / "lite-0.2.1.keras")
    assert_close(model.predict_on_batch(fashion.images[:4, 10:18, 10:18]), np.load(STORED / "lite-0.2.1.npy"))


def test_a_baseline_scores_the_same(fashion, tiny_backbone):
    model = caps_keras.open_model(STORED / "baseline-0.2.1.keras")
    assert_close(model.predict_on_batch(fashion.images[:4]), np.load(STORED / "baseline-0.2.1.npy"))
    assert model.class_names == ("a", "b", "c")


@pytest.mark.one_backend
def test_an_interrupted_run_with_augmentation_resumes(tmp_path):
    directory = shutil.copytree(STORED / "run-0.2.1", tmp_path / "run")
    options = {"size": 8, "epochs": 2, "batch_size": 512, "augmentation": "mild", "mirror": True}
    model_options = {"filters": 2, "routings": 1, "decoder": None}
    run = caps_keras.train("sample", directory, verbose=False, model_options=model_options, **options)
    expected = np.loadtxt(directory / "expected_losses.txt")
    assert run.history.loss[0] == expected[0]
    assert run.history.loss[1] == pytest.approx(expected[1], rel=2e-3)


@pytest.mark.one_backend
def test_an_interrupted_experiment_resumes(tmp_path):
    directory = shutil.copytree(STORED / "experiment-0.2.1", tmp_path / "experiment")
    run_experiment(EXPERIMENTS["asl_dw_vs_sc"], Request("sample", Scale.SMOKE), directory)
    losses = pd.read_csv(directory / "results.csv").loss.tolist()
    assert len(losses) == 8
    assert losses[:4] == pytest.approx(np.loadtxt(directory / "expected_losses.txt"), rel=1e-3)


def test_a_muon_state_that_was_selected_by_path_loads():
    optimizer = keras.saving.load_model(STORED / "muon-0.2.1.keras").optimizer
    state, expected = {x.name: x.numpy() for x in optimizer.variables}, np.load(STORED / "muon-0.2.1.npz")
    assert (
        not state.pop("to_capsules_kernel_kernel_momentum").any() and "conv_kernel_kernel_momentum" in state
    )
    for name, value in state.items():
        np.testing.assert_array_equal(value, expected[name])


@pytest.mark.one_backend
def test_settings_are_migrated_and_then_compared_exactly(tmp_path):
    directory = shutil.copytree(STORED / "run-0.1.0", tmp_path / "run")
    settings = files.read_json(directory / "settings.json")["settings"] | {"muon": False, "distortion": None}
    with pytest.raises(caps_keras.InputError, match="differs in: muon, added"):
        lock_output_directory(directory, settings | {"muon": True, "added": 0}).__enter__()
    with lock_output_directory(directory, settings) as record:
        assert record["format"] == FORMAT_VERSION
    files.write_json(directory / "settings.json", record | {"format": FORMAT_VERSION + 1})
    with pytest.raises(caps_keras.InputError, match="newer caps_keras"):
        lock_output_directory(directory, settings).__enter__()


def test_a_run_on_wide_photos_keeps_its_split_and_its_stretching(tmp_path, fashion):
    photos = write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 1}, size=(56, 28))
    directory = shutil.copytree(STORED / "photos-run-0.2.1", tmp_path / "run")
    model_options = {"filters": 2, "primary_filters": 8, "kernel_size": 3, "routings": 1, "decoder": None}
    options = {"model": "capsnet", "size": 8, "epochs": 2, "verbose": False, "model_options": model_options}
    split = (directory / "split.csv").read_bytes()
    (directory / "split.csv").write_bytes(split[:500])
    with pytest.raises(caps_keras.InputError, match=r"split\.csv is damaged"):
        caps_keras.train(photos, directory, **options)
    (directory / "split.csv").write_bytes(split)
    for _ in range(2):  # the second time, the directory has the current format
        run = caps_keras.train(photos, directory, **options)
        assert run.history.loss.tolist() == pytest.approx(
            np.loadtxt(directory / "expected_losses.txt"), rel=1e-3
        )
        assert run.model.resize == "stretch" and (directory / "split.csv").read_bytes() == split
    with pytest.raises(caps_keras.InputError, match="split without those groups"):
        caps_keras.train(photos, directory, **options, group_pattern=r"(\d)\.png")
