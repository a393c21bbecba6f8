"""The programs in docs/examples, on exports of each kind."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, run_python
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright
from videos import write_video

import caps_keras
from caps_keras import layers
from caps_keras.inference.model_files import list_examples

pytestmark = pytest.mark.one_backend
EXAMPLES = ROOT / "docs" / "examples"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def create_multi_label_model():
    """Grey and uncalibrated. Its first two classes are present in any bright image."""
    encoder = [layers.PixelScaling(), layers.PrimaryCapsules(1), layers.CapsuleLayer(3, 4, routings=1)]
    model = caps_keras.CapsuleNetwork((2, 2, 1), encoder, class_names=["<a>", "b", "c"], multi_label=True)
    encoder[-1].kernel.assign(np.ones(encoder[-1].kernel.shape) * np.array([9, 3, 0])[:, None, None])
    return model


@pytest.fixture
def frames():
    """The sign for 2 in a wide frame, and a blank wall."""
    hand = np.asarray(ImageOps.pad(Image.open(list_examples("sign_digits")[1]), (160, 100), color="white"))
    return [hand, np.full_like(hand, 200)]


@pytest.fixture
def digit_model():
    (model := caps_keras.open_model("sign_digits")).resize = "crop"
    return model


def test_the_camera_loop_prints_each_change(frames, digit_model):
    write_video("camera.mp4", [frames[0]] * 3 + [frames[1]] * 3)
    for model, expected in [(digit_model, ["2", "unknown"]), (create_multi_label_model(), ["<a> + b"])]:
        output = run_python(
            EXAMPLES / "camera_loop.py", caps_keras.export(model, "a.tflite"), "camera.mp4"
        ).stdout
        assert output.splitlines()[-len(expected) :] == expected


@pytest.mark.skipif(not (CHROMIUM and shutil.which("npm")), reason="needs Chromium and npm on the PATH")
def test_the_page_runs_an_export_in_chromium(frames, digit_model):
    """The runtime's files come from the npm package that the page names."""
    package = (EXAMPLES / "browser.html").read_text(encoding="utf-8").partition("/npm/")[2].partition("/")[0]
    with tarfile.open(
        subprocess.check_output(["npm", "pack", "--silent", package], text=True).strip()
    ) as archive:
        archive.extractall(filter="data")
    caps_keras.export(digit_model, "digits.onnx", "onnx")
    caps_keras.export(create_multi_label_model(), "multi.onnx", "onnx")
    for frame, name in zip(frames, ["hand.png", "wall.png"], strict=True):
        Image.fromarray(frame).save(name)
    Path("damaged.onnx").write_text("text")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page = browser.new_page()
        page.route(
            f"**/npm/{package}/dist/*",
            lambda x: x.fulfill(path=f"package/dist/{x.request.url.rpartition('/')[2]}"),
        )
        page.goto((EXAMPLES / "browser.html").as_uri())
        page.set_input_files("#model", "digits.onnx")
        for field, file, text in [
            ("#photo", "hand.png", "2 "),
            ("#photo", "wall.png", "unknown"),
            ("#model", "multi.onnx", "<a> 99% + b"),
            ("#model", "damaged.onnx", "Error"),
        ]:
            page.set_input_files(field, file)
            expect(page.locator("#result")).to_contain_text(text, timeout=30_000)
