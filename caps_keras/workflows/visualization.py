"""Looking at what a model's capsules encode."""

from typing import Any

import numpy as np

from caps_keras import tasks
from caps_keras.backend.runtime import hide_retracing_warnings
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.sources import Source
from caps_keras.errors import InputError
from caps_keras.inference.model_files import Model, open_model
from caps_keras.inference.predictor import Predictor
from caps_keras.reports.inside import Inside

MAX_IMAGES = 8
# In standard deviations of a dimension, over at most `SAMPLE_SIZE` images of the first image's class.
OFFSETS = (-5, -3, -1, 1, 3, 5)
SAMPLE_SIZE = 64
# The offsets grow by these factors, until a typical dimension changes the pixels by this many levels.
OFFSET_FACTORS, MIN_EFFECT = (1, 2, 4, 8), 15
# For a class with one image. The offsets are then those of Sabour, Frosst and Hinton's figure 4.
DEFAULT_DEVIATION = 0.05


def look_inside(model: Model, source: Source, **options: Any) -> Inside:
    """Reconstructions, tweaked capsules and couplings, for an image of each of the source's first classes.

    Args:
        model: A capsule model with a decoder, its `.keras` file, or its run directory.
        source: Labelled images. Its test images are used, if it has any.
        **options: As in `evaluate`.

    Returns:
        The arrays, with `reconstruction_figure()`, `tweak_figure()` and `coupling_figure()` to plot them.

    Raises:
        InputError: If the model has no decoder, or the model or the source cannot be read.

    Examples:
        `caps_keras.look_inside("sample", "sample").tweak_figure().savefig("tweaks.png")`
    """
    network = (predictor := Predictor(open_model(model))).model
    if not getattr(network, "decoder", None):
        raise InputError(f"{network.name} has no capsules with a decoder, so it cannot reconstruct images.")
    scanned, data = predictor.scan_source(source, **options)
    data = data.part("test") if "test" in data.parts else data
    caption = f"{network.name} on images of {scanned.name}"
    return compute_inside(network, data.images, data.labels, tasks.create_task(data), caption)


@hide_retracing_warnings()
def compute_inside(
    model: Any, images: lazy.Images, labels: np.ndarray, task: tasks.Task, caption: str = ""
) -> Inside:
    present = task.to_indicators(labels)
    indices = present.argmax(0)[present.any(0)][:MAX_IMAGES]
    sample = np.flatnonzero((present == present[indices[0]]).all(1))[:SAMPLE_SIZE]
    batch = model.preprocessor.convert_images(np.concatenate([images[indices], images[sample]]))[:]
    shown = batch[: len(indices)]
    capsules, sample_capsules = np.split(model.encode(batch, len(batch)), [len(indices)])
    offsets, tweaks = _compute_tweaks(model, sample_capsules)
    return Inside(
        caption=caption,
        class_names=tasks.create_task(model).class_names,
        images=shown,
        labels=task.format_labels(labels[indices]),
        reconstructions=model.decode(capsules),
        offsets=offsets,
        tweaks=tweaks,
        couplings=model.couplings(shown[:1])[0],
    )


def _compute_tweaks(model: Any, capsules: np.ndarray) -> tuple[tuple[int, ...], dict[int, np.ndarray]]:
    """`Inside.offsets` and `Inside.tweaks` of the first of `capsules`, which are of images of one class."""
    longest, dim = np.linalg.norm(capsules[0], axis=-1).argmax(), capsules.shape[-1]
    deviations = capsules[:, longest].std(0)
    steps = np.diag(np.where(deviations > 0, deviations, DEFAULT_DEVIATION))
    for factor in OFFSET_FACTORS:
        offsets = tuple(factor * offset for offset in OFFSETS)
        perturbed = capsules[0] + (steps[:, None] * np.array(offsets)[:, None]).reshape(-1, 1, dim)
        decoded = model.decode(perturbed, np.full(len(perturbed), longest)).reshape(
            dim, -1, *model.image_shape
        )
        effects = np.abs(decoded[:, -1] - decoded[:, 0]).mean((1, 2, 3))
        if np.median(effects) >= MIN_EFFECT:
            break
    return offsets, {int(n): decoded[n] for n in np.argsort(-effects)}
