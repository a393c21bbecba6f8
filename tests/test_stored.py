"""What released versions stored opens, scores the same and resumes."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_close, write_photos

import caps_keras
from caps_keras import files
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.execution.runner import run_experiment
from caps_keras.experiments.plan import Request, Scale
from caps_keras.models import get_spec
from caps_keras.training.storage.migrations import FORMAT_VERSION, migrate_spec
from caps_keras.training.storage.output_directory import lock_output_directory

STORED = ROOT / "tests" / "stored"
LITE = {"model": "lite_capsnet", "size": 8, "epochs": 2, "verbose": False, "mixed_precision": False}
LITE |= {"model_options": {"filters": 2, "routings": 1, "decoder": None}}


@pytest.fixture
def photos(tmp_path, fashion):
    return write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 1}, size=(56, 28))


@pytest.mark.parametrize("name", ["lite", "backbone"])
def test_a_calibrated_model_predicts_the_same(name, photos, tiny_backbone):
    actual, expected = (
        caps_keras.predict(STORED / f"{name}-0.3.0.keras", photos),
        pd.read_csv(STORED / f"{name}-0.3.0.csv"),
    )
    assert (
        actual[["label", "is_known"]].to_numpy().tolist()
        == expected[["label", "is_known"]].to_numpy().tolist()
    )
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-4)


@pytest.mark.one_backend
@pytest.mark.parametrize(("name", "options"), [("run", {}), ("folds", {"folds": 3})])
def test_interrupted_work_resumes_from_its_stored_split(name, options, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("caps_keras.datasets.partition", None)
    directory = shutil.copytree(STORED / f"{name}-0.3.0", tmp_path / name)
    run = caps_keras.train(photos, directory, **LITE, **options)
    assert run.history.loss.tolist() == pytest.approx(np.loadtxt(directory / "expected_losses.txt"), rel=1e-3)
    assert len(set(run.evaluation.names)) == (40 if options else 6)


@pytest.mark.one_backend
def test_an_interrupted_experiment_keeps_its_recipe(photos, tmp_path):
    directory = shutil.copytree(STORED / "experiment-0.3.0", tmp_path / "experiment")
    request = Request(str(photos), Scale.LAPTOP, models=("dw_capsnet_mini", "sc_capsnet_mini"), epochs=2)
    run_experiment(EXPERIMENTS["asl_dw_vs_sc"], request, directory)
    losses = pd.read_csv(directory / "results.csv").loss.tolist()
    assert len(losses) == 8 and losses[:2] == pytest.approx(
        np.loadtxt(directory / "expected_losses.txt"), rel=1e-3
    )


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


def test_a_run_on_wide_photos_keeps_its_split_and_its_stretching(tmp_path, photos):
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


def test_em_routing_scores_the_same_also_when_saved_again(tmp_path):
    arrays, model = np.load(STORED / "em-0.3.0.npz"), keras.saving.load_model(STORED / "em-0.3.0.keras")
    model.save(tmp_path / "again.keras")
    for loaded in (model, keras.saving.load_model(tmp_path / "again.keras")):
        assert_close(loaded.predict_on_batch(arrays["inputs"]), arrays["scores"])


@pytest.mark.one_backend
def test_a_released_run_keeps_its_default_backbone(tiny_backbone):
    for version, expected in [(2, "mobilenet_v2"), (3, "efficientnet_b0")]:
        spec = migrate_spec(get_spec("backbone_softmax"), version)
        model = spec.create_model((28, 28, 1), 2, weights=tiny_backbone)
        assert spec.get_backbone_name({}) == model.get_backbone().backbone == expected
