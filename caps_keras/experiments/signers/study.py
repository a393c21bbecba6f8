"""`asl_new_signers`: each model is scored on people whom it never trained on."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console

from caps_keras import files, skeleton, tasks
from caps_keras.datasets.decoding import cache
from caps_keras.experiments.plan import Request, Scale, validate_choices
from caps_keras.experiments.signers import data as sets
from caps_keras.experiments.signers.data import Signs
from caps_keras.experiments.signers.report import render_findings
from caps_keras.models import get_spec
from caps_keras.reports import markdown
from caps_keras.training.config.defaults import create_recipe
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.recipe import Recipe
from caps_keras.training.config.run_config import RunConfig, Split
from caps_keras.training.options import TrainOptions
from caps_keras.training.runner import RunContext, execute_run
from caps_keras.training.storage.output_directory import lock_output_directory
from caps_keras.training.storage.run_directory import RunDirectory

HAND_MODELS, PIXEL_MODELS = (
    ("hand_capsnet", "hand_softmax"),
    ("dw_capsnet_mini", "sc_capsnet_mini", "backbone_capsnet"),
)
MINI_OPTIONS = {"filters": 32, "primary_filters": 32, "primary_dim": 8, "capsule_dim": 16, "decoder": None}
BACKBONE_EPOCHS = 3
UNSEEN_SETS = ("Massey", "ASL Alphabet")
# A few long epochs, of repeated rows, spend less time between them.
HAND_RECIPE, HAND_REPEATS = Recipe(2, 128, 0.005, balanced=True, weight_decay=0.05), 6
METHOD = (
    "An image in which no hand is found counts as wrong for the hand models.",
    "For Massey and the ASL Alphabet, the hand models train on ASL-HG, ASLNow, ASLYset and Lee. For each of "
    "the last three they train on the other three sets, and for a signer of ASL-HG on all else in the four.",
    "The pixel models train on the photos of ASLYset and Lee, since the other two sets have only landmarks.",
    "The Mini networks are narrowed to 32 filters, as in `asl_dw_vs_sc`.",
    "Except at `paper` scale, ASL-HG's ten runs of each model have the first seed only.",
    "Lee is scored on one file of each of its original photos.",
)


class Run(NamedTuple):
    """`rows` are those of `config.split.reported`."""

    tags: dict[str, Any]
    config: RunConfig
    rows: pd.DataFrame


def run_study(request: Request, out: Path, console: Console, summary: str, command: str) -> Path:
    """Run or resume the experiment in `out`. Returns the path of its report."""
    models = validate_choices(
        "model", request.models or HAND_MODELS + PIXEL_MODELS, HAND_MODELS + PIXEL_MODELS
    )
    signs = sets.load_signs(Path(request.source), verbose=not console.quiet).select_letters(
        sets.STATIC_LETTERS
    )
    seeds = range(
        request.seed, request.seed + (request.repeats or (1 if request.scale is Scale.SMOKE else 3))
    )
    runs = [run for model in models for run in _list_runs(signs, model, seeds, request, out)]
    caption = (
        f"{request.scale} scale, on {len(signs.rows):,} hands of 24 letters, seeds {seeds[0]} to {seeds[-1]}"
    )
    console.print(f"asl_new_signers at {caption}. The plan has {len(runs)} runs.")
    fingerprint = cache.compute_fingerprint(signs.rows[["set", "signer", "letter"]].to_numpy().tolist())
    settings = {
        "experiment": "asl_new_signers",
        "scale": request.scale,
        "epochs": request.epochs,
        "data": fingerprint,
    }
    with lock_output_directory(out, settings, command=command) as record:
        context = RunContext(console)
        with context.track_progress([run.config for run in runs]):
            results = pd.concat([_score_run(run, context) for run in runs], ignore_index=True)
        files.write_text(out / "results.csv", results.to_csv(index=False, float_format="%.6g"))
        recipes = {run.tags["model"]: run.config.recipe.describe() for run in runs}
        method = [*METHOD, f"An epoch of a hand model has each sampled row {HAND_REPEATS} times."]
        method += [f"`{name}`: {text}" for name, text in recipes.items()]
        findings = render_findings(results, caption, out)
        files.write_text(
            out / "report.md",
            markdown.render_experiment_report(summary, caption, findings, method, (), record),
        )
    console.print(findings)
    return out / "report.md"


def _list_folds(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """The held-out rows of each hand model's runs."""
    signers = rows.signer[rows.set == "ASL-HG"].unique()
    folds = {"unseen": rows.set.isin(UNSEEN_SETS)} | {x: rows.set == x for x in sets.TRAINING_SETS[1:]}
    return folds | {f"ASL-HG-{x}": (rows.set == "ASL-HG") & (rows.signer == x) for x in signers}


