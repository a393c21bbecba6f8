"""The page's server and recognisers, without a browser."""

import io
import socket
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import create_narrow_model, draw_pixels
from PIL import Image
from videos import create_camera_frame, create_hand_frame, write_video

import caps_keras
from caps_keras import InputError
from caps_keras.app import uploads
from caps_keras.app.project import Project
from caps_keras.app.recognizer import create_recognizer
from caps_keras.app.server import create_app
from caps_keras.inference.calibration_fit import fit_calibration
from caps_keras.inference.model_files import list_examples
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.scoring import compute_outputs

pytestmark = pytest.mark.one_backend
DIGITS, LETTERS = ({x.stem[-1]: x for x in list_examples(name)} for name in ("sign_digits", "asl_alphabet"))


def create_client(model):
    return TestClient(create_app(Path(model), Project(Path("project"))), "http://127.0.0.1")


def encode_jpeg(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def test_the_digit_model_knows_its_examples_in_a_wide_or_mirrored_frame():
    client = create_client("sign_digits")
    for label, file in DIGITS.items():
        frames = [encode_jpeg(create_camera_frame(file)[:, ::step]) for step in (1, -1)]
        responses = [client.post("/api/frame?stream=a", content=x) for x in frames]
        responses += [
            client.post("/api/upload?name=a.jpg", content=x) for x in (frames[0], file.read_bytes())
        ]
        assert [(x.json()["label"], len(x.json()["pictures"])) for x in responses] == [(label, 3)] * 4
    assert (
        client.post("/api/frame?stream=a", content=encode_jpeg(draw_pixels(90, 160, 3))).json()["label"]
        is None
    )


@pytest.mark.parametrize(("options", "picture_count"), [({"head": "softmax"}, 1), ({"decoder": None}, 2)])
def test_a_model_of_wide_frames_knows_those_frames(options, picture_count):
    frames = np.stack([np.asarray(Image.fromarray(x).resize((640, 480))) for x in draw_pixels(6, 6, 8, 3)])
    model = create_narrow_model("lite_capsnet", (32, 32, 3), 2, **options)
    outputs = compute_outputs(model, model.preprocessor.convert_images(frames).__getitem__, np.arange(6))
    model.calibration = fit_calibration(model, outputs.features, (outputs, np.arange(6) % 2)).get_config()
    for result in map(create_recognizer(Predictor(model)).create_stream(), frames):
        assert result.is_known and len(result.pictures) == picture_count


def test_signs_of_one_second_are_spelled_from_a_video_or_an_animation(tmp_path, hand_networks, monkeypatch):
    client, frames = create_client("asl_alphabet"), [create_hand_frame(LETTERS[x], 60) for x in "VOW"]
    write_video(tmp_path / "a.mp4", np.repeat(frames, 10, 0))
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=1000)
    for name in ("a.gif", "a.mp4"):
        result = client.post(f"/api/upload?name={name}", content=(tmp_path / name).read_bytes()).json()
        assert result["text"] == "VOW" and result["segments"][-1][2] == pytest.approx(3)
    monkeypatch.setattr(uploads, "MAX_VIDEO_SECONDS", 1)
    response = client.post("/api/upload?name=a.mp4", content=(tmp_path / "a.mp4").read_bytes())
    assert response.json()["error"].startswith("a.mp4 lasts 3 s, and the limit is 1 s")


def test_other_sites_and_other_files_are_refused(tmp_path):
    client, frame = create_client("sample"), encode_jpeg(draw_pixels(8, 8, 3))
    assert (
        client.post("/api/project/class?name=a", headers={"origin": "http://other.test"}).status_code == 403
    )
    assert client.get("/api/state", headers={"host": "other.test"}).status_code == 400
    assert client.post("/api/project/class?name=a").status_code == 200
    (tmp_path / "private.jpg").write_bytes(frame)
    for query in ("name=..&example=private.jpg", "name=a&example=../../private.jpg"):
        assert {
            client.request(x, f"/api/project/example?{query}").status_code for x in ("GET", "DELETE")
        } == {400}
    assert client.post("/api/project/example?name=a&recording=../x", content=frame).status_code == 400
    assert [path.name for path in (tmp_path / "project").rglob("*")] == ["a"]


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", "a\\b", ".hidden", "CON", "a.", "x" * 41, "no label", "CAT"]
)
def test_a_class_name_is_never_an_unsafe_path(tmp_path, name):
    (project := Project(tmp_path / "project")).add_class("cat")
    with pytest.raises(InputError):
        project.add_class(name)
    assert project.list_examples() == {"cat": []}


def test_a_taught_image_model_survives_a_restart_and_train_reads_the_project(tiny_backbone, monkeypatch):
    monkeypatch.setattr(
        "caps_keras.training.options.TrainOptions.list_weights", lambda _: [str(tiny_backbone)]
    )
    client, images = create_client("sample"), {"red": (200, 30, 30), "blue": (30, 30, 200)}
    frames = {name: encode_jpeg(np.full((48, 64, 3), colour, "uint8")) for name, colour in images.items()}
    assert "at least two classes" in client.post("/api/project/model?kind=image").json()["error"]
    for name, frame in frames.items():
        client.post(f"/api/project/class?name={name}")
        for recording in ("r1", "r1", "r2", "r2"):
            client.post(f"/api/project/example?name={name}&recording={recording}{name}", content=frame)
    assert client.post("/api/project/model?kind=image").status_code == 200
    restarted = create_client("sample")
    for name, frame in frames.items():
        assert restarted.post("/api/frame?stream=a&model=taught", content=frame).json()["label"] == name
    assert len(set(caps_keras.datasets.load("project").groups)) == 4


def test_a_port_in_use_names_the_flag(run_command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "--port" in run_command("serve", "--port", listener.getsockname()[1], fails=True).stderr


def test_the_json_endpoint_gives_what_predict_gives(default_runtime):
    client, photo = create_client("sign_digits"), DIGITS["2"]
    expected = caps_keras.predict("sign_digits", photo, top_k=2)
    assert client.post("/api/predict?top_k=2", content=photo.read_bytes()).json() == {
        "predictions": expected[["label", "score"]].to_dict("records"),
        "is_known": True,
    }
    response = client.post("/api/predict", content=b"text")
    assert response.status_code == 400 and "the image in the request's body" in response.json()["error"]
