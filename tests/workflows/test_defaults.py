"""What `train` selects by itself, and the figures that it reports."""

import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, run_python, write_photos
from scenes import make_data, make_photos, make_video

import caps_keras
from caps_keras import InputError, datasets, tasks
from caps_keras.datasets.splitting.partitions import create_folds
from caps_keras.inference import calibration_fit
from caps_keras.inference.predictor import Predictor
from caps_keras.models import get_spec
from caps_keras.reports import comparison
from caps_keras.reports.evaluation import Evaluation
from caps_keras.training.config import selection
from caps_keras.training.config.defaults import create_recipe
from caps_keras.training.config.recipe import MILD, Recipe
from caps_keras.training.options import TrainOptions

on_torch = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
not_on_jax = pytest.mark.skipif(BACKEND == "jax", reason="JAX compiles slowly")
TINY = {"model_options": {"filters": 4, "decoder": None}, "verbose": False, "mixed_precision": False}


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((8, 28, 28, 1), (), "lite_capsnet"),
        ((8, 100, 100, 1), (), "backbone_capsnet"),
        ((8, 32, 32, 3), (), "backbone_capsnet"),
        ((8, 32, 32, 5), (), "lite_capsnet"),
        ((50_000, 4, 4, 3), (), "lite_capsnet"),
        ((8, 32, 32, 3), ("filters", "routings"), "lite_capsnet"),
        ((8, 28, 28, 1), ("fine_tune",), "backbone_capsnet"),
    ],
)
def test_the_model_follows_from_the_images(shape, options, expected):
    images = np.random.default_rng(0).integers(0, 256, shape, "uint8")
    data = datasets.stream((images, np.arange(len(images)) % 2), 64, min_side=1)
    assert selection.select_model(data, options, has_weights=False).model == expected


@pytest.mark.one_backend
def test_grey_files_count_as_grey(tmp_path, fashion):
    data = datasets.stream(write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 1}, 3), 64)
    assert selection.select_model(data, (), has_weights=False).reason.startswith("grey images of 28 pixels")


@pytest.mark.one_backend
def test_photos_get_the_hub_s_backbone(tmp_path, run_command):
    data = datasets.load("sample").part("train")
    data = data.take(np.flatnonzero(np.isin(data.labels, [1, 8, 9]))[:60])
    np.savez("photos.npz", x=(data.images * (1, 0.9, 0.8)).astype("uint8"), y=data.labels)
    output = run_command("train", "photos.npz", "--out", "run", "--epochs=4").stdout
    assert "Selected backbone_capsnet: 60 photos" in output
    assert caps_keras.evaluate("run", "photos.npz").accuracy > 0.9
    unrelated = [np.full((28, 28, 3), 255, "uint8"), *make_photos(4, shape=(28, 28, 3))]
    assert not caps_keras.predict("run", unrelated).is_known.any()


@pytest.mark.one_backend
def test_missing_weights_name_the_model_that_needs_none(tmp_path):
    np.savez("photos.npz", x=make_photos(8), y=np.arange(8) % 2)
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    done = run_python("-m", "caps_keras", "train", "photos.npz", "--out=run", check=False, **variables)
    assert done.returncode == 1 and "--model lite_capsnet" in done.stderr and not (tmp_path / "run").exists()


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("model", "image_count", "class_count", "expected"),
    [
        ("backbone_capsnet", 100, 2, (20, 0.0003)),
        ("backbone_capsnet", 2000, 10, (4, 0.0006)),
        ("backbone_capsnet", 2000, 20, (5, 0.0006)),
        ("backbone_capsnet", 2000, 100, (8, 0.0006)),
        ("backbone_capsnet", 8000, 100, (6, 0.001)),
        ("backbone_capsnet", 3750, 29, (4, 0.00082)),
        ("backbone_capsnet", 40_000, 100, (4, 0.001)),
        ("lite_capsnet", 8000, 100, (10, 0.015)),
    ],
)
def test_the_epochs_and_the_rate_follow_from_the_counts(model, image_count, class_count, expected):
    recipe = create_recipe(get_spec(model), TrainOptions(), image_count, class_count, 160)
    assert (recipe.epochs, recipe.learning_rate) == expected


