"""Expanding a plan to a `RunConfig` for each candidate and split."""

import dataclasses
import functools
import itertools
from pathlib import Path

from caps_keras import datasets
from caps_keras.datasets.sources import ScannedSource
from caps_keras.datasets.splitting import splits
from caps_keras.experiments.plan import Candidate, Plan, Request
from caps_keras.models import get_spec
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.run_config import RunConfig, Split
from caps_keras.training.storage.migrations import migrate_read_options, migrate_spec
from caps_keras.training.storage.run_directory import RunDirectory

# Of the training images, for a recipe that stops early.
EARLY_STOPPING_FRACTION = 1 / 12
# The most epochs that an image budget gives a small data set.
MAX_BUDGET_EPOCHS = 80
type Run = tuple[Candidate, str, RunConfig]


def expand_plan(plan: Plan, request: Request, directory: Path) -> list[Run]:
    """Each candidate with each split's name and its run. Runs share a setup or data where they can."""
    options = migrate_read_options(request.read_options, request.data_version)
    scan_source = functools.cache(lambda source: ScannedSource(source, plan.per_class, **options))
    setups, runs = dict[str, ModelSetup](), list[Run]()
    pairs = [
        (candidate, split_name)
        for candidate, split_name in itertools.product(plan.candidates, plan.splits)
        if split_name in (candidate.splits or plan.splits)
    ]
    for candidate, split_name in pairs:
        spec = migrate_spec(get_spec(candidate.model), request.data_version)
        size, min_side = (
            (candidate.image_size, plan.min_side) if candidate.image_size else (spec.size, spec.min_side)
        )
        data = scan_source(candidate.source or request.source).open_images(size, min_side)
        key = repr((spec.name, id(data), candidate.options))
        setup = setups.setdefault(key, ModelSetup(spec, data, candidate.options, request.weights))
        number = f"[{len(runs) + 1}/{len(pairs)}]"
        split = _create_split(data, split_name, candidate, request.seed)
        if candidate.image_budget:
            epochs = min(MAX_BUDGET_EPOCHS, max(1, round(candidate.image_budget / len(split.train))))
            candidate = dataclasses.replace(
                candidate, recipe=dataclasses.replace(candidate.recipe, epochs=epochs)
            )
        config = RunConfig(
            setup,
            split,
            candidate.recipe,
            request.seed + candidate.repeat,
            RunDirectory(directory / "runs" / f"{candidate.name}-{split_name}"),
            f"{number} {candidate.name}, {split_name} split",
            save_model=candidate.tags.get("fraction", "1") == "1",
        )
        runs.append((candidate, split_name, config))
    return runs


def _create_split(data: datasets.ImageData, name: str, candidate: Candidate, seed: int) -> Split:
    strata = data.strata
    if name == "official":
        train, test = data.indices("train"), data.indices("test")
    else:
        train, test = (
            splits.block_split(strata) if name == "block" else splits.random_split(strata, seed=seed)
        )
    train = train[splits.sample_fraction(strata[train], float(candidate.fraction), seed)]
    if not candidate.recipe.stop_at:
        return Split(train, test)
    remaining, early_stopping = splits.random_split(strata[train], EARLY_STOPPING_FRACTION, seed)
    return Split(train[remaining], test, early_stopping=train[early_stopping])
