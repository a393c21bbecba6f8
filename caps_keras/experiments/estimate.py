"""The time that an experiment will take, from a few steps of some of its networks on this hardware."""

import itertools
from collections.abc import Iterable

import keras
import numpy as np

import baselines
from caps_keras.models.step_cost import StepTime, time_step
from caps_keras.training.run_config import RunConfig
from caps_keras.training.runner import RunContext

# Of each model's networks, this many are timed. The others are interpolated by their multiply-adds.
SAMPLE_COUNT = 3
# Scoring an image, as a share of the time that training on it takes.
SCORING_SHARE = 1 / 3


def estimate_seconds(configs: Iterable[RunConfig], context: RunContext) -> float:
    """For the remaining epochs, and any backbone's features. It also sets `context.epoch_seconds`."""
    remaining = [config for config in configs if config.count_remaining_epochs()]
    remaining.sort(key=lambda config: config.setup.spec.name)
    total = _estimate_feature_seconds(remaining, context)
    for _, group in itertools.groupby(remaining, lambda config: config.setup.spec.name):
        runs = list(group)
        by_size = {config.setup.sizes.multiply_adds: config for config in runs}
        sizes = np.unique(np.quantile(list(by_size), np.linspace(0, 1, SAMPLE_COUNT), method="nearest"))
        first_calls, per_image = np.array([_time_training(by_size[size]) for size in sizes]).T
        for config in runs:
            image_count = len(config.split.train) + SCORING_SHARE * len(config.split.held_out)
            seconds = image_count * np.interp(config.setup.sizes.multiply_adds, sizes, per_image)
            context.epoch_seconds[config] = seconds
            total += first_calls.mean() + seconds * config.count_remaining_epochs()
    return total


def _time_training(config: RunConfig) -> StepTime:
    """The first step's seconds, and the seconds of each image in a later step."""
    model, images, labels = config.create_compiled_batch()
    first_call, later_call = time_step(lambda: model.train_on_batch(images, labels))
    keras.utils.clear_session()
    return StepTime(first_call, later_call / len(labels))


def _estimate_feature_seconds(configs: list[RunConfig], context: RunContext) -> float:
    def estimate_backbone(extractor: keras.Model, config: RunConfig) -> float:
        data = config.setup.data
        images = data.images[np.resize(np.arange(len(data)), baselines.get_batch_size())]
        return time_step(lambda: extractor.predict_on_batch(images)).later_call / len(images) * len(data)

    extractors = {context.load_backbone(c.setup): c for c in configs if c.setup.spec.trains_on_features}
    return sum(itertools.starmap(estimate_backbone, extractors.items()))
