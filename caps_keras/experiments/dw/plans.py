"""The experiments of Phong and Ribeiro's paper."""

import dataclasses
from fractions import Fraction

from caps_keras.errors import InputError
from caps_keras.experiments import dw
from caps_keras.experiments.dw.networks import (
    BACKBONES,
    FIXED_LAPTOP_BUDGET,
    HEADS,
    LONG_MINI_BUDGET,
    LONG_SCHEDULE,
    MINI,
    MODELS,
    PANELS,
    Budget,
    describe_omissions,
    select_backbones,
    select_budget,
    select_splits,
)
from caps_keras.experiments.plan import (
    Experiment,
    Plan,
    Request,
    Scale,
    validate_choices,
)
from caps_keras.training.config.recipe import Recipe

type Grid = dict[str, tuple[int, ...]]
KERNEL_SIZES: dict[Scale, Grid] = {
    Scale.SMOKE: {"c": (5,)},
    Scale.LAPTOP: {"a": (9,), "b": (9,), "c": (9, 7, 5, 3), "d": (9,)},
    Scale.PAPER: dict.fromkeys(PANELS, (9, 7, 5, 3)),
}
# Of the laptop scale before data version 3.
STORED_GRID: Grid = {"a": (9, 7), "b": (9,), "c": (7, 5, 3)}


def _plan_dw_vs_sc(request: Request) -> Plan:
    """Experiment 1: depthwise-separable (DW) against standard (SC) convolution."""
    budget, grid = select_budget(request), KERNEL_SIZES[request.scale]
    if (request.scale, request.source) == (Scale.LAPTOP, "sample"):  # the demo, which must be quick
        budget, grid = Budget(300, 32, Recipe(4, 64, 0.01)), {"a": (9,), "c": (9, 5)}
    elif request.scale is Scale.LAPTOP and request.data_version < 3:
        grid = STORED_GRID
    budget = budget.replace_epochs(request.epochs)
    if request.models:
        grid = _select_grid(request.models)
    candidates = [
        budget.create_candidate(
            kind, panel, size, _create_tags(kind, panel, size), select_splits(budget, panel, size, request)
        )
        for panel, sizes in grid.items()
        for size in sizes
        for kind in ("DW", "SC")
    ]
    departures = list(budget.list_capsule_departures())
    if budget.image_budget and MINI[1] in grid.get(MINI[0], ()):
        departures.append(LONG_SCHEDULE)
        candidates += [
            LONG_MINI_BUDGET.create_candidate(
                kind, *MINI, _create_tags(kind, *MINI) | {"schedule": "long"}, ("random",)
            )
            for kind in ("DW", "SC")
        ]
    if grid != KERNEL_SIZES[Scale.PAPER]:
        chosen = "; ".join(f"{', '.join(map(str, sizes))} in panel {panel}" for panel, sizes in grid.items())
        departures.append(
            f"Fewer networks: kernel size {chosen}, in place of 9, 7, 5 and 3 in all four panels."
        )
    return budget.create_plan(candidates, departures, request)


def _create_tags(convolution: str, panel: str, kernel_size: int) -> dict[str, str | int]:
    return {"panel": panel, "kernel_size": kernel_size, "convolution": convolution}


def _select_grid(names: tuple[str, ...]) -> Grid:
    """The panels and kernel sizes of the zoo's models `names`, which must be DW and SC pairs."""
    networks = [MODELS[name][1:] for name in validate_choices("model", names, MODELS)]
    if missing := [name for name in MODELS if MODELS[name][1:] in networks and name not in names]:
        raise InputError(f"asl_dw_vs_sc compares DW and SC in pairs. Add {','.join(missing)} to `models`.")
    return {panel: (kernel_size,) for panel, kernel_size in networks}


FRACTIONS = tuple(Fraction(1, parts) for parts in (16, 8, 4, 2, 1))
NESTED = (
    "A fraction is of each class's training images, and holds every smaller fraction. "
    "All fractions are tested on the same images."
)


def _plan_mlp_vs_lstm(request: Request) -> Plan:
    """Experiment 2: MLP against LSTM heads on frozen backbones, by amount of data."""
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


