"""The rows of results.csv: a run's history, with its network's sizes and timings."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras

from caps_keras import files
from caps_keras.errors import InputError
from caps_keras.experiments.execution import reuse
from caps_keras.experiments.execution.configs import Run
from caps_keras.experiments.execution.step_cost import measure_training_step
from caps_keras.experiments.plan import Plan
from caps_keras.models import cost
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.runner import RunContext


def list_rows(run: Run, context: RunContext, experiment: str, plan: Plan) -> Iterator[dict[str, Any]]:
    """A row of results.csv for each epoch."""
    candidate, split_name, config = run
    columns = {
        **config.setup.sizes._asdict(),
        **count_full_weights(config.setup, candidate.narrowing),
        "image_size": config.setup.data.image_shape[0],
        "train_images": len(config.split.train),
        "test_images": len(config.split.held_out),
        "classes": config.setup.data.num_classes,
        "extraction_seconds": context.get_extraction_seconds(config),
        "trained_by": reuse.read_origin(config.directory).get("experiment", experiment),
    }
    if plan.measure_latency:
        tags = {key: value for key, value in candidate.tags.items() if key != "repeat"}
        file = config.directory.path.with_name(
            f"{dataclasses.replace(candidate, tags=tags).name}-latency.json"
        )
        columns["latency_seconds"] = _measure_once(
            file, lambda: cost.measure_latency(config.setup.create_model(config.seed))
        )
    if plan.measure_step:  # which does not depend on the seed
        name = dataclasses.replace(candidate, tags=candidate.tags | {"repeat": "step"}).name
        columns |= _measure_once(
            config.directory.path.with_name(f"{name}.json"), lambda: _measure_step(config)
        )
    tags = {**candidate.tags, "repeat": candidate.tags.get("repeat", 1), "split": split_name}
    return (tags | row | columns for row in config.directory.read_history())


def count_full_weights(setup: ModelSetup, narrowing: tuple[str, ...]) -> dict[str, float]:
    """Without the options `narrowing`. They are NaN if that network exceeds the limit on weights."""
    options = {key: value for key, value in setup.options.items() if key not in narrowing}
    try:
        sizes = (dataclasses.replace(setup, options=options) if narrowing else setup).sizes
    except InputError:
        return {"full_weights": math.nan, "full_decoder_weights": math.nan}
    return {"full_weights": sizes.weights, "full_decoder_weights": sizes.decoder_weights}


def _measure_once(file: Path, measure: Callable[[], Any]) -> Any:
    if not file.exists():
        files.write_json(file, measure())
    return files.read_json(file)


def _measure_step(config: RunConfig) -> dict[str, float]:
    keras.utils.clear_session()
    return measure_training_step(*config.create_compiled_batch())
