"""Drawing where in its images a model found their classes."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from caps_keras import files
from caps_keras.datasets import Preprocessor
from caps_keras.errors import InputError
from caps_keras.inference.explanations import Explanation, explain_images
from caps_keras.inference.inputs import InputList, Inputs
from caps_keras.inference.model_files import Model, open_model
from caps_keras.inference.predictor import Predictor

# On a small model, most of a batch's time does not depend on its size.
BATCH_SIZE = 64


def explain(model: Model, images: Inputs, out: str | os.PathLike[str] | None = None) -> list[Explanation]:
    """Compute Grad-CAM and the coupling map for each image's best class.

    Args:
        model: A model, its `.keras` file, or its run directory.
        images: As `predict` takes them, except for videos.
        out: A directory that gets a PNG file for each image, with the maps drawn over it.

    Returns:
        An explanation for each image, with the maps as arrays and `draw()` for the picture.

    Raises:
        InputError: If the model or an image cannot be read, or there is no image.

    Examples:
        >>> explain("sample", np.zeros((28, 28), "uint8"))[0].draw().size
        (672, 224)
    """
    return [explanation for explanation, _ in iterate_explanations(model, images, out)]


def iterate_explanations(
    model: Model, images: Inputs, out: str | os.PathLike[str] | None
) -> Iterator[tuple[Explanation, Path | None]]:
    """`explain` as a stream, with each picture's file."""
    if (given := InputList(images)).videos:
        raise InputError(f"{given.videos[0]} is a video. Only still images can be explained.")
    predictor = Predictor(open_model(model))
    # Without any hand stage, so that the pictures are kept.
    items = given.read_items(Preprocessor(**vars(predictor.model.preprocessor)))
    explanations = (
        explanation
        for names, _, pictures in (zip(*x, strict=True) for x in itertools.batched(items, BATCH_SIZE))
        for explanation in explain_images(predictor, np.stack(pictures), names)
    )
    for number, explanation in enumerate(explanations, 1):
        stem = files.get_directory_name(explanation.name)[:50]
        name = f"{number:0{len(str(len(given)))}}-{stem}-explained.png"
        if file := None if out is None else Path(out).expanduser() / name:
            with files.write_atomically(file) as temporary:
                explanation.draw().save(temporary)
        yield explanation, file
