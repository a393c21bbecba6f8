"""The experiments of Shiri and Baniasadi's paper."""

import dataclasses
import itertools

from caps_keras.experiments import cfc
from caps_keras.experiments.cfc.networks import CHOICES, Network, create_cfc_plan
from caps_keras.experiments.plan import Experiment, Plan, Request, Scale, validate_choices


def _plan_primary_capsules(request: Request) -> Plan:
    """Section 5.2.1: CapsNet with 256 to 2,048 primary capsules."""
    widths = (32, 64) if request.scale is Scale.SMOKE else (32, 64, 128, 192, 256)
    # At 32 pixels the feature map is 8x8, and a capsule takes 8 of its channels.
    networks = [Network("capsnet", {"primary_capsules": 8 * n}, {"primary_filters": n}) for n in widths]
    return dataclasses.replace(create_cfc_plan(request, networks), min_side=None)


def _plan_kernel_and_dim(request: Request) -> Plan:
    """Section 5.2.2: the CFC layer's window K and capsule size D."""
    grid = [(1, 8), (2, 16)] if request.scale is Scale.SMOKE else itertools.product((1, 2, 3), (8, 16, 32))
    networks = [
        Network("cfc_capsnet", {"K": k, "D": d}, {"cfc_kernel_size": k, "primary_dim": d}) for k, d in grid
    ]
    return create_cfc_plan(request, networks, laptop_width={"filters": 32, "primary_filters": 64})


SAME_BUDGET_NETWORKS = (
    Network("capsnet", {"model": "capsnet"}, {"primary_filters": 64}),
    Network("cfc_capsnet", {"model": "cfc_capsnet"}, {}),
)


MODELS = {
    "capsnet": ("capsnet", {}),
    "cfc_capsnet": ("cfc_capsnet", {}),
    **{f"cfc_dropout_{rate}": ("cfc_capsnet", {"dropout": rate}) for rate in (0.1, 0.05, 0.4)},
}


def _plan_versus_capsnet(request: Request) -> Plan:
    """Sections 5.2.4 to 5.2.6: accuracy, weights and speed, with hard training."""
    defaults = list(MODELS)[: {Scale.SMOKE: 2, Scale.LAPTOP: 3}.get(request.scale)]
    names = validate_choices("model", request.models or defaults, MODELS)
    networks = [Network(MODELS[name][0], {"model": name}, MODELS[name][1]) for name in names]
    return create_cfc_plan(request, networks, hard=True, laptop_width={"filters": 64})


STOPPING = (
    "The paper stops by the shifted test digits. Here a twelfth of the training digits decides, "
    "so that the test digits choose nothing. That leaves 55,000 to train on, where its table 3 has 50,000."
)
NO_HARD_PHASE = "There is no hard-training phase, which the paper has wherever it does not say otherwise."


def _plan_affnist(request: Request) -> Plan:
    """Section 5.2.7: trained on shifted digits, tested on affinely transformed ones."""
    hard = request.scale is Scale.PAPER and request.data_version > 1
    base = create_cfc_plan(
        request,
        [Network(name, {"model": name}, {}) for name in ("capsnet", "cfc_capsnet")],
        hard=hard,
        laptop_width={"filters": 32, "primary_filters": 64},
        laptop_per_class=None,
        image_size=40,
        # Six pixels either way are the 169 positions of a 28x28 digit on 40x40.
        adjust=lambda recipe: dataclasses.replace(recipe, max_shift=6, stop_at=0.9923),
    )
    departures = (*base.departures, STOPPING, *[NO_HARD_PHASE] * (not hard))
    return dataclasses.replace(base, departures=departures, min_side=None)


EXPERIMENTS = (
    Experiment(
        "cfc_primary_capsules",
        "What the number of primary capsules costs and brings",
        "cifar10",
        _plan_primary_capsules,
        lambda *x: cfc.report.render_primary_capsules(*x),
        CHOICES,
    ),
    Experiment(
        "cfc_kernel_and_dim",
        "The CFC layer's window and capsule size",
        "fashion_mnist,cifar10",
        _plan_kernel_and_dim,
        lambda *x: cfc.report.render_kernel_and_dim(*x),
        CHOICES,
    ),
    Experiment(
        "cfc_same_budget",
        "CFC-CapsNet against a CapsNet of as many weights",
        "cifar10",
        lambda request: create_cfc_plan(request, SAME_BUDGET_NETWORKS, hard=True),
        lambda *x: cfc.report.render_same_budget(*x),
        CHOICES,
    ),
    Experiment(
        "cfc_vs_capsnet",
        "CFC-CapsNet against CapsNet: accuracy, weights and speed",
        "fashion_mnist,cifar10,svhn",
        _plan_versus_capsnet,
        lambda *x: cfc.report.render_versus_capsnet(*x),
        (*CHOICES, "models"),
    ),
    Experiment(
        "affnist",
        "Robustness to affine transformations that training never showed",
        "affine_mnist",
        _plan_affnist,
        lambda *x: cfc.report.render_affnist(*x),
        CHOICES,
    ),
)
