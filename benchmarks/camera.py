"""The time from a camera's frame to the page's HTML, `predict` on a 720p video, and `predict` on one image.

python benchmarks/camera.py [MODEL]
"""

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
from PIL import Image

from caps_keras.cli.process import prepare_process

FPS = 30


def write_video(path, photo, seconds):
    """`photo` drifts across the frames, so that each differs from the last."""
    pixels = np.asarray(photo.resize((1280, 720)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = 1280, 720
        for index in range(seconds * FPS):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, 3 * index, 1), "rgb24")))
        container.mux(stream.encode())


def main(model="sign_digits"):
    prepare_process()
    import caps_keras
    from caps_keras.app.handlers import Handlers
    from caps_keras.inference.model_files import list_examples
    from caps_keras.inference.predictor import Predictor
    from caps_keras.inference.segments import Speller

    file, predictor = list_examples("sign_digits")[0], Predictor(model)
    photo, handlers = Image.open(file), Handlers(predictor)
    frame = np.asarray(photo.resize((640, 360)))
    times = timeit.repeat(lambda: handlers.process_frame(frame, Speller()), repeat=50, number=1)
    print(f"Frame to HTML: {1000 * statistics.median(times):.1f} ms")
    with tempfile.TemporaryDirectory() as directory:
        for seconds in (20, 60):
            write_video(path := Path(directory, "clip.mp4"), photo, seconds)
            start = time.perf_counter()
            caps_keras.predict(predictor.model, path)
            speed, peak = seconds / (time.perf_counter() - start), resource.getrusage(0).ru_maxrss / 2**10
            print(f"{seconds} s of video: {speed:.1f} times real time, peak memory {peak:.0f} MiB")
    command = [sys.executable, "-m", "caps_keras", "predict", model, file]
    times = timeit.repeat(
        lambda: subprocess.run(command, check=True, capture_output=True), repeat=3, number=1
    )
    print(f"The predict command on one image: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
