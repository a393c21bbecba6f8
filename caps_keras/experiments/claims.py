"""Judging a paper's claims from an experiment's results. Networks are rows of `summarize_seeds`."""

import enum
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from caps_keras import metrics
from caps_keras.reports import markdown

# Accuracies that differ by less than this count as equal.
TOLERANCE = 0.01
# The share of a published ratio that counts as reproducing it.
RATIO_TOLERANCE = 0.8
HEADING = "## The paper's claims"
NOTE = (
    "The verdicts are computed from results.csv, and apply to the scale above. A claim on accuracy held if "
    "its whole 95% interval supports it, and did not hold if the interval excludes it; the interval covers "
    "the test images and, with several, the seeds. Differences marked paired compare the networks image by "
    "image. With one seed, a verdict is about these trained networks, and another seed may differ. "
    f"Accuracies within {100 * TOLERANCE:g} point are equal, "
    f"and a ratio held from {RATIO_TOLERANCE:.0%} of the paper's."
)


class Verdict(enum.StrEnum):
    HELD = "Held"
    FAILED = "Did not hold"
    UNTESTED = "Not tested at this scale"


class Claim(NamedTuple):
    statement: str
    verdict: Verdict = Verdict.UNTESTED
    evidence: str = "Not run"

    def require(self, condition: bool, reason: str) -> "Claim":
        """The claim, or an untested one with `reason` if it has evidence but `condition` is false."""
        if condition or self == Claim(self.statement):
            return self
        return Claim(self.statement, Verdict.UNTESTED, f"{self.evidence}, but {reason}")


def prepend_claims(claims: Iterable[Claim], findings: str) -> str:
    """The Markdown `findings`, after a section with the table of `claims`."""
    rows = [(claim.statement, f"**{claim.verdict}**", claim.evidence) for claim in claims]
    table = markdown.format_table(pd.DataFrame(rows, columns=["Claim", "Verdict", "Here"]))
    return f"{HEADING}\n\n{table}\n\n{NOTE}\n\n{findings}"


def extract_table(findings: str) -> str | None:
    """The table that `prepend_claims` added to `findings`, if there is one."""
    match = re.match(rf"{HEADING}\n\n(.+?)\n\n", findings, re.DOTALL)
    return match[1] if match else None


def judge_condition(statement: str, holds: bool, evidence: str) -> Claim:
    return Claim(statement, Verdict.HELD if holds else Verdict.FAILED, evidence)


def judge_ratio(statement: str, ratio: float, published: float) -> Claim:
    """That `ratio`, which is NaN if a network was not run, reaches `published` and exceeds 1."""
    if math.isnan(ratio):
        return Claim(statement)
    return judge_condition(statement, ratio > max(1, RATIO_TOLERANCE * published), f"{ratio:.1f} times")


def judge_lead(statement: str, first: pd.DataFrame, second: pd.DataFrame, published: float = 0) -> Claim:
    """That the networks `first` are more accurate than `second` on average, in the paper by `published`."""
    return _judge_difference(statement, first, second, 0, published)


def judge_parity(statement: str, first: pd.DataFrame, second: pd.DataFrame) -> Claim:
    """That the networks `first` are as accurate as `second` on average, or more."""
    return _judge_difference(statement, first, second, -TOLERANCE, 0)


def judge_accuracy(statement: str, networks: pd.DataFrame, published: float, is_protocol: bool) -> Claim:
    """That `networks` reach `published`. A lower accuracy refutes that only under the paper's protocol."""
    if networks.empty:
        return Claim(statement)
    accuracy, margin = networks.test_accuracy.mean(), _pool_margins(networks)
    verdict = judge_interval(accuracy, margin, published - TOLERANCE, published)
    claim = Claim(statement, verdict, f"{accuracy:.2%} ± {100 * margin:.2f}")
    return claim.require(is_protocol or verdict is not Verdict.FAILED, "short of the paper's protocol")


def _judge_difference(
    statement: str, first: pd.DataFrame, second: pd.DataFrame, threshold: float, published: float
) -> Claim:
    if first.empty or second.empty:
        return Claim(statement)
    difference = first.test_accuracy.mean() - second.test_accuracy.mean()
    margin, method = math.hypot(_pool_margins(first), _pool_margins(second)), ""
    if can_pair(pd.concat([first, second])):
        masks = (np.mean(list(networks.is_correct), 0) for networks in (first, second))
        margin, method = metrics.estimate_accuracy_difference(*masks)[1], ", paired"
    verdict = judge_interval(difference, margin, threshold, published)
    return Claim(statement, verdict, f"{100 * difference:+.2f} ± {100 * margin:.2f} points{method}")


def can_pair(networks: pd.DataFrame) -> bool:
    """Whether all `networks` recorded their mistakes, for equal numbers of seeds and of test images."""
    shapes = set(map(np.shape, networks.is_correct))
    return len(shapes) == 1 and shapes != {()}


def judge_interval(value: float, margin: float, threshold: float, published: float) -> Verdict:
    """Held if the whole interval is above `threshold`, and failed if it is below `published`."""
    if value - margin > threshold:
        return Verdict.HELD
    return Verdict.FAILED if value + margin < published else Verdict.UNTESTED


def _pool_margins(networks: pd.DataFrame) -> float:
    """The networks share their test images, so averaging them does not narrow the interval."""
    return math.sqrt((networks.margin**2).mean())
