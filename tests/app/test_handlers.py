"""The page's events on the shipped sign model, without a browser."""

import re
import shutil

import numpy as np
import pytest
from helpers import create_narrow_model, draw_pixels
from PIL import Image
from videos import create_camera_frame, write_video

from caps_keras.app import handlers as module
from caps_keras.inference.calibration import fit_calibration
from caps_keras.inference.model_files import find_model_file, list_examples
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.scoring import compute_outputs
from caps_keras.inference.segments import Speller

pytestmark = pytest.mark.one_backend
EXAMPLES = {file.stem[-1]: file for file in list_examples("sign_digits")}


@pytest.fixture(scope="module")
def handlers():
    return module.Handlers(Predictor("sign_digits"))


def get_label(page):
    return re.search('"caps-label">(.*?)</p>', page)[1]


def test_the_shipped_model_knows_its_examples_in_a_wide_or_mirrored_frame(handlers):
    assert len(EXAMPLES) >= 4 and find_model_file("sign_digits").stat().st_size < 3e6
    for label, file in EXAMPLES.items():
        frame = create_camera_frame(file)
        Image.fromarray(frame).save("wide.png")
        pages = [handlers.process_upload(file), handlers.process_upload("wide.png")]
        pages += [handlers.process_frame(x, Speller()) for x in (frame, frame[:, ::-1])]
        assert list(map(get_label, pages)) == [label] * 4 and pages[0].count("<img") == 3


def test_a_model_of_wide_frames_knows_those_frames():
    frames = np.stack([np.asarray(Image.fromarray(x).resize((640, 480))) for x in draw_pixels(6, 6, 8, 3)])
    model = create_narrow_model("lite_capsnet", (32, 32, 3), 2)
    outputs = compute_outputs(model, model.preprocessor.convert_images(frames).__getitem__, np.arange(6))
    model.calibration = fit_calibration(model, outputs.features, (outputs, np.arange(6) % 2)).get_config()
    recognizer = module.Handlers(Predictor(model)).recognizer
    for frame in frames:
        recognition = recognizer.recognize_frame(frame)
        assert recognition.is_known and np.array_equal(
            recognition.crop, model.preprocessor.convert_image(frame)
        )


def test_an_empty_frame_is_unknown(handlers):
    for frame in (np.full((360, 640, 3), 200, "uint8"), draw_pixels(90, 160, 3)):
        assert get_label(handlers.process_frame(frame, Speller())) == "<i>unknown</i>"


def test_a_video_is_spelled_and_bad_uploads_get_a_message(handlers, tmp_path, monkeypatch):
    labels = list(EXAMPLES)[:2]
    clip = write_video(
        tmp_path / "a.mp4", [create_camera_frame(EXAMPLES[x]) for x in labels for _ in range(14)]
    )
    assert f'"caps-text">{"".join(labels)}<' in handlers.process_upload(clip)
    monkeypatch.setattr(module, "MAX_VIDEO_SECONDS", 1)
    assert "a.mp4 lasts 3 s, and the limit is 1 s" in handlers.process_upload(clip)
    page = handlers.process_upload(shutil.copy(__file__, tmp_path / "<b>.png"))
    assert "Cannot read the image &lt;b&gt;.png" in page and str(tmp_path) not in page


@pytest.mark.parametrize(("options", "picture_count"), [({"head": "softmax"}, 1), ({"decoder": None}, 2)])
def test_other_models_show_what_they_have_and_class_names_stay_text(options, picture_count):
    model = create_narrow_model("lite_capsnet", classes=2, **options)
    model.class_names = ("<b>one", "<b>two")
    page = module.Handlers(Predictor(model)).process_frame(draw_pixels(36, 64, 3), Speller())
    assert page.count("<img") == picture_count and "<b>" not in page and "Spelled" not in page
