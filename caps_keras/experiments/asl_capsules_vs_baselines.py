"""Section 5.4 of Phong and Ribeiro: the six DW and SC models against the transfer-learning baselines."""

import dataclasses

from caps_keras.experiments.asl_networks import (
    BACKBONES,
    HEADS,
    LONG_MINI_BUDGET,
    LONG_SCHEDULE,
    MINI,
    MODELS,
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
    import_renderer,
    validate_choices,
)

PANEL_B = (
    "`dw_capsnet` and `sc_capsnet` are both from panel (a) of figure 4, which gives the paper's saving of "
    "40%. The paper's text takes its best DW network from panel (b), which has an extra convolution."
)


def create_plan(request: Request) -> Plan:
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


EXPERIMENT = Experiment(
    name="asl_capsules_vs_baselines",
    summary="Capsule networks against transfer learning: size, accuracy and speed",
    default_source="asl",
    create_plan=create_plan,
    render_findings=import_renderer("capsules_vs_baselines"),
    choices=("backbones", "weights", "models", "epochs", "splits", "repeats"),
)
