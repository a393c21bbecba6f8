"""The six public sets of ASL letters, read from one directory. `docs/signs.md` says where each is."""

import dataclasses
import functools
import re
import string
from pathlib import Path

import numpy as np
import pandas as pd

from caps_keras import skeleton
from caps_keras.datasets import ImageData, Preprocessor
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.hands.preprocessor import PICTURE_SIDE, HandPreprocessor
from caps_keras.datasets.readers.listing import find_images
from caps_keras.errors import InputError

# J and Z are movements.
STATIC_LETTERS = tuple(x for x in string.ascii_uppercase if x not in "JZ")
TABLES = {"ASL-HG": "aslhg.npz", "ASLNow": "aslnow.npz"}
# Each set of photos: its directory, and a pattern that captures the letter and the signer from a file's path.
PHOTOS = {
    "ASLYset": ("aslyset", r"(?P<signer>User\d)_(?P<letter>[A-Z]+)_[^/]*$"),
    "Lee": ("lee", r"/(?P<letter>[A-Z])\d+_jpg[^/]*$"),
    "Massey": ("massey", r"(?P<signer>hand\d)_(?P<letter>[a-z])_[^/]*$"),
    "ASL Alphabet": ("asl-alphabet", r"/(?P<letter>[A-Z])/[A-Z]\d+\.jpg$"),
}
# Those whose licences allow a model that is trained on them to be shipped.
TRAINING_SETS = ("ASL-HG", "ASLNow", "ASLYset", "Lee")
# Training takes every nth row of a set, that many times, so that each person counts more alike.
SAMPLING = {"ASL-HG": (4, 1), "ASLNow": (1, 2), "ASLYset": (2, 1), "Lee": (1, 1)}


@dataclasses.dataclass(frozen=True, eq=False)
class Signs:
    """`rows` has each hand's `set`, `signer`, `letter`, `path` and `is_copy`. `landmarks` is (n, 21, 3)."""

    rows: pd.DataFrame
    landmarks: np.ndarray

    def select_rows(self, is_selected: pd.Series) -> "Signs":
        return Signs(self.rows[is_selected].reset_index(drop=True), self.landmarks[is_selected.to_numpy()])

    def select_letters(self, letters: tuple[str, ...]) -> "Signs":
        return self.select_rows(self.rows.letter.isin(letters))

    def sample_training_rows(self, is_candidate: pd.Series) -> np.ndarray:
        """Indices by `SAMPLING`, of the rows that have a hand."""
        is_usable = is_candidate & skeleton.has_hand(self.landmarks)
        samples = (
            np.flatnonzero(is_usable & (self.rows.set == name))[::step].repeat(count)
            for name, (step, count) in SAMPLING.items()
        )
        return np.concatenate(list(samples))

    def to_data(self, size: int | None = None) -> ImageData:
        """With drawings of the landmarks or, for a `size`, with the photos, which only some sets have."""
        labels, names = pd.factorize(self.rows.letter, sort=True)
        if size:
            images = Preprocessor((size, size), channels=3).open_files(list(self.rows.path), "signers")
        else:
            shape, draw = (
                (PICTURE_SIDE, PICTURE_SIDE, 3),
                functools.partial(skeleton.draw_skeleton, side=PICTURE_SIDE),
            )
            images = lazy.LazyImages(
                (len(labels), *shape), lambda x: lazy.map_in_parallel(draw, self.landmarks[x], shape)
            )
        return ImageData(images, labels, np.full(len(labels), "train"), tuple(names), resize="pad")


def load_signs(directory: Path, names: tuple[str, ...] = (*TABLES, *PHOTOS), verbose: bool = True) -> Signs:
    """The sets `names`. The landmarks of photos are found once, and then cached."""
    parts = []
    for name in names:
        path = directory.expanduser().absolute() / (TABLES.get(name) or PHOTOS[name][0])
        if not path.exists():
            raise InputError(f"There is no {path}. docs/signs.md says how to lay out the sets for `data`.")
        rows, landmarks = (
            _read_table(path) if name in TABLES else _read_photos(path, PHOTOS[name][1], verbose)
        )
        parts.append((rows.assign(set=name), landmarks))
    return Signs(pd.concat([x for x, _ in parts], ignore_index=True), np.concatenate([x for _, x in parts]))


def _read_table(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        # x and z are fractions of the frame's width, and y of its height.
        width, height = arrays["aspect" if "aspect" in arrays else "frame_size"]
        rows = pd.DataFrame(
            {"letter": arrays["letters"], "signer": arrays.get("signer", ""), "is_copy": False}
        )
        return rows, (arrays["lm"] * [1, height / width, 1]).astype("float32")


def _read_photos(directory: Path, pattern: str, verbose: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Without empty files. Of Roboflow's edited copies of one photo, all but the first are marked."""
    matches = ((x, re.search(pattern, x.as_posix())) for x in find_images(directory, directory.name)[0])
    rows = pd.DataFrame(
        {"path": x, "signer": ""} | match.groupdict() for x, match in matches if match and x.stat().st_size
    )
    if rows.empty:
        raise InputError(f"No file in {directory} is named as the set's photos are.")
    originals = rows.path.map(lambda path: path.name.partition(".rf.")[0])
    rows = rows.assign(letter=rows.letter.str.upper(), is_copy=originals.duplicated())
    preprocessor = HandPreprocessor((PICTURE_SIDE, PICTURE_SIDE), channels=3)
    return rows, preprocessor.convert_images(
        preprocessor.pictures.open_files(list(rows.path), str(directory)), verbose
    )