PANEL_B = (
    "`dw_capsnet` and `sc_capsnet` are both from panel (a) of figure 4, which gives the paper's saving of "
    "40%. The paper's text takes its best DW network from panel (b), which has an extra convolution."
)


def _plan_capsules_vs_baselines(request: Request) -> Plan:
    """Section 5.4: the six DW and SC models against the transfer-learning baselines."""
    budget = select_budget(request).replace_epochs(request.epochs)
    backbones = select_backbones(request, "mobilenet_v2")
    defaults = ["dw_capsnet_mini"] if request.scale is Scale.SMOKE else MODELS
    models = validate_choices("model", request.models or defaults, MODELS)
    capsules = [
        budget.create_candidate(
            *MODELS[name], {"model": name}, select_splits(budget, *MODELS[name][1:], request)
        )
        for name in models
    ]
    long_runs = [
        LONG_MINI_BUDGET.create_candidate(*MODELS[name], {"model": name, "schedule": "long"}, ("random",))
        for name in models
        if budget.image_budget and MODELS[name][1:] == MINI
    ]
    has_panel_b = request.scale is Scale.PAPER and "dw_capsnet" in models and request.data_version > 1
    if has_panel_b:
        capsules.append(budget.create_candidate("DW", "b", 9, {"model": "dw_capsnet_panel_b"}))
    names = [f"{backbone}_{head}" for backbone in backbones for head in HEADS]
    baselines = [budget.create_baseline(name, {"model": name}) for name in names]
    departures = (
        f"{PANEL_B} {'It is `dw_capsnet_panel_b` here.' if has_panel_b else 'That network was not run.'}",
        *budget.list_capsule_departures(),
        *[LONG_SCHEDULE] * bool(long_runs),
        *describe_omissions([*models, *backbones], [*MODELS, *BACKBONES]),
    )
    plan = budget.create_plan([*capsules, *long_runs, *baselines], departures, request)
    return dataclasses.replace(plan, measure_latency=True)


CURVE_FRACTIONS = tuple(Fraction(1, parts) for parts in (4, 2, 1))
# The long schedule has this many times the epochs of the short one.
LONG_FACTORS = {Scale.SMOKE: 2, Scale.LAPTOP: 5, Scale.PAPER: 3}
SCHEDULES = (
    "On the long schedule, a smaller fraction has "
    "proportionally more epochs, so that all take the same number of steps."
)


def _plan_learning_curve(request: Request) -> Plan:
    """Whether the images or the training separate the Mini networks from Phong and Ribeiro's accuracy."""
    budget = select_budget(request)
    budget = FIXED_LAPTOP_BUDGET if budget.image_budget else budget
    long_epochs = request.epochs or LONG_FACTORS[request.scale] * budget.recipe.epochs
    fractions = CURVE_FRACTIONS[-2:] if request.scale is Scale.SMOKE else CURVE_FRACTIONS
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


EXPERIMENTS = (
    Experiment(
        "asl_dw_vs_sc",
        "Depthwise-separable against standard convolution in a CapsNet",
        "asl",
        _plan_dw_vs_sc,
        lambda *x: dw.dw_vs_sc.render_findings(*x),
        ("models", "epochs", "splits", "repeats"),
    ),
    Experiment(
        "asl_mlp_vs_lstm",
        "MLP against LSTM heads on pretrained backbones",
        "asl",
        _plan_mlp_vs_lstm,
        lambda *x: dw.mlp_vs_lstm.render_findings(*x),
        ("backbones", "weights", "splits", "repeats"),
    ),
    Experiment(
        "asl_capsules_vs_baselines",
        "Capsule networks against transfer learning: size, accuracy and speed",
        "asl",
        _plan_capsules_vs_baselines,
        lambda *x: dw.capsules_vs_baselines.render_findings(*x),
        ("backbones", "weights", "models", "epochs", "splits", "repeats"),
    ),
    Experiment(
        "asl_learning_curve",
        "What more images and longer training give the Mini networks",
        "asl",
        _plan_learning_curve,
        lambda *x: dw.learning_curve.render_findings(*x),
        ("epochs", "repeats"),
    ),
)
