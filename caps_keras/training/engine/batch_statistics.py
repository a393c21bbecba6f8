"""Batch normalisation's statistics after a run that is too short for their moving averages."""

import math

import keras

from caps_keras.backend.keras_internals import list_sublayers
from caps_keras.training.engine.batches import TrainingBatches

# The steps that the statistics are measured on.
STEP_COUNT = 8
# The weight that a moving average may still give to the first three quarters of the run.
MAX_STALE_WEIGHT = 0.01


def update_batch_statistics(model: keras.Model, batches: TrainingBatches, trained_step_count: int) -> None:
    """Measure them for the current weights, by steps past the end of the schedule, at a rate of 0."""
    layers = [
        x for x in list_sublayers(model) if isinstance(x, keras.layers.BatchNormalization) and x.trainable
    ]
    # A decoder's statistics do not affect the scores.
    decoder_layers = list_sublayers(model.decoder) if getattr(model, "decoder", None) else []
    momentums = [x.momentum for x in layers if x not in decoder_layers and x.momentum < 1]
    if not any(momentum ** (trained_step_count / 4) > MAX_STALE_WEIGHT for momentum in momentums):
        return
    statistics = [(x.momentum, weight) for x in layers for weight in (x.moving_mean, x.moving_variance)]
    for _, weight in statistics:
        weight.assign(keras.ops.zeros(weight.shape))
    model.optimizer.iterations.assign(2**30)
    step_count = min(STEP_COUNT, len(batches))
    for _ in range(epoch_count := math.ceil(STEP_COUNT / step_count)):
        batches.set_epoch(batches.epoch + 1)
        model.fit(batches.dataset, steps_per_epoch=step_count, shuffle=False, verbose=0)
    for momentum, weight in statistics:  # an average that starts at 0 is too small by this factor
        weight.assign(weight / (1 - momentum ** (epoch_count * step_count)))
