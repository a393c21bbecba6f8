"""The hand stage, and hand models through every workflow."""

import subprocess

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, assert_close, draw_normal
from PIL import Image
from sklearn.datasets import load_sample_image
from videos import create_face_frame, create_hand_frame, write_video

import caps_keras
from caps_keras import InputError, skeleton
from caps_keras.datasets.hands import finder, networks
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.execution.runner import run_experiment
from caps_keras.experiments.plan import Request, Scale
from caps_keras.inference.model_files import find_model_file, list_examples
from caps_keras.inference.predictor import Predictor

pytestmark = pytest.mark.usefixtures("hand_networks")
on_torch = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
LETTERS = {file.stem[-1]: file for file in list_examples("asl_alphabet")}


@pytest.fixture
def photos(tmp_path):
    """Two signs by eight people, and one photo without a hand."""
    for letter in "FV":
        (directory := tmp_path / "photos" / letter).mkdir(parents=True)
        for n in range(8):
            frame = Image.fromarray(create_hand_frame(LETTERS[letter], 55 * n, 140 + 10 * n))
            frame.rotate(4 * n - 14, fillcolor=(30 * n, 90, 90)).save(directory / f"p{n}.jpg")
    Image.fromarray(create_face_frame()).save(directory / "p0_face.jpg")
    return tmp_path / "photos"


def test_the_shipped_model_reads_either_hand_anywhere_and_no_other_picture():
    assert find_model_file("asl_alphabet").stat().st_size < 1e6
    frames = [
        create_hand_frame(file, left, side)
        for file in LETTERS.values()
        for left, side in ((10, 250), (500, 110))
    ]
    others = [create_face_frame(), *map(load_sample_image, ("china.jpg", "flower.jpg"))]
    rows = caps_keras.predict("asl_alphabet", [*frames, *(x[:, ::-1] for x in frames), *others])
    assert rows.label.tolist() == [*np.repeat(list(LETTERS), 2)] * 2 + ["no hand"] * 3
    assert rows.is_known[:16].mean() > 0.8 and not rows.is_known[16:].any() and rows.score[16:].isna().all()


@pytest.mark.one_backend
def test_a_hand_between_two_letters_is_unknown():
    first, second = (finder.find_hand(create_hand_frame(LETTERS[x], 200)) for x in "FV")
    _, distances = Predictor("asl_alphabet").predict_inputs(np.stack([first, (first + second) / 2, second]))
    assert (distances <= 1).tolist() == [True, False, True]


@pytest.mark.one_backend
def test_a_tracked_hand_needs_no_detector(tmp_path, monkeypatch):
    calls, run_network = [], networks.run_network
    monkeypatch.setattr(networks, "run_network", lambda name, *x: calls.append(name) or run_network(name, *x))
    frames = [create_hand_frame(LETTERS["V"], 8 * n) for n in range(20)] + [create_face_frame()]
    rows = caps_keras.predict("asl_alphabet", write_video(tmp_path / "a.mp4", frames), segments=True)
    assert rows.label.tolist() == ["V", "no hand"] and networks.PALM not in calls[4:22]


@pytest.mark.one_backend
def test_missing_or_changed_networks_name_the_option(tmp_path, monkeypatch, hand_networks, run_command):
    for name in networks.SHA256:
        (tmp_path / name).write_bytes((hand_networks / name).read_bytes()[:-1])
    result = run_command("predict", "asl_alphabet", LETTERS["V"], "--hand-models", tmp_path, fails=True)
    assert "SHA-256" in result.stderr and "--hand-models" in result.stderr
    monkeypatch.delenv(networks.DIRECTORY_VARIABLE)
    monkeypatch.setattr(
        subprocess, "run", lambda *_, **__: subprocess.CompletedProcess((), 1, "", "No route")
    )
    with pytest.raises(InputError, match=r"No route\n.*--hand-models"):
        networks.load_networks()


