"""Experiment 1 of Phong and Ribeiro: depthwise-separable (DW) against standard (SC) convolution."""

from caps_keras.errors import InputError
from caps_keras.experiments.asl_networks import (
    LONG_MINI_BUDGET,
    LONG_SCHEDULE,
    MINI,
    MODELS,
    PANELS,
    Budget,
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
from caps_keras.training.recipe import Recipe

type Grid = dict[str, tuple[int, ...]]
KERNEL_SIZES: dict[Scale, Grid] = {
    Scale.SMOKE: {"c": (5,)},
    Scale.LAPTOP: {"a": (9,), "b": (9,), "c": (9, 7, 5, 3), "d": (9,)},
    Scale.PAPER: dict.fromkeys(PANELS, (9, 7, 5, 3)),
}
# Of the laptop scale before data version 3.
STORED_GRID: Grid = {"a": (9, 7), "b": (9,), "c": (7, 5, 3)}


def create_plan(request: Request) -> Plan:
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
        raise InputError(f"asl_dw_vs_sc compares DW and SC in pairs. Add {','.join(missing)} to --models.")
    return {panel: (kernel_size,) for panel, kernel_size in networks}


EXPERIMENT = Experiment(
    name="asl_dw_vs_sc",
    summary="Depthwise-separable against standard convolution in a CapsNet",
    default_source="asl",
    create_plan=create_plan,
    render_findings=import_renderer("dw_vs_sc"),
    choices=("models", "epochs", "splits", "repeats"),
)
