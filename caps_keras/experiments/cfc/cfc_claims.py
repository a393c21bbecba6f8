"""What Shiri and Baniasadi report, and whether each experiment's results agree."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from caps_keras.experiments import claims
from caps_keras.experiments.claims import Claim

DATA_TITLES = {"fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10", "svhn": "SVHN"}
PUBLISHED_EPOCHS, AFFNIST_TARGET = 100, 0.9923
NARROWED = "the networks are narrowed"


class Published(NamedTuple):
    """One network in the paper. A speed is relative to the network whose speed is 1."""

    accuracy: float = math.nan
    millions: float = math.nan
    training_speed: float = math.nan
    testing_speed: float = math.nan


# Keyed by the data, or None for any, and then by the values that identify a network.
type PublishedValues = dict[tuple[object, ...], Published]
PRIMARY_CAPSULES: PublishedValues = {
    ("cifar10", 256): Published(millions=4.8, training_speed=6, testing_speed=6),
    ("cifar10", 2048): Published(millions=11.7, training_speed=1, testing_speed=1),
}
KERNEL_AND_DIM: PublishedValues = {
    ("fashion_mnist", 1, 8): Published(millions=5.7),
    ("cifar10", 1, 8): Published(millions=5.9),
}
SAME_BUDGET: PublishedValues = {
    ("cifar10", "capsnet"): Published(68.21, 5.8, 1, 1),
    ("cifar10", "cfc_capsnet"): Published(73.12, 5.9, 50.98 / 40.32, 7.78 / 4.24),
}
VERSUS_CAPSNET: PublishedValues = {
    ("fashion_mnist", "capsnet"): Published(91.37, 8.2, 1, 1),
    ("fashion_mnist", "cfc_capsnet"): Published(92.86, 5.7, 4, 4.5),
    ("cifar10", "capsnet"): Published(71.69, 11.7, 1, 1),
    ("cifar10", "cfc_capsnet"): Published(73.15, 5.9, 4, 4.5),
    ("svhn", "capsnet"): Published(92.70, 11.7, 1, 1),
    ("svhn", "cfc_capsnet"): Published(93.30, 5.9, 4, 4.5),
} | {
    # Table 5 does not say which of the three rates gave its figure.
    (data, f"cfc_dropout_{rate}"): Published(accuracy)
    for data, accuracy in zip(DATA_TITLES, (92.09, 73.85, 92.34), strict=True)
    for rate in (0.4, 0.1, 0.05)
}
AFFNIST: PublishedValues = {
    (None, "capsnet"): Published(90.52, training_speed=1, testing_speed=1),
    (None, "cfc_capsnet"): Published(87.82, training_speed=4.5, testing_speed=4.5),
}


def judge_primary_capsules(networks: pd.DataFrame) -> Iterator[Claim]:
    few, many = (networks.query(f"data_name == 'cifar10' and primary_capsules == {n}") for n in (256, 2048))
    yield _judge_weights("From 2,048 capsules to 256, the weights fall from 11.7 to 4.8 million", many, few)
    yield from _judge_speeds("CapsNet with 256 capsules", few, many, PRIMARY_CAPSULES["cifar10", 256])
    yield claims.judge_lead("2,048 capsules are more accurate than 256", many, few)


def judge_kernel_and_dim(networks: pd.DataFrame) -> Iterator[Claim]:
    fashion, cifar = (networks[networks.data_name == name] for name in ("fashion_mnist", "cifar10"))
    default = "K == 1 and D == 8"
    yield claims.judge_parity(
        "On Fashion-MNIST, K = 1 and D = 8 are as accurate as other values",
        fashion.query(default),
        fashion.query(f"not ({default})"),
    )
    yield claims.judge_lead(
        "On CIFAR-10, K = 1 is the most accurate", cifar[cifar.K == 1], cifar[cifar.K > 1]
    )
    for key, other in ("KD", "DK"):
        growth = networks.sort_values(key).groupby(["data", other]).full_millions.diff().dropna()
        statement, evidence = (
            f"The weights grow with {key}",
            f"In {(growth > 0).sum()} of {len(growth)} steps",
        )
        holds = bool((growth > 0).all())
        yield claims.judge_condition(statement, holds, evidence) if len(growth) else Claim(statement)
    for statement, fast, slow in [
        ("K = 3 tests faster than K = 1", "K == 3", "K == 1"),
        ("D = 8 tests faster than D = 32", "D == 8", "D == 32"),
    ]:
        ratio = networks.query(slow).testing_ms.mean() / networks.query(fast).testing_ms.mean()
        yield claims.judge_ratio(statement, ratio, 1).require(not networks.is_narrow.any(), NARROWED)


def judge_same_budget(networks: pd.DataFrame) -> Iterator[Claim]:
    capsnet, cfc = _select_pair(networks[networks.data_name == "cifar10"])
    yield _judge_weights("CapsNet has 5.8 million weights, and CFC-CapsNet 5.9", capsnet, cfc)
    yield claims.judge_lead("CFC-CapsNet is more accurate (paper: +4.91 points)", cfc, capsnet, 0.0491)
    yield from _judge_speeds("CFC-CapsNet", cfc, capsnet, SAME_BUDGET["cifar10", "cfc_capsnet"])


def judge_versus_capsnet(networks: pd.DataFrame) -> Iterator[Claim]:
    capsnet, cfc = _select_pair(networks)
    yield from _judge_speeds("CFC-CapsNet", cfc, capsnet, VERSUS_CAPSNET["cifar10", "cfc_capsnet"])
    for name, title in DATA_TITLES.items():
        if (rows := networks[networks.data_name == name]).empty:
            yield Claim(f"{title}: CFC-CapsNet is smaller and more accurate")
            continue
        capsnet, cfc = _select_pair(rows)
        base, paper = VERSUS_CAPSNET[name, "capsnet"], VERSUS_CAPSNET[name, "cfc_capsnet"]
        statement = f"{title}: CapsNet has {base.millions} million weights, and CFC-CapsNet {paper.millions}"
        yield _judge_weights(statement, capsnet, cfc)
        lead = paper.accuracy - base.accuracy
        statement = f"{title}: CFC-CapsNet is more accurate (paper: +{lead:.2f} points)"
        yield claims.judge_lead(statement, cfc, capsnet, lead / 100)
        is_protocol = bool((rows.epoch >= 2 * PUBLISHED_EPOCHS).all() and not rows.is_narrow.any())
        for model, row, accuracy in (
            ("CapsNet", capsnet, base.accuracy),
            ("CFC-CapsNet", cfc, paper.accuracy),
        ):
            statement = f"{title}: {model} reaches {accuracy:.2f}%"
            yield claims.judge_accuracy(statement, row, accuracy / 100, is_protocol)
        if name == "cifar10":
            dropout = rows[rows.model.str.contains("dropout")]
            claim = claims.judge_lead(
                f"{title}: capsule dropout helps (paper: +0.70 points)", dropout, cfc, 0.007
            )
            overfits = (cfc.train_accuracy > cfc.test_accuracy + claims.TOLERANCE).all()
            yield claim.require(overfits, "the network does not overfit yet")


def judge_affnist(networks: pd.DataFrame) -> Iterator[Claim]:
    capsnet, cfc = _select_pair(networks)
    claim = claims.judge_lead(
        "CapsNet is more robust than CFC-CapsNet (paper: +2.70 points)", capsnet, cfc, 0.027
    )
    has_converged = (networks.validation_accuracy >= AFFNIST_TARGET).all()
    yield claim.require(has_converged, f"training ended below {AFFNIST_TARGET:.2%} on shifted digits")
    yield from _judge_speeds("CFC-CapsNet", cfc, capsnet, AFFNIST[None, "cfc_capsnet"])


def _select_pair(networks: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return networks[networks.model == "capsnet"], networks[networks.model == "cfc_capsnet"]


def _judge_weights(statement: str, *networks: pd.DataFrame) -> Claim:
    if any(rows.full_millions.isna().all() for rows in networks):
        return Claim(statement)
    rows = pd.concat(networks)
    evidence = f"{' and '.join(rows.full_millions.map('{:.2f}'.format))} million at full width"
    return claims.judge_condition(
        statement, (rows.full_millions.round(1) == rows.paper_millions).all(), evidence
    )


def _judge_speeds(subject: str, fast: pd.DataFrame, slow: pd.DataFrame, paper: Published) -> Iterator[Claim]:
    for verb, column, speed in [
        ("trains", "training_ms", paper.training_speed),
        ("tests", "testing_ms", paper.testing_speed),
    ]:
        ratio = slow[column].mean() / fast[column].mean()
        claim = claims.judge_ratio(f"{subject} {verb} {speed:.2g} times as fast", ratio, speed)
        yield claim.require(not fast.is_narrow.any(), NARROWED)
