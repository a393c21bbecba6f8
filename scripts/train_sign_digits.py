"""Train and package the shipped model `sign_digits`, and score it on the people that it never saw.

python scripts/train_sign_digits.py SIGN_LANGUAGE_DIGITS_DIRECTORY RUN_DIRECTORY
"""

import re
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import caps_keras
from caps_keras.datasets.decoding.images import resize
from caps_keras.inference.calibration import compute_checksum
from caps_keras.inference.model_files import TRAINED_DIRECTORY

SIZE, EPOCHS, BACKGROUND_COUNT = 64, 20, 2
# In file-number order, each person's ten photos are consecutive.
TEST_START, VALIDATION_INTERVAL = 5470, 7
EXAMPLE_LABELS = (1, 2, 3, 5, 7)


def replace_backgrounds(images, backgrounds, random):
    """The photos have a white or grey wall, so a hand is where red exceeds blue."""
    redness = images[..., :1].astype("float32") - images[..., 2:]
    low, high = np.percentile(redness, [30, 92], axis=(1, 2), keepdims=True)
    masks = ndimage.gaussian_filter(
        (5 * (redness - low) / (high - low + 1) - 1.2).clip(0, 1), 0.5, axes=(1, 2)
    )
    selected = np.stack([resize(x, (SIZE, SIZE)) for x in random.choice(backgrounds, len(images))])
    return (masks * images + (1 - masks) * selected).astype("uint8")


def write_compact_model(model, file):
    """With weights rounded to 8 significant bits, the file deflates to under half of its size."""
    model.set_weights(
        [((x.view("uint32") + 0x8000) & 0xFFFF0000).view("float32") for x in model.get_weights()]
    )
    model.calibration["checksum"] = compute_checksum(model)
    model.save(file)
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def main(directory, run_directory):
    data, random = caps_keras.datasets.load(directory, SIZE), np.random.default_rng(0)
    numbers = np.array([int(re.search(r"\d+", path.stem)[0]) for path in data.paths])
    order, backgrounds = np.argsort(numbers), caps_keras.datasets.load("cifar10").part("train").images
    seen, test = order[numbers[order] < TEST_START], data.take(order[numbers[order] >= TEST_START])
    arrays = {"class_names": data.class_names}
    is_validation = np.arange(len(seen)) // 10 % VALIDATION_INTERVAL == 0
    for part, indices in {"train": seen[~is_validation], "val": seen[is_validation]}.items():
        copies = [
            replace_backgrounds(data.images[indices], backgrounds, random) for _ in range(BACKGROUND_COUNT)
        ]
        arrays[f"x_{part}"] = np.concatenate([data.images[indices], *copies])
        arrays[f"y_{part}"] = np.tile(data.labels[indices], 1 + BACKGROUND_COUNT)
    options = {"epochs": EPOCHS, "augmentation": "heavy", "mirror": True}
    model = caps_keras.train(arrays, run_directory, "lite_capsnet", **options).model
    write_compact_model(model, TRAINED_DIRECTORY / "sign_digits.keras")
    for person, label in enumerate(EXAMPLE_LABELS):
        photo = Image.open(test.paths[test.labels == label][10 * person]).resize((100, 100))
        photo.save(TRAINED_DIRECTORY / f"sign_digits_{label}.jpg", quality=92)
    for name, images in {"As they are": test.images, "Mirrored": test.images[:, :, ::-1]}.items():
        print(f"{name}: {caps_keras.evaluate('sign_digits', (images, test.labels)).summary()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
