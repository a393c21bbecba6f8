"""The time from a camera's frame to its result, of teaching, and of `predict` on a video and on one image.

python benchmarks/camera.py [MODEL]
"""

import http.client
import io
import re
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
# Recording five classes takes a user at least this long, during which Keras loads.
RECORDING_SECONDS = 10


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


def encode_frame(photo, angle=0):
    ImageOps.pad(photo.rotate(angle), (640, 480)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def time_server(model, photos, directory):
    command = [sys.executable, "-m", "caps_keras", "serve", model, "--project", Path(directory, "project")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        connection = http.client.HTTPConnection(re.search(r"//(\S+)", server.stdout.readline())[1])

        def time_request(path, body=None):
            start = time.perf_counter()
            connection.request("POST", f"/api/{path}", body)
            content = (response := connection.getresponse()).read()
            assert response.status == 200, content
            return time.perf_counter() - start

        try:
            times = [time_request("frame?stream=a", encode_frame(photos[0], n % 5)) for n in range(100)]
            print(f"From a JPEG frame to its result: {1000 * statistics.median(times):.1f} ms")
            for index, photo in enumerate(photos):
                time_request(f"project/class?name={index}")
                for angle in range(-15, 15):
                    time_request(
                        f"project/example?name={index}&recording=r{index}", encode_frame(photo, angle)
                    )
            time.sleep(RECORDING_SECONDS)
            connection.close()  # as the server does after 5 s. The next request opens another
            for kind in ("hand", "image"):
                print(f"Teaching 5 x 30, {kind} model: {time_request(f'project/model?kind={kind}'):.1f} s")
        finally:
            server.terminate()


def main(model="asl_alphabet"):
    prepare_process()
    import caps_keras
    from caps_keras.inference.model_files import list_examples

    files = list_examples("sign_digits")
    file, photos = files[0], list(map(Image.open, files))
    with tempfile.TemporaryDirectory() as directory:
        time_server(model, photos, directory)
        for seconds in (10, 20):
            write_video(path := Path(directory, "clip.mp4"), photos[0], seconds)
            start = time.perf_counter()
            caps_keras.predict(model, path)
            speed, peak = seconds / (time.perf_counter() - start), resource.getrusage(0).ru_maxrss / 2**10
            print(f"{seconds} s of video: {speed:.1f} times real time, peak memory {peak:.0f} MiB")
    command = [sys.executable, "-m", "caps_keras", "predict", model, file]
    times = timeit.repeat(
        lambda: subprocess.run(command, check=True, capture_output=True), repeat=3, number=1
    )
    print(f"The predict command on one image: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