def _list_runs(signs: Signs, model: str, seeds: range, request: Request, out: Path) -> Iterator[Run]:
    epochs = request.epochs or (1 if request.scale is Scale.SMOKE else None)
    if model in HAND_MODELS:
        setup, recipe = ModelSetup(get_spec(model), signs.to_data(), landmarks=signs.landmarks), HAND_RECIPE
        # Each fold has as many rows, so that one compiled step serves them all.
        size = HAND_REPEATS * len(signs.sample_training_rows(signs.rows.set.isin(sets.TRAINING_SETS)))
        folds = {
            name: (np.resize(signs.sample_training_rows(~x), size), x)
            for name, x in _list_folds(signs.rows).items()
        }
    else:
        signs = signs.select_rows(signs.rows.set.isin(list(sets.PHOTOS)))
        is_held = signs.rows.set.isin(UNSEEN_SETS)
        folds = {"unseen": (train := signs.sample_training_rows(~is_held), is_held)}
        setup, recipe = _create_pixel_setup(signs, model, len(train), request)
    recipe = dataclasses.replace(recipe, epochs=epochs or recipe.epochs)
    rows = signs.rows.assign(has_hand=skeleton.has_hand(signs.landmarks))
    for seed, (name, (train, is_held)) in itertools.product(seeds, folds.items()):
        if name.startswith("ASL-HG") and seed != seeds[0] and request.scale is not Scale.PAPER:
            continue
        test, label = np.flatnonzero(is_held & ~rows.is_copy), f"{model}-{name}-seed{seed}"
        config = RunConfig(
            setup,
            Split(train, test[:0], reported=test),
            recipe,
            seed,
            RunDirectory(out / "runs" / label),
            label,
        )
        yield Run({"model": model, "seed": seed}, config, rows.iloc[test])


def _create_pixel_setup(
    signs: Signs, model: str, image_count: int, request: Request
) -> tuple[ModelSetup, Recipe]:
    """`backbone_capsnet` on MobileNetV2 by the recipe of `train`, or a narrowed Mini network."""
    spec, options = get_spec(model), TrainOptions(mirror=True, augmentation="strong")
    recipe = create_recipe(spec, options, image_count, len(sets.STATIC_LETTERS), spec.size)
    if spec.backbone:
        recipe = dataclasses.replace(
            recipe, epochs=recipe.epochs if request.scale is Scale.PAPER else BACKBONE_EPOCHS
        )
        return ModelSetup(
            spec, signs.to_data(spec.size), {"backbone": "mobilenet_v2"}, request.weights
        ), recipe
    recipe = dataclasses.replace(recipe, muon=True, learning_rate=0.01, weight_decay=0.01)
    return ModelSetup(spec, signs.to_data(spec.size), MINI_OPTIONS), recipe


def _score_run(run: Run, context: RunContext) -> pd.DataFrame:
    """A row for each held-out set and signer."""
    result, data = execute_run(run.config, context), run.config.setup.data
    assert result and result.scores is not None
    rows = run.rows.assign(
        is_correct=tasks.create_task(data).is_correct(data.labels[run.rows.index], result.scores)
    )
    counts = rows.groupby(["set", "signer"]).agg(
        images=("letter", "size"), hands=("has_hand", "sum"), correct=("is_correct", "sum")
    )
    return counts.reset_index().assign(**run.tags)
