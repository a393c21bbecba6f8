"""Time and peak memory of loading generated JPEG files into an empty cache, and again from the cache.

Run it from the checkout as `python benchmarks/loading.py DIRECTORY`. The files are written to DIRECTORY
once. To compare with another version, put that version on PYTHONPATH.
"""

import argparse
import io
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from caps_keras import datasets

# The number of files, and their width and height.
CASES = {"small": (100_000, 64, 64), "12mp": (60, 4000, 3000), "144mp": (4, 12000, 12000)}


def write_files(root: Path, count: int, width: int, height: int) -> None:
    """Copies of one image with smooth shapes and fine noise, which compresses about as a photo does."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(0, 256, (12, 12, 3), dtype="uint8")).resize((width, height))
    noise = Image.fromarray(rng.integers(0, 256, (height, width), dtype="uint8")).convert("RGB")
    Image.blend(shapes, noise, 0.06).save(encoded := io.BytesIO(), "JPEG", quality=90)
    for index in range(count):
        (directory := root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        (directory / f"{index}.jpg").write_bytes(encoded.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--case", choices=CASES, default="small")
    parser.add_argument("--size", type=int, default=32)
    arguments = parser.parse_args()
    if not (root := arguments.directory / arguments.case).exists():
        write_files(root, *CASES[arguments.case])
        print(f"Wrote {root}. Run again to measure.")
        return
    with tempfile.TemporaryDirectory() as os.environ["CAPS_KERAS_CACHE"]:
        for name in ("empty cache", "cached"):
            initial_peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
            cpu_start = time.process_time()
            datasets.load(root, arguments.size)
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
            growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak) / 1024
            print(
                f"{arguments.case}, {name}: {seconds:.2f} s, CPU {cpu_seconds:.2f} s, peak +{growth:.0f} MiB"
            )


if __name__ == "__main__":
    main()
