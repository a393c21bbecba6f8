"""Experiment 2 of Phong and Ribeiro: MLP against LSTM heads on frozen backbones, by amount of data."""

from fractions import Fraction

from caps_keras.experiments.asl_networks import (
    BACKBONES,
    HEADS,
    describe_omissions,
    select_backbones,
    select_budget,
)
from caps_keras.experiments.plan import (
    Candidate,
    Experiment,
    Plan,
    Request,
    Scale,
    import_renderer,
    repeat_candidates,
)

FRACTIONS = tuple(Fraction(1, parts) for parts in (16, 8, 4, 2, 1))
NESTED = (
    "A fraction is of each class's training images, and holds every smaller fraction. "
    "All fractions are tested on the same images."
)


def create_plan(request: Request) -> Plan:
    budget, smoke = select_budget(request), request.scale is Scale.SMOKE
    backbones = select_backbones(request, "mobilenet_v2", "densenet201")
    candidates = tuple(
        Candidate(
            {"backbone": backbone, "head": head, "fraction": str(fraction)},
            f"{backbone}_{head}",
            budget.head_recipe,
            fraction=fraction,
        )
        for backbone in backbones
        for head in HEADS
        for fraction in (FRACTIONS[-2:] if smoke else FRACTIONS)
    )
    per_class = None if request.scale is Scale.PAPER else budget.per_class
    return Plan(
        repeat_candidates(candidates, request.repeats),
        per_class,
        (NESTED, *budget.list_data_departures(), *describe_omissions(backbones, BACKBONES)),
    )


EXPERIMENT = Experiment(
    name="asl_mlp_vs_lstm",
    summary="MLP against LSTM heads on pretrained backbones",
    default_source="asl",
    create_plan=create_plan,
    render_findings=import_renderer("mlp_vs_lstm"),
    choices=("backbones", "weights", "repeats"),
)
