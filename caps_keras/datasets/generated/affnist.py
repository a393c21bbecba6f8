"""MNIST to train on, and affinely transformed digits to test on: affNIST's own, or generated ones."""

from pathlib import Path

import numpy as np

from caps_keras.datasets.generated.warping import create_rotation_matrices, warp
from caps_keras.datasets.readers.downloads import load_tfds
from caps_keras.datasets.record import ImageData, ImageHeader
from caps_keras.errors import InputError

SIDE = 40
# Tieleman's ranges for affNIST.
MAX_ROTATION, MAX_SHEAR, SCALES = 20, 0.2, (0.8, 1.2)
GENERATED_NOTE = "The test images are generated with affNIST's ranges, one from each MNIST test digit."


def find_mat_files(path: Path) -> list[Path]:
    """The file, or a directory's files, if they are all `.mat` files."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    return files if all(file.suffix.lower() == ".mat" for file in files) else []


def load_affnist(files: list[Path], resize: str | None) -> ImageData:
    """MNIST's training digits in the middle of 40x40, and the digits in `files`, or else generated ones."""
    test_batches = [_read_mat_file(file) for file in files]
    mnist = load_tfds("mnist", lambda native_size: native_size, None)
    train, test = mnist.part("train"), mnist.part("test")
    margin = (SIDE - train.image_shape[0]) // 2
    centred = np.pad(train.images[:], [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    images, labels = zip(*test_batches or [(transform_digits(test.images[:]), test.labels)], strict=True)
    parts = np.repeat(["train", "test"], [len(train), sum(map(len, labels))])
    return ImageData(
        np.concatenate([centred, *images]),
        np.concatenate([train.labels, *labels]),
        parts,
        mnist.class_names,
        () if files else (GENERATED_NOTE,),
        layout=f"MNIST's training digits, and {'affNIST' if files else 'generated'} test digits.",
        resize=resize or "crop",
        header=ImageHeader(SIDE, SIDE, 1, 8),
    )


def transform_digits(digits: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each digit rotated, sheared and scaled along each axis, and translated without clipping."""
    rng, n = np.random.default_rng(seed), len(digits)
    shears = np.eye(2) + rng.uniform(-MAX_SHEAR, MAX_SHEAR, (n, 1, 1)) * np.eye(2, k=1)
    rotations = create_rotation_matrices(rng.uniform(-MAX_ROTATION, MAX_ROTATION, n))
    matrices = rng.uniform(*SCALES, (n, 2, 1)) * (shears @ rotations)
    shifts, max_offset = np.zeros((n, 2)), SIDE / 2 - 1
    for digit, matrix, shift in zip(digits, matrices, shifts, strict=True):
        foreground = (np.argwhere(digit[..., 0])[:, ::-1] + 0.5 - len(digit) / 2) @ matrix.T
        low, high = -max_offset - foreground.min(0, initial=0), max_offset - foreground.max(0, initial=0)
        shift[:] = low + (high - low) * rng.random(2)
    return warp(digits, matrices, shifts, (SIDE, SIDE))


def _read_mat_file(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The struct `affNISTdata` has a column of `image` for each digit, its pixels row by row."""
    from scipy import io

    try:
        data = io.loadmat(file, variable_names=["affNISTdata"], simplify_cells=True)["affNISTdata"]
        labels = np.ravel(data["label_int"]).astype("int64")
        images = data["image"].T.reshape(len(labels), SIDE, SIDE, 1)
    except Exception as error:  # SciPy raises many unrelated types
        raise InputError(f"{file} is not an affNIST file: {error!r}") from error
    if images.dtype != np.uint8 or not np.isin(labels, range(10)).all():
        raise InputError(f"{file} is not an affNIST file: it needs 8-bit pixels and labels from 0 to 9.")
    return images, labels
