"""`caps-keras serve` in Chromium, with a video file as the camera."""

import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from helpers import ROOT
from playwright.sync_api import expect, sync_playwright
from videos import create_camera_frame, write_video

from caps_keras.inference.model_files import list_examples

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.one_backend, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]
TIMEOUT_MILLISECONDS = 60_000


@pytest.fixture
def url(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    # The server must not follow these.
    variables = {"GRADIO_SERVER_NAME": "127.0.0.2", "GRADIO_ALLOWED_PATHS": str(tmp_path)}
    environment = os.environ | variables | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary)}
    command = [sys.executable, "-m", "caps_keras", "serve"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.terminate()
    assert not list(temporary.glob("caps-keras-*"))


def test_the_page_spells_from_a_camera_and_survives_a_bad_upload(url, tmp_path):
    first, second, *_, last = list_examples("sign_digits")
    frames = [create_camera_frame(file) for file in (first, second) for _ in range(75)]
    camera = write_video(tmp_path / "camera.mjpeg", frames, codec="mjpeg")
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-video-capture={camera}", "--disable-quic"]
    (tmp_path / "broken.jpg").write_text("no image")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser,
    ):
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.locator("#examples img").last.click(timeout=TIMEOUT_MILLISECONDS)
        expect(page.locator(".caps-label")).to_have_text(last.stem[-1])
        page.get_by_text("Click to Access Webcam").click()
        page.get_by_text("Record", exact=True).click()
        expect(page.locator(".caps-text")).to_contain_text(first.stem[-1] + second.stem[-1])
        page.get_by_text("Stop", exact=True).click()
        page.get_by_role("tab", name="Image or video").click()
        page.locator("#upload input[type=file]").set_input_files(tmp_path / "broken.jpg")
        expect(page.locator(".caps-error")).to_contain_text("Cannot read the image broken.jpg")
        page.locator("#upload input[type=file]").set_input_files(second)
        expect(page.locator(".caps-label")).to_have_text(second.stem[-1])
    assert [x for x in requests if not x.startswith((url, "data:", "blob:"))] == []
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{url}/gradio_api/file={tmp_path / 'broken.jpg'}")
