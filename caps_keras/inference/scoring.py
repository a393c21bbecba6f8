"""The one path from images to scores and features, for training, calibration and prediction."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import keras
import numpy as np
from rich.console import Console

import baselines
from caps_keras.backend.runtime import MIN_BATCH, Tensor
from caps_keras.datasets.decoding import cache
from caps_keras.datasets.decoding.lazy import Images
from caps_keras.models.input_pipeline import predict_batches
from caps_keras.models.interface import Classifier, TrainablePart
from caps_keras.progress import WorkProgress

FEW_BATCHES = 4


class Rows(Protocol):
    """Images or features, which need not be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


class Outputs(NamedTuple):
    """A model's own `scores` (n, classes), and its `features` (n, channels)."""

    scores: np.ndarray
    features: np.ndarray


def iterate_outputs(
    model: TrainablePart, read: Callable[[np.ndarray], Tensor], indices: np.ndarray
) -> Iterator[Outputs]:
    """The outputs for `read(indices)`, a batch at a time. All batches have one size, so they compile once."""
    batch_count = -(-len(indices) // model.inference_batch_size)
    batch_size = max(MIN_BATCH, -(-len(indices) // batch_count))
    if batch_count > FEW_BATCHES:  # whose padding costs less than compiling another size
        batch_size = model.inference_batch_size
    batches = map(read, np.resize(indices, (batch_count, batch_size)))  # which repeats the first indices
    output_model = model.get_function_model("compute_outputs")
    for index, rows in enumerate(predict_batches(output_model, batches, output_model.predict_on_batch)):
        yield Outputs(*np.hsplit(rows[: max(0, len(indices) - index * batch_size)], [model.num_classes]))


def compute_outputs(
    model: TrainablePart, read: Callable[[np.ndarray], Tensor], indices: np.ndarray
) -> Outputs:
    """`iterate_outputs`, concatenated."""
    return Outputs(*map(np.concatenate, zip(*iterate_outputs(model, read, indices), strict=True)))


def compute_views(model: Classifier, inputs: np.ndarray) -> dict[str, np.ndarray]:
    """`Classifier.compute_capsule_views` for one batch."""
    if not model.has_capsules:
        return {}
    views = model.get_function_model("compute_capsule_views").predict_on_batch(_fill_batch(inputs))
    return {name: np.asarray(x[: len(inputs)], "float32") for name, x in views.items()}


def compute_maps(model: Classifier, inputs: np.ndarray) -> dict[str, np.ndarray]:
    """`Classifier.compute_maps` for one batch. Only JAX gains from compiling so few images."""
    if keras.backend.backend() == "jax":
        maps = model.get_function_model("compute_maps").predict_on_batch(_fill_batch(inputs))
    else:
        maps = model.compute_maps(keras.ops.convert_to_tensor(_fill_batch(inputs)))
    return {name: keras.ops.convert_to_numpy(x)[: len(inputs)] for name, x in maps.items()}


def _fill_batch(inputs: np.ndarray) -> np.ndarray:
    return np.resize(inputs, (max(MIN_BATCH, len(inputs)), *inputs.shape[1:]))


def load_features(frozen_part: keras.Model, images: Images, console: Console) -> baselines.Features:
    """The features of `images`, through the user's cache and with a progress bar."""
    with WorkProgress(1, console, "the features") as progress:
        return baselines.extract_features(
            frozen_part,
            images,
            cache.get_cache_directory() / "features",
            lambda done: progress.report_work(f"Computing the features of {frozen_part.name}", done),
        )
