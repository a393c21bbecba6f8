"""What loading, augmentation, callbacks and checkpoints add to an epoch of `caps-keras train`.

    python benchmarks/overhead.py

Epochs of the trainer, on images in the disk cache, alternate with epochs of a bare `fit` on an array.
Prints a Markdown table of the medians.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from caps_keras import datasets
from caps_keras.datasets.decoding import lazy
from caps_keras.models import get_spec
from caps_keras.training.config.defaults import create_recipe
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig, Split
from caps_keras.training.engine.devices import Devices
from caps_keras.training.engine.trainer import Trainer
from caps_keras.training.options import TrainOptions
from caps_keras.training.storage.run_directory import RunDirectory

EPOCHS = 10
# The model, the images' side and number, the batch size and the augmentation.
CASES = [
    ("cfc_capsnet", 32, 1280, 128, "shifts"),
    ("lite_capsnet", 32, 2560, 128, "shifts"),
    ("lite_capsnet", 64, 1280, 32, "mild"),
]


def measure_overhead(name, side, count, batch, augmentation, directory):
    random = np.random.default_rng(0)
    x, y = random.integers(0, 256, (count, side, side, 3), "uint8"), random.integers(0, 10, count)
    np.save(directory / "images.npy", x)
    setup = ModelSetup(get_spec(name), datasets.stream((x, y)))
    options = TrainOptions(EPOCHS, batch_size=batch, augmentation=augmentation)
    recipe, bare = create_recipe(setup.spec, options, count, side), setup.create_model(0)
    bare.compile(recipe.create_optimizer(count // batch))
    intervals = []

    def time_bare_epoch(_):
        start = time.perf_counter()
        bare.fit(x, y, batch_size=batch, verbose=0)
        intervals.append((start, time.perf_counter()))

    config = RunConfig(setup, Split(np.arange(count), np.arange(1)), recipe, 0, RunDirectory(directory), name)
    rows = lazy.from_npy(directory / "images.npy")
    Trainer(setup.create_model(0), recipe, 0, Devices()).train(config, rows, lambda _: None, time_bare_epoch)
    starts, ends = np.transpose(intervals)
    full, bare = starts[1:] - ends[:-1], (ends - starts)[1:]
    # The machine's speed drifts, so each epoch is set against the bare one that follows it.
    return np.median(full), np.median(bare), np.median(full / bare) - 1


if __name__ == "__main__":
    print("| Model | Pixels | Images | Batch | Augmentation | Seconds: trainer / bare | Added |")
    print("| --- " * 7 + "|")
    for name, *case in CASES:
        with tempfile.TemporaryDirectory() as directory:
            full, bare, added = measure_overhead(name, *case, Path(directory))
        cells = [f"`{name}`", *map(str, case), f"{full:.2f} / {bare:.2f}", f"{added:.0%}"]
        print(f"| {' | '.join(cells)} |", flush=True)
