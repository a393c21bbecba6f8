"""Whether each head of `lite_capsnet` learns 300 easy classes under the defaults of `train`.

    python benchmarks/many_classes.py [HEAD ...]

A class is a random pattern of 4x4 colours, drawn 16 pixels wide at a random position on noise.
"""

import sys
import tempfile

import numpy as np

from caps_keras.cli.process import prepare_process

CLASS_COUNT, SIDE, PATTERN_SIDE = 300, 32, 16
IMAGES_PER_CLASS = {"train": 20, "val": 2, "test": 10}


def generate_arrays():
    random, arrays = np.random.default_rng(0), {}
    patterns = random.integers(0, 256, (CLASS_COUNT, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    for part, count in IMAGES_PER_CLASS.items():
        labels = np.tile(np.arange(CLASS_COUNT), count)
        images = random.normal(128, 30, (len(labels), SIDE, SIDE, 3))
        for image, label in zip(images, labels, strict=True):
            top, left = random.integers(0, SIDE - PATTERN_SIDE + 1, 2)
            image[top : top + PATTERN_SIDE, left : left + PATTERN_SIDE] += patterns[label] - 128
        arrays |= {f"x_{part}": images.clip(0, 255).astype("uint8"), f"y_{part}": labels}
    return arrays


if __name__ == "__main__":
    prepare_process()
    import caps_keras

    for head in sys.argv[1:] or ("capsules", "cfc", "softmax"):
        with tempfile.TemporaryDirectory() as directory:
            run = caps_keras.train(generate_arrays(), directory, verbose=False, model_options={"head": head})
        print(f"{head}: {run.evaluation.accuracy:.2%} on the test images, {run.history.seconds.sum():.0f} s")
