"""Experiment 2 of Phong and Ribeiro: MLP against LSTM heads on frozen backbones, by amount of data."""

import dataclasses
from fractions import Fraction

from caps_keras.experiments.asl_networks import (
    BACKBONES,
    HEADS,
    describe_omissions,
    select_backbones,
    select_budget,
)
from caps_keras.experiments.plan import (
    Experiment,
    Plan,
    Request,
    Scale,
    import_renderer,
)

FRACTIONS = tuple(Fraction(1, parts) for parts in (16, 8, 4, 2, 1))
NESTED = (
    "A fraction is of each class's training images, and holds every smaller fraction. "
    "All fractions are tested on the same images."
)


def create_plan(request: Request) -> Plan:
    budget, smoke = select_budget(request), request.scale is Scale.SMOKE
    # DenseNet201's features take half an hour on 17,400 images. Data version 2 read a third of those.
    backbones = select_backbones(request, "mobilenet_v2", *["densenet201"] * (request.data_version < 3))
    candidates = tuple(
        budget.create_baseline(
            f"{backbone}_{head}", {"backbone": backbone, "head": head, "fraction": str(fraction)}, fraction
        )
        for backbone in backbones
        for head in HEADS
        for fraction in (FRACTIONS[-2:] if smoke else FRACTIONS)
    )
    plan = budget.create_plan(candidates, (NESTED, *describe_omissions(backbones, BACKBONES)), request)
    return dataclasses.replace(plan, per_class=None) if request.scale is Scale.PAPER else plan


EXPERIMENT = Experiment(
    name="asl_mlp_vs_lstm",
    summary="MLP against LSTM heads on pretrained backbones",
    default_source="asl",
    create_plan=create_plan,
    render_findings=import_renderer("mlp_vs_lstm"),
    choices=("backbones", "weights", "splits", "repeats"),
)
