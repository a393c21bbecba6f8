"""`caps-keras serve` in Chromium, with a video file as the camera."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT
from playwright.sync_api import expect, sync_playwright
from videos import create_face_frame, create_hand_frame, write_video

from caps_keras import datasets
from caps_keras.inference.model_files import list_examples

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.one_backend, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]
EXAMPLES = {file.stem[-1]: file for file in list_examples("asl_alphabet")}
# Chromium plays an MJPEG file at 30 frames a second.
SECOND = 30
expect.set_options(timeout=60_000)


@pytest.fixture
def url(tmp_path, hand_networks, default_runtime):
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "TMPDIR": str(temporary),
        "http_proxy": "http://127.0.0.1:9",
    }
    command = [sys.executable, "-m", "caps_keras", "serve", "--project", "project"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGHUP)
    assert not list(temporary.glob("caps-keras-*"))


@contextlib.contextmanager
def open_page(url, camera=None):
    """At the size of a phone. It fails on a script's error, and on a request to another host."""
    flags = ["--use-fake-ui-for-media-stream"]
    if camera:
        flags += ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={camera}"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser,
    ):
        page, requests, errors = browser.new_page(viewport={"width": 390, "height": 750}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        expect(page.locator("#about")).to_contain_text("It lacks J and Z")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert not errors and all(x.startswith((url, "data:", "blob:")) for x in requests)


def write_camera(path, *scenes):
    return write_video(
        path, [frame for frame, seconds in scenes for _ in range(seconds * SECOND)], codec="mjpeg"
    )


def test_the_page_spells_from_hands_off_centre_and_ignores_a_face(url, tmp_path):
    scenes = [(create_hand_frame(EXAMPLES[x], left), 3) for x, left in (("V", 20), ("W", 440))]
    with open_page(url, write_camera(tmp_path / "a.mjpeg", (create_face_frame(), 3), *scenes)) as page:
        text, label = page.locator("#text"), page.locator("#live-camera .label")
        page.get_by_text("Start the camera").click()
        expect(label).to_have_text("no hand")
        expect(text).to_have_value(re.compile("^(VW)+$"))
        assert page.evaluate("overlay.getContext('2d').getImageData(0, 0, 640, 360).data.some(Boolean)")
        for element in (text, page.locator("#video"), label):
            expect(element).to_be_in_viewport(ratio=1)
        page.evaluate("window.track = video.srcObject.getTracks()[0]")
        page.get_by_text("Stop the camera").click()
        assert page.evaluate("track.readyState") == "ended"
        text.fill("AB")
        for name, expected in {"Backspace": "A", "Space": "A ", "Clear": ""}.items():
            page.get_by_role("button", name=name, exact=True).click()
            expect(text).to_have_value(expected)

        page.get_by_text("Photo or video", exact=True).click()
        (tmp_path / "broken.jpg").write_text("no image")
        page.locator("#examples img").last.click()
        expect(page.locator("#uploads .label")).to_have_text("W")
        page.locator("#file").set_input_files(tmp_path / "broken.jpg")
        expect(page.locator("#uploads article").first).to_contain_text("Cannot read the image broken.jpg")
    with open_page(url) as page:
        page.get_by_text("Start the camera").click()
        expect(page.locator("#error")).to_contain_text("camera")


def test_teaching_from_an_empty_project(url, tmp_path):
    frames = {
        "peace &amp; é": create_hand_frame(EXAMPLES["V"], 40),
        "okay": create_hand_frame(EXAMPLES["F"], 400),
    }
    with open_page(url, write_camera(tmp_path / "a.mjpeg", *((x, 5) for x in frames.values()))) as page:
        page.get_by_text("Start the camera").click()
        for name, letter in zip(frames, "VF", strict=True):
            page.get_by_role("button", name="Camera", exact=True).click()
            for expected in ({"V": "F", "F": "V"}[letter], letter):  # the start of the sign's scene
                expect(page.locator("#live-camera .label")).to_have_text(expected)
            page.get_by_role("button", name="Teach").click()
            page.locator("#class-name").fill(name)
            page.get_by_text("Add the class").click()
            card = page.locator("#classes article", has_text=name)
            card.locator(".record").hover()
            page.mouse.down()
            expect(card.locator("img").nth(4)).to_be_attached()
            page.mouse.up()
        (thumbnail := card.locator(".thumbnails button").first).click(trial=True)
        deleted = tmp_path / "project/okay" / thumbnail.get_attribute("value")
        thumbnail.click()
        page.get_by_role("button", name="Train").click()
        expect(page.locator("#training")).to_contain_text("Trained.")
        for name in frames:
            expect(page.locator("#live-teach .label")).to_have_text(name)
        count = card.locator("img").count()
        page.locator("#corrections").get_by_text("okay").click()
        expect(card.locator("img")).to_have_count(count + 1)
        with page.expect_download() as download:
            page.get_by_text("Download the model").click()
        assert download.value.path().read_bytes() == (tmp_path / "project/.model/model.keras").read_bytes()
    data = datasets.load(tmp_path / "project", 32)
    assert set(data.class_names) == set(frames) and not deleted.exists()
    assert len(np.unique(data.groups[data.labels == 0])) == 2