@pytest.mark.parametrize("name", ["hand_capsnet", "hand_softmax"])
def test_a_hand_model_learns_saves_and_ignores_position_and_size(name, tmp_path):
    labels, model = np.arange(128) % 2, caps_keras.create_model(name, (640, 640, 3), 2)
    landmarks = draw_normal(2, *skeleton.SHAPE)[labels]
    model.compile(keras.optimizers.Adam(0.005))
    model.fit(landmarks, labels, epochs=5, verbose=0)
    model.save(tmp_path / "model.keras")
    scores = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(landmarks[:2])
    assert scores.argmax(1).tolist() == [0, 1] and not model.predict_on_batch(0 * landmarks[:2]).any()
    assert_close(model.predict_on_batch(80 * landmarks[:2] + 300), scores, 1e-3)


@on_torch
def test_train_evaluate_and_fine_tuning_count_an_image_without_a_hand_as_wrong(photos, run_command):
    options = ["--split=random", "--epochs", 10]  # a class's photos are copies of one
    output = run_command("train", photos, "--out", "run", "--model", "hand_capsnet", *options).stdout
    assert "No hand was found in 1 of the 17 images, such as V/p0_face.jpg" in output
    evaluation = caps_keras.evaluate("run", photos)
    assert evaluation.accuracy == 16 / 17 and evaluation.mistakes.predicted.tolist() == ["no hand"]
    tuned = caps_keras.train(
        photos, "tuned", from_model="asl_alphabet", split="random", epochs=10, verbose=False
    )
    assert caps_keras.predict(tuned.model, [LETTERS["F"], LETTERS["V"]]).label.tolist() == ["F", "V"]
    (photos / "face").mkdir()
    (photos / "V" / "p0_face.jpg").rename(photos / "face" / "a.jpg")
    with pytest.raises(InputError, match="No training image of face shows a hand"):
        caps_keras.train(photos, "other", "hand_capsnet", split="random", verbose=False)


@on_torch
def test_train_suggests_the_hand_model_and_compare_takes_it(photos, run_command, monkeypatch):
    output = run_command(
        "train", photos, "--out", "auto", "--option=filters=2", "--size=12", "--epochs=1"
    ).stdout
    assert "--model hand_capsnet" in output
    monkeypatch.setattr("caps_keras.inference.robustness.MAX_LARGE_IMAGES", 1)
    options = {"seeds": 1, "epochs": 30, "split": "random", "verbose": False}
    results = caps_keras.compare(photos, "comparison", ["hand_capsnet", "hand_softmax"], **options).results
    assert results.has_capsules.tolist() == [True, False] and results.test_accuracy.min() >= 0.8


@pytest.mark.one_backend
def test_a_hand_model_exports_from_landmarks(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    model, landmarks = (
        caps_keras.open_model("asl_alphabet"),
        finder.find_hand(create_hand_frame(LETTERS["V"], 99))[None],
    )
    runner = Interpreter(str(caps_keras.export(model, tmp_path / "a.tflite"))).get_signature_runner()
    assert_close(*runner(images=landmarks).values(), model.predict_on_batch(landmarks), 1e-3)


@on_torch
def test_the_experiment_holds_out_each_set_and_signer(tmp_path):
    landmarks = np.stack([finder.find_hand(create_hand_frame(LETTERS[x], 99)) for x in "FV"] * 9)
    arrays = {"lm": landmarks, "letters": list("FV" * 9)}
    np.savez(tmp_path / "aslhg.npz", **arrays, signer=np.repeat(["P1", "P2"], 9), frame_size=[1, 1])
    np.savez(tmp_path / "aslnow.npz", **arrays, aspect=[1, 1])
    for letter in "FV":
        for name in (
            f"aslyset/User1_{letter}_1",
            f"lee/{letter}1_jpg.rf.0",
            f"massey/hand1_{letter.lower()}_1",
            f"asl-alphabet/{letter}/{letter}1",
        ):
            (path := tmp_path / f"{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(LETTERS[letter].read_bytes())
    request = Request(str(tmp_path), Scale.SMOKE, models=("hand_capsnet", "dw_capsnet_mini"))
    report = run_experiment(EXPERIMENTS["asl_new_signers"], request, tmp_path / "out").read_text()
    images = pd.read_csv(tmp_path / "out/results.csv").groupby(["model", "set"]).images.agg(list)
    assert images["hand_capsnet", "ASL-HG"] == [9, 9] and len(images) == 6 + 2 and "| Massey" in report
