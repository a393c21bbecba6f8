"""Capsule heads and routing algorithms, each beside the same front-end under a softmax."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from caps_keras.experiments import heads as study
from caps_keras.experiments.plan import (
    Candidate,
    Experiment,
    Plan,
    Request,
    Scale,
    repeat_candidates,
    validate_choices,
)
from caps_keras.training.config.recipe import STRONG, Distortion, Recipe

SOFTMAX_NOTE = (
    "The softmax head averages the last feature map and has one dense layer; its labels are smoothed by 0.1."
)
METHOD = (
    SOFTMAX_NOTE,
    "Both heads have the same recipe, chosen for the capsules on training and validation images.",
)
# No paper has these models, so that scale only trains for longer.
PAPER_SCALE_FACTOR = 5
ASL_PER_CLASS = 200
LITE_WORKER_BYTES = 3 * 2**30
LITE: dict[str, Any] = {"learning_rate": 0.015, "muon": True, "weight_decay": 0.05}


def _declare_experiment(
    name: str,
    title: str,
    source: str,
    recipe: Recipe,
    split: str = "official",
    model: str = "lite_capsnet",
    **model_options: Any,
) -> Experiment:
    def create_plan(request: Request) -> Plan:
        smoke = request.scale is Scale.SMOKE
        epochs = 2 if smoke else recipe.epochs * (PAPER_SCALE_FACTOR if request.scale is Scale.PAPER else 1)
        scaled = dataclasses.replace(
            recipe,
            epochs=request.epochs or epochs,
            batch_size=16 if smoke else recipe.batch_size,
            mixed_precision=request.mixed_precision,
        )
        heads = {model: "capsules", model.replace("capsnet", "softmax"): "softmax"}
        candidates = (
            Candidate({"head": heads[name]}, model, scaled, {"head": heads[name], **model_options})
            for name in validate_choices("model", request.models or heads, heads)
        )
        per_class = 20 if smoke else ASL_PER_CLASS if source == "asl" else None
        options = ", ".join(f"`{key}={value!r}`" for key, value in model_options.items())
        method = (*[f"The front-end has {options}."] * bool(options), *METHOD)
        return Plan(
            repeat_candidates(candidates, request.repeats),
            per_class,
            method,
            (split,),
            min_side=28,
            worker_bytes=LITE_WORKER_BYTES if model == "lite_capsnet" and not smoke else 0,
        )

    choices = ("models", "epochs", "repeats", "mixed_precision", *["weights"] * (model == "backbone_capsnet"))
    summary = f"{model} on {title}, and what its capsules add"
    return Experiment(
        name, summary, source, create_plan, lambda *x: study.capsules_vs_softmax.render_findings(*x), choices
    )


SOFTMAX_COMPARISONS = (
    _declare_experiment(
        "lite_fashion_mnist",
        "Fashion-MNIST",
        "fashion_mnist",
        Recipe(16, 128, **LITE, max_shift=1, mirror=True, distortion=Distortion(erase=0.4)),
    ),
    _declare_experiment(
        "lite_cifar10", "CIFAR-10", "cifar10", Recipe(8, 128, **LITE, max_shift=2, mirror=True)
    ),
    _declare_experiment(
        "lite_cifar10_long",
        "CIFAR-10, trained for five times as long",
        "cifar10",
        Recipe(40, 128, **LITE, max_shift=3, mirror=True, distortion=Distortion(erase=0.45)),
    ),
    _declare_experiment(
        "lite_cifar10_wide",
        "CIFAR-10, with a wider front-end and skip connections",
        "cifar10",
        Recipe(20, 128, **LITE, max_shift=3, mirror=True, distortion=Distortion(erase=0.45)),
        filters=38,
        extra_convs=2,
        skip_connections=True,
    ),
    _declare_experiment(
        "lite_mnist",
        "MNIST",
        "mnist",
        Recipe(8, 128, **LITE, distortion=Distortion(12, zoom=0.12, shift=0.07)),
    ),
    _declare_experiment(
        "lite_affine_mnist", "affine MNIST", "affine_mnist", Recipe(2, 128, **LITE, max_shift=6)
    ),
    _declare_experiment("multimnist", "two overlapping digits", "multimnist", Recipe(1, 128, **LITE)),
    _declare_experiment("lite_asl", "ASL", "asl", Recipe(36, 64, **LITE, distortion=STRONG), "block"),
    _declare_experiment(
        "backbone_asl", "ASL", "asl", Recipe(7, 32, 0.0003, distortion=STRONG), "block", "backbone_capsnet"
    ),
)


ROUTINGS = ("dynamic", "self_attention", "em", "inverted_attention", "uniform")
# The front-end's filters, the images of each class, the epochs and the seeds.
SCALES = {Scale.SMOKE: (4, 20, 1, 1), Scale.LAPTOP: (16, 2500, 1, 3), Scale.PAPER: (32, None, 10, 3)}
# Larger images are halved first, which keeps the runs short.
MAX_SIDE = 32
# Affine MNIST trains on digits at any position of its larger image.
MAX_SHIFTS = {"affine_mnist": 6}


def _plan_routing_comparison(request: Request) -> Plan:
    """The routing algorithms and a softmax, on one front-end and several data sets."""
    filters, per_class, epochs, repeats = SCALES[request.scale]
    # Without a decoder, the heads differ in nothing but how they classify.
    heads = {name: {"routing": name, "decoder": None} for name in ROUTINGS} | {"softmax": {"head": "softmax"}}
    candidates = (
        Candidate(
            {"data": Path(source).name, "head": head},
            "lite_capsnet",
            Recipe(
                request.epochs or epochs,
                16 if request.scale is Scale.SMOKE else 64,
                **LITE,
                max_shift=MAX_SHIFTS.get(source, 1),
                mixed_precision=request.mixed_precision,
            ),
            {"filters": filters, "max_side": MAX_SIDE, **heads[head]},
            source=source,
        )
        for source, head in itertools.product(request.list_sources(), heads)
    )
    method = (
        f"The front-end is that of `lite_capsnet`, with {filters} filters and `max_side={MAX_SIDE}`.",
        "The capsule heads share their weights between positions, and have the margin loss and no decoder.",
        SOFTMAX_NOTE,
        "All heads have the same recipe, which was chosen for dynamic routing.",
    )
    return Plan(
        repeat_candidates(candidates, request.repeats or repeats, first_tag=0),
        per_class,
        method,
        ("official",),
        measure_step=True,
        min_side=28,
    )


EXPERIMENTS = (
    *SOFTMAX_COMPARISONS,
    Experiment(
        "routing_comparison",
        "Five routing algorithms and a softmax on one front-end",
        "fashion_mnist,affine_mnist,multimnist",
        _plan_routing_comparison,
        lambda *x: study.routing_comparison.render_findings(*x),
        ("epochs", "repeats", "mixed_precision"),
    ),
)