@on_torch
def test_a_stored_run_keeps_its_model_and_recipe_and_a_higher_epochs_continues_it(fashion, monkeypatch):
    data = fashion.take(np.arange(200))
    first = caps_keras.train(data, "run", "lite_softmax", epochs=2, batch_size=20, verbose=False)
    assert caps_keras.train(data, "run", verbose=False).history.equals(first.history)
    longer = caps_keras.train(data, "run", epochs=4, verbose=False)
    assert longer.history[:2].equals(first.history) and longer.history.epoch.tolist() == [1, 2, 3, 4]
    assert longer.history.loss[2] < first.history.loss[0] > longer.history.loss[3] + 0.3
    assert Predictor("run").calibration.checksum != first.model.calibration["checksum"]
    assert len(caps_keras.train(data, "run", verbose=False).history) == 4


@on_torch
def test_scores_are_probabilities_until_the_weights_change(fashion):
    run = caps_keras.train(fashion.take(np.arange(800)), "run", epochs=3, **TINY)
    test = datasets.load("sample").part("test")
    rows = caps_keras.predict("run", test)
    accuracy = np.mean(rows.label == np.array(test.class_names)[test.labels])
    assert rows.score.mean() == pytest.approx(accuracy, abs=0.06) and rows.is_known.mean() > 0.85
    assert np.abs(run.model.predict(test.images[:8], verbose=0).sum(1) - 1).max() > 0.05
    run.model.set_weights([weight + 0.01 for weight in run.model.get_weights()])
    assert caps_keras.predict(run.model, test.images[:2]).is_known.isna().all()


@pytest.mark.one_backend
@pytest.mark.parametrize("task", [tasks.SingleLabelTask, tasks.MultiLabelTask])
def test_the_temperature_is_that_of_the_labels_distribution(task):
    task, random = task(tuple("abcd")), np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 4))
    probabilities, draws = task.compute_probabilities(logits), random.random((4000, 4))
    labels = draws < probabilities if task.multi_label else (draws[:, :1] > probabilities.cumsum(1)).sum(1)
    assert calibration_fit.fit_temperature(task, 3 * logits, labels) == pytest.approx(3, rel=0.08)
    separable = 5 * task.to_indicators(labels[:8]) - 2.5
    temperature = calibration_fit.fit_temperature(task, separable, labels[:8])
    assert task.compute_probabilities(separable / temperature).max() == pytest.approx(0.9, abs=0.01)


@pytest.mark.one_backend
def test_chance_follows_the_classes_frequencies():
    labels, task = np.array([0] * 9 + [1]), tasks.SingleLabelTask(("a", "b"))
    assert Evaluation(np.eye(2)[0 * labels], labels, task, labels, labels).chance_accuracy == 0.9
    assert Evaluation(np.eye(2)[np.arange(10) % 2], labels, task, labels, labels).chance_accuracy == 0.9


@pytest.mark.one_backend
def test_one_outlier_does_not_set_the_limit_of_is_known(fashion):
    distances = np.r_[np.linspace(0.05, 0.15, 49), 0.8]
    assert 0.15 < calibration_fit.fit_max_distance(distances) < 0.2
    model = caps_keras.open_model("sign_digits")
    counts = [
        caps_keras.predict(model, fashion.images[:20], known_threshold=x).is_known.sum() for x in (0.01, 100)
    ]
    assert counts[0] == 0 < counts[1]


