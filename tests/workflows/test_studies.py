"""`compare` on variants and folds, and the options that serve a study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, draw_pixels

import caps_keras
from caps_keras import InputError
from caps_keras.cli.options import parse_grid
from caps_keras.training import planning
from caps_keras.training.options import TrainOptions
from caps_keras.workflows.comparison.variants import list_variants

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")


def list_options(models, vary, **shared):
    variants = list_variants(models, vary, TrainOptions(**shared), lambda _: "lite_capsnet")
    return {x.name: (x.model, x.options.epochs, x.options.model_options) for x in variants}


def test_each_model_varies_in_the_options_that_it_has():
    grid = parse_grid(["routings=1,3", "epochs=2"])
    assert list_options(["capsnet", "lite_softmax"], grid, model_options={"dropout": 0.1}) == {
        "capsnet epochs=2 routings=1": ("capsnet", 2, {"dropout": 0.1, "routings": 1}),
        "capsnet epochs=2 routings=3": ("capsnet", 2, {"dropout": 0.1, "routings": 3}),
        "lite_softmax epochs=2": ("lite_softmax", 2, {}),
    }
    assert list_options({"long": {"epochs": 9, "filters": 2}, "other": "capsnet"}, {}, epochs=1) == {
        "long": ("lite_capsnet", 9, {"filters": 2}),
        "other": ("capsnet", 1, {}),
    }
    (variant, _) = list_variants({"a b/c": "capsnet"}, {"routings": [1, 2]}, TrainOptions(), None)
    assert variant.directory_name == "a%20b%2Fc,routings=1"
    expected = {"augmentation": ["none", "mild"], "decoder": [None, "dense"], "batch_size": [(1, 2), 3]}
    assert parse_grid(["augmentation=none,mild", "decoder=none, dense", "batch-size=(1,2),3"]) == expected


@pytest.mark.parametrize(
    ("models", "vary", "message"),
    [
        (["capsnet"], {"width": [1, 2]}, "has the option 'width'"),
        (["capsnet"], {"seed": [1, 2]}, "share `seed`"),
        (["capsnet"], {"routings": 3}, "list of values"),
        (["capsnet"], {"routings": [3, 3]}, "different names"),
        (["capsnet"], {"epochs": [1, 0]}, "`epochs` must be"),
        (["capsnet"], {}, "from 2 to 256"),
        (["capsnet"], {name: range(1, 1000) for name in ("routings", "epochs", "filters")}, "from 2 to 256"),
        ({"a": {"model": "lite_softmax", "routings": 2}}, {}, "a does not accept the option 'routings'"),
    ],
)
def test_an_invalid_grid_is_named(models, vary, message):
    with pytest.raises(InputError, match=message):
        list_options(models, vary)


def test_a_grid_on_folds_resumes_and_grows(fashion, run_command):
    data = fashion.take(np.flatnonzero(fashion.labels < 3)[:90])
    np.savez("data.npz", x=data.images, y=data.labels)
    command = [
        "compare",
        "data.npz",
        "--out=out",
        "--folds=2",
        "--epochs=1",
        "--option=filters=2",
        "--option=decoder=none",
    ]
    output = run_command(*command, "--vary=routings=1,2").stdout
    assert output.index("4 of 4 runs remain. Estimated time") < output.index("epoch 1/1")
    times = {file: file.stat().st_mtime_ns for file in Path("out").glob("runs/*/model.keras")}
    output = run_command(*command, "--vary=routings=1,2,3", "--reference=lite_capsnet routings=3").stdout
    assert "2 of 6 runs remain" in output and "The best on validation is" in output
    assert len(times) == 4 and all(file.stat().st_mtime_ns == time for file, time in times.items())
    scores = pd.read_csv("out/scores.csv")
    assert len(scores) == 3 * 90 and not scores.duplicated(["model", "image"]).any()
    np.testing.assert_allclose(scores.filter(like="score: ").sum(axis=1), 1, atol=1e-4)
    for fold, rows in scores.groupby("fold"):
        (text,) = {file.read_text() for file in Path("out").glob(f"runs/fold-{fold}-*/split.csv")}
        assert 3 * text.count(",test,") == len(rows) and ",validation," in text
    assert set(pd.read_csv("out/manuscript/tests.csv").reference) == {"lite_capsnet routings=3"}
    method = Path("out/manuscript/methods.txt").read_text(encoding="utf-8")
    assert all(text in method for text in ("90 images", "Fold 2: Split", "1 epoch of", "Keras 3", "Holm"))
    assert "folds" in run_command(*command, "--folds=3", "--vary=routings=1,2", fails=True).stderr


def test_train_writes_scores_explanations_and_event_files(fashion):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = {"epochs": 2, "model_options": {"filters": 2}, "augmentation": "none", "tensorboard": True}
    run = caps_keras.train(fashion.take(np.arange(80)), "run", verbose=False, folds=2, **options)
    assert sorted(set(pd.read_csv("run/scores.csv").fold)) == [1, 2]
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert page.count('alt="Grad-CAM"') == page.count('alt="Couplings"') == 12 and "no augmentation" in page
    for index, row in run.evaluation.mistakes.head(12).iterrows():
        assert (run.evaluation.explanations[index].name, run.evaluation.explanations[index].label) == (
            row.image,
            row.predicted,
        )
    events = EventAccumulator("run/runs/fold-1/tensorboard/validation").Reload()
    assert [event.step for event in events.Tensors("epoch_loss")] == [0, 1]


@pytest.mark.parametrize(("model", "side", "expected"), [("lite_capsnet", 8, 8), ("capsnet", 12, 32)])
def test_arrays_are_enlarged_only_if_the_model_needs_it(model, side, expected):
    request = planning.parse_request(
        (draw_pixels(4, side, side), [0, 0, 1, 1]), "run", {"model_options": {"filters": 2}}
    )
    assert planning.create_setup(request, model, request.directory).data.image_shape[0] == expected
