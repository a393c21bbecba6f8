"""Time and peak memory of `caps-keras train` as the number of image files grows.

    python benchmarks/scale.py [COUNT ...] [-- TRAIN OPTIONS]

The files are JPEGs of the embedded sample, each with independent noise. Every count starts with an
empty cache, in a separate process, on Linux. Prints a Markdown table.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SAMPLE_PATH = Path(__file__).parents[1] / "caps_keras/datasets/sample/fashion_mnist.npz"
# With a narrow network, the cost of the data pipeline dominates.
MODEL_OPTIONS = ["filters=8", "primary_filters=8", "decoder=None"]
DEFAULT_OPTIONS = [
    "--model=cfc_capsnet",
    "--size=64",
    "--epochs=1",
    "--batch-size=128",
    *(f"--option={option}" for option in MODEL_OPTIONS),
]


def write_images(output_directory, count):
    with np.load(SAMPLE_PATH) as sample:
        images, labels = sample["x_train"].reshape(-1, 28, 28), sample["y_train"]
    rng = np.random.default_rng(0)
    for label in set(labels):
        (output_directory / str(label)).mkdir(parents=True)
    for file_index, index in enumerate(rng.integers(len(images), size=count)):
        noisy = (images[index] + rng.normal(0, 20, (28, 28))).clip(0, 255).astype("uint8")
        Image.fromarray(noisy).save(output_directory / str(labels[index]) / f"{file_index}.jpg")


def measure_training(count, options):
    with tempfile.TemporaryDirectory() as directory:
        write_images(data := Path(directory, "data"), count)
        command = [sys.executable, "-m", "caps_keras", "train", data, "--out", f"{directory}/run", *options]
        start = time.perf_counter()
        environment = {**os.environ, "CAPS_KERAS_CACHE": f"{directory}/cache"}
        _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=sys.stderr).pid, 0)
        if status:
            sys.exit(f"Training on {count:,} images failed.")
        return time.perf_counter() - start, usage.ru_maxrss / 2**20


if __name__ == "__main__":
    arguments = [*sys.argv[1:], "--"]
    counts, options = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 : -1]
    print("| Images | Seconds | Peak GiB |\n| --- | --- | --- |")
    for count in map(int, counts or (10_000, 30_000, 100_000)):
        seconds, peak = measure_training(count, options or DEFAULT_OPTIONS)
        print(f"| {count:,} | {seconds:.0f} | {peak:.2f} |", flush=True)