@pytest.mark.one_backend
class TestFolds:
    def test_each_group_is_held_out_once(self):
        groups = np.repeat(list("abcd"), [40, 40, 8, 12])
        data = make_data(make_photos(100), np.arange(100) % 4, groups=groups)
        folds = create_folds(data, 4)
        assert sorted("".join(set(groups[fold.indices("validation")])) for fold in folds) == list("abcd")
        with pytest.raises(InputError, match="5 folds need as many groups"):
            create_folds(data, 5)
        with pytest.raises(InputError, match="'safe', 'random', not 'Safe'"):
            create_folds(data, 4, "Safe")

    def test_copies_stay_together_and_test_images_stay_out(self):
        photos, parts = make_photos(70), np.repeat(["train", "test"], [120, 10])
        data = make_data(np.concatenate([photos[:60], photos]), np.arange(130) % 2, parts=parts)
        is_held = np.array([fold.parts == "validation" for fold in create_folds(data, 3)])
        assert is_held.sum(0).tolist() == [1] * 120 + [0] * 10 and is_held.sum(1).tolist() == [40] * 3
        np.testing.assert_array_equal(is_held[:, :60], is_held[:, 60:120])

    @pytest.mark.parametrize("method", ["safe", "random"])
    def test_the_remaining_folds_complete_the_stored_ones(self, method):
        data = make_data(make_photos(60), np.arange(60) % 3)
        folds = create_folds(data, 4, method)
        resumed = create_folds(data, 4, method, stored=folds[:2])
        assert [x.parts.tolist() for x in resumed] == [x.parts.tolist() for x in folds]
        is_held = np.array([x.parts == "validation" for x in create_folds(data, 4, method, 1, folds[:2])])
        assert is_held.sum(0).tolist() == [1] * 60 and is_held.sum(1).tolist() == [15] * 4

    def test_a_class_of_one_video_is_cut_into_blocks(self):
        data = make_data(np.concatenate([make_video(60, seed) for seed in (0, 1)]), np.repeat([0, 1], 60))
        for fold in create_folds(data, 3):
            is_held = (fold.parts == "validation").reshape(2, 60)
            assert is_held.sum(1).tolist() == [20, 20] and np.diff(is_held).sum(1).max() <= 6


@on_torch
def test_cross_validation_scores_each_image_once_and_then_refits(fashion, tmp_path):
    data = fashion.take(np.arange(120))
    run = caps_keras.train(data, "run", folds=2, epochs=2, **TINY)
    assert sorted(run.evaluation.names) == sorted(f"image {n}" for n in range(120))
    assert run.history.fold.tolist() == [1, 1, 2, 2] and "2 folds scored" in str(run.evaluation)
    assert run.model.calibration == caps_keras.open_model("run/runs/fold-1").calibration
    refitted = caps_keras.train(data, "run", folds=2, epochs=2, refit=True, **TINY)
    assert refitted.evaluation.accuracy == run.evaluation.accuracy
    assert set(pd.read_csv(tmp_path / "run/split.csv").part) == {"train"}
    assert Predictor("run").calibration.checksum == refitted.model.calibration["checksum"]
    assert "trained on all of these images" in str(caps_keras.evaluate("run", data))


@on_torch
def test_compare_gives_each_model_its_twin_and_its_options(fashion, tiny_backbone, monkeypatch):
    data, options = fashion.take(np.arange(100)), {"weights": tiny_backbone, "verbose": False, "seeds": 1}
    result = caps_keras.compare(
        data, "out", epochs=1, model_options={"filters": 2, "decoder": None}, **options
    )
    assert result.results.has_capsules.tolist() == [True, False, True, False, False]
    assert all(f"and {name}_softmax" in result.verdict for name in ("backbone", "lite"))
    with pytest.raises(InputError, match="has the option 'width'"):
        caps_keras.compare(data, "other", model_options={"width": 2}, **options)


@pytest.mark.one_backend
def test_the_report_derives_what_each_model_was_trained_on():
    recipes = {
        "a": Recipe(1, 1, 1, distortion=MILD),
        "b": Recipe(1, 1, 1),
        "c": Recipe(2, 1, 1, distortion=MILD),
    }
    assert comparison.describe_augmentations(recipes) == [
        "Trained with rotations of up to 10 degrees and shifts of up to 10% of the side: a, c.",
        "Trained with neither rotations nor shifts: b.",
    ]
