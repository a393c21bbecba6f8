"""The time from a camera's frame to its result, of teaching, and of `predict` on a video and on one image.

python benchmarks/camera.py [MODEL]
"""

import io
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from caps_keras.cli.process import prepare_process

FPS = 30


def write_video(path, photo, seconds):
    """`photo` drifts across the frames, so that each differs from the last."""
    pixels = np.asarray(ImageOps.pad(photo, (1280, 720)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = 1280, 720
        for index in range(seconds * FPS):
            container.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.roll(pixels, round(250 * np.sin(index / 40)), 1), "rgb24")
                )
            )
        container.mux(stream.encode())


def time_server(model, photos, directory):
    from fastapi.testclient import TestClient

    from caps_keras.app.project import Project
    from caps_keras.app.server import create_app

    def encode_frame(photo, angle=0):
        ImageOps.pad(photo.rotate(angle), (640, 480)).save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    with TestClient(
        create_app(Path(model), Project(Path(directory, "project"))), "http://127.0.0.1"
    ) as client:
        frame = encode_frame(photos[0])
        times = timeit.repeat(lambda: client.post("/api/frame?stream=a", content=frame), repeat=50, number=1)
        print(f"From a JPEG frame to its result: {1000 * statistics.median(times):.1f} ms")
        for index, photo in enumerate(photos):
            client.post(f"/api/project/class?name={index}")
            for angle in range(-15, 15):
                client.post(
                    f"/api/project/example?name={index}&recording=r{index}",
                    content=encode_frame(photo, angle),
                )
        for kind in ("hand", "image"):
            start = time.perf_counter()
            client.post(f"/api/project/model?kind={kind}").raise_for_status()
            print(f"Teaching {len(photos)} x 30 frames, {kind} model: {time.perf_counter() - start:.1f} s")


def main(model="asl_alphabet"):
    prepare_process()
    import caps_keras
    from caps_keras.inference.model_files import list_examples

    files, network = list_examples("sign_digits"), caps_keras.open_model(model)
    file, photos = files[0], list(map(Image.open, files))
    with tempfile.TemporaryDirectory() as directory:
        time_server(model, photos, directory)
        for seconds in (10, 20):
            write_video(path := Path(directory, "clip.mp4"), photos[0], seconds)
            start = time.perf_counter()
            caps_keras.predict(network, path)
            speed, peak = seconds / (time.perf_counter() - start), resource.getrusage(0).ru_maxrss / 2**10
            print(f"{seconds} s of video: {speed:.1f} times real time, peak memory {peak:.0f} MiB")
    command = [sys.executable, "-m", "caps_keras", "predict", model, file]
    times = timeit.repeat(
        lambda: subprocess.run(command, check=True, capture_output=True), repeat=3, number=1
    )
    print(f"The predict command on one image: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
