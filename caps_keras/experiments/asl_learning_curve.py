"""Whether the images or the training separate the Mini networks from Phong and Ribeiro's accuracy."""

import dataclasses
from fractions import Fraction

from caps_keras.experiments.asl_mlp_vs_lstm import NESTED
from caps_keras.experiments.asl_networks import FIXED_LAPTOP_BUDGET, MODELS, select_budget
from caps_keras.experiments.plan import Experiment, Plan, Request, Scale, import_renderer

FRACTIONS = tuple(Fraction(1, parts) for parts in (4, 2, 1))
# The long schedule has this many times the epochs of the short one.
LONG_FACTORS = {Scale.SMOKE: 2, Scale.LAPTOP: 5, Scale.PAPER: 3}
SCHEDULES = (
    "On the long schedule, a smaller fraction has "
    "proportionally more epochs, so that all take the same number of steps."
)


def create_plan(request: Request) -> Plan:
    budget = select_budget(request)
    budget = FIXED_LAPTOP_BUDGET if budget.image_budget else budget
    long_epochs = request.epochs or LONG_FACTORS[request.scale] * budget.recipe.epochs
    fractions = FRACTIONS[-2:] if request.scale is Scale.SMOKE else FRACTIONS
    runs = [
        ("short", Fraction(1), budget.recipe.epochs),
        *(("long", x, int(long_epochs / x)) for x in fractions),
    ]
    candidates = [
        dataclasses.replace(
            budget.replace_epochs(epochs).create_candidate(
                kind, panel, size, {"convolution": kind, "schedule": schedule, "fraction": str(fraction)}
            ),
            fraction=fraction,
        )
        for kind, panel, size in (MODELS["dw_capsnet_mini"], MODELS["sc_capsnet_mini"])
        for schedule, fraction, epochs in runs
    ]
    plan = budget.create_plan(candidates, (SCHEDULES, NESTED, *budget.list_capsule_departures()), request)
    return dataclasses.replace(plan, splits=("random",))


EXPERIMENT = Experiment(
    name="asl_learning_curve",
    summary="What more images and longer training give the Mini networks",
    default_source="asl",
    create_plan=create_plan,
    render_findings=import_renderer("learning_curve"),
    choices=("epochs", "repeats"),
)
