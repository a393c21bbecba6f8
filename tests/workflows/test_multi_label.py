"""Each class is a bright quadrant, and an image has any number of them."""

import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, NARROW, draw_pixels
from PIL import Image

import caps_keras

LABELS = np.random.default_rng(0).integers(0, 2, (320, 3), "uint8")
QUADRANTS = np.pad(LABELS, [(0, 0), (0, 1)], constant_values=1).reshape(-1, 2, 2, 1)
IMAGES = QUADRANTS.repeat(8, 1).repeat(8, 2) * np.uint8(150) + draw_pixels(320, 16, 16, 1) // 3
CAPSULES = {"size": 16, "model_options": {**NARROW, "kernel_size": 5, "routings": 1}}
CASES = [("capsnet", CAPSULES)]
if BACKEND == "torch":  # the others spend their time compiling
    softmax_head = {"size": 16, "model_options": {"filters": 4, "head": "softmax"}, "augmentation": "shifts"}
    CASES += [("lite_capsnet", softmax_head), ("mobilenet_v2_mlp", {"weights": "weights"})]


@pytest.mark.skipif(
    BACKEND == "jax", reason="JAX compiles slowly, and test_network.py trains it on such labels"
)
@pytest.mark.parametrize(("name", "options"), CASES)
def test_multi_hot_labels_train_evaluate_and_predict(name, options, tmp_path, tiny_backbone):
    arrays = {
        "x_train": IMAGES[:280],
        "y_train": LABELS[:280],
        "x_test": IMAGES[280:],
        "y_test": LABELS[280:],
    }
    np.savez("data.npz", **arrays, class_names=["a", "b", "c"])
    run = caps_keras.train("data.npz", "run", name, verbose=False, epochs=6, learning_rate=0.01, **options)
    assert run.evaluation.accuracy > 0.9 and run.evaluation.summary().startswith("Exact-match")
    assert run.history.train_accuracy.iloc[-1] > 0.8
    assert set(pd.read_csv("run/split.csv").label.dropna()) >= {"a", "a + b + c"}

    reordered = {"x_train": IMAGES[280:], "y_train": LABELS[280:, ::-1], "class_names": ["c", "b", "a"]}
    evaluation = caps_keras.evaluate("run", reordered, tmp_path / "out")
    assert evaluation.accuracy == run.evaluation.accuracy and "true positive" in str(evaluation)
    assert evaluation.per_class.images.tolist() == LABELS[280:].sum(0).tolist()

    for file, row in {"both.png": [1, 0, 1], "none.png": [0, 0, 0]}.items():
        Image.fromarray(IMAGES[np.all(row == LABELS, 1)][0, ..., 0]).save(file)
    rows = caps_keras.predict("run", ["both.png", "none.png"])
    assert rows.groupby("path").label.agg(set).tolist() == [{"a", "c"}, {""}]


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
def test_only_independent_scores_are_evaluated_on_multi_hot_labels():
    capsules, softmax = (
        caps_keras.create_model("lite_capsnet", (16, 16, 1), 3, filters=2, head=x)
        for x in ("capsules", "softmax")
    )
    expected = np.mean(((capsules.predict(IMAGES, verbose=0) >= 0.5) == LABELS).all(1))
    assert caps_keras.evaluate(capsules, (IMAGES, LABELS)).accuracy == expected
    with pytest.raises(caps_keras.InputError, match="softmax of lite_capsnet gives one class"):
        caps_keras.evaluate(softmax, (IMAGES, LABELS))
