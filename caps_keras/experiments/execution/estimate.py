"""The time that an experiment will take, from a few steps of some of its networks on this hardware."""

from collections.abc import Iterable, Mapping

import keras
import numpy as np

import baselines
from caps_keras.experiments.execution.step_cost import StepTime, time_step
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.runner import RunContext

# Of each model's networks, this many are timed. The others are interpolated by their multiply-adds.
SAMPLE_COUNT = 3
# Scoring an image, as a share of the time that training on it takes.
SCORING_SHARE = 1 / 3
# Compiling, calibrating and reporting a run of `compare`, as a multiple of its first step's time.
RUN_OVERHEAD = 2.5


def select_samples(configs: Iterable[RunConfig]) -> list[RunConfig]:
    """The runs to time: for each model, those with the fewest, the median and the most multiply-adds."""
    models: dict[str, dict[int, RunConfig]] = {}
    for config in configs:
        models.setdefault(config.setup.spec.name, {})[config.setup.sizes.multiply_adds] = config
    quantiles = np.linspace(0, 1, SAMPLE_COUNT)
    return [
        by_size[size]
        for by_size in models.values()
        for size in np.unique(np.quantile(list(by_size), quantiles, method="nearest"))
    ]


def estimate_epoch_seconds(config: RunConfig, times: Mapping[RunConfig, StepTime]) -> float:
    """Interpolates `times`, which has `time_training` of each run of `select_samples`."""
    points = [
        (sample.setup.sizes.multiply_adds, time.later_call)
        for sample, time in times.items()
        if sample.setup.spec.name == config.setup.spec.name
    ]
    image_count = len(config.split.train) + SCORING_SHARE * len(config.split.held_out)
    return image_count * float(np.interp(config.setup.sizes.multiply_adds, *np.transpose(sorted(points))))


def estimate_sequential_seconds(configs: list[RunConfig], context: RunContext) -> float:
    """For unfinished runs, one after the other. It also sets `context.epoch_seconds`."""
    times = {config: time_training(config, context) for config in select_samples(configs)}
    context.epoch_seconds |= {config: estimate_epoch_seconds(config, times) for config in configs}
    compile_seconds = {config.setup.spec.name: time.first_call for config, time in times.items()}
    return estimate_feature_seconds(configs) + sum(
        RUN_OVERHEAD * compile_seconds[x.setup.spec.name] + context.estimate_remaining_work(x)
        for x in configs
    )


def time_training(config: RunConfig, context: RunContext) -> StepTime:
    """The first step's seconds, and the seconds of each image in a later step."""
    model, images, labels = config.create_compiled_batch()
    first_call, later_call = time_step(lambda: model.train_on_batch(images, labels))
    keras.utils.clear_session()
    return StepTime(first_call, later_call / len(labels))


def estimate_feature_seconds(configs: list[RunConfig]) -> float:
    """The time to compute the features of each frozen backbone."""

    def estimate_backbone(extractor: keras.Model, config: RunConfig) -> float:
        data = config.setup.data
        images = data.images[np.resize(np.arange(len(data)), baselines.get_batch_size())]
        return time_step(lambda: extractor.predict_on_batch(images)).later_call / len(images) * len(data)

    # Setups with equal weights share their features.
    runs = {c.setup.backbone_fingerprint: c for c in configs if c.setup.get_frozen_part() is not None}
    return sum(estimate_backbone(config.setup.get_frozen_part(), config) for config in runs.values())
