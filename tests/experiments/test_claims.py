import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from caps_keras import metrics
from caps_keras.experiments import claims, results_table
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.cfc import report as cfc
from caps_keras.experiments.claims import Verdict
from caps_keras.experiments.dw import capsules_vs_baselines, dw_claims, learning_curve

pytestmark = pytest.mark.one_backend
RESULTS = ROOT / "docs" / "results"
PAPER_RESULTS = sorted(x.name for x in RESULTS.iterdir() if x.name.startswith(("asl_", "cfc_", "affnist")))
PAPER_RESULTS.remove("asl_new_signers")  # which has no paper


def summarize_accuracies(*accuracies, image_count=10_000):
    rows = pd.DataFrame({"test_accuracy": accuracies, "test_images": image_count, "split": "random"})
    return results_table.summarize_seeds(rows, [])


def parse_verdicts(text):
    return dict(re.findall(r"(?m)^\| (.+?) +\| \*\*(.+)\*\*", text))


def render_results(name, results, directory):
    report = (RESULTS / name / "report.md").read_text(encoding="utf-8")
    experiment = EXPERIMENTS[re.search(r"-m caps_keras\.experiments (\w+)", report)[1]]
    return experiment.render_findings(results, "", directory)


@pytest.fixture(autouse=True)
def _skip_drawing(monkeypatch):
    monkeypatch.setattr("caps_keras.reports.markdown.save_figure", lambda *_: None)


@pytest.mark.parametrize(
    ("accuracies", "image_count", "expected"),
    [
        ([0.85], 10_000, Verdict.HELD),
        ([0.80], 10_000, Verdict.FAILED),
        ([0.85], 100, Verdict.UNTESTED),
        ([0.849, 0.85, 0.851], 10_000, Verdict.HELD),
        ([0.80, 0.85, 0.90], 10_000, Verdict.UNTESTED),
    ],
)
def test_a_lead_needs_its_interval_over_images_and_seeds(accuracies, image_count, expected):
    first, second = (summarize_accuracies(*x, image_count=image_count) for x in (accuracies, [0.8]))
    assert claims.judge_lead("", first, second, published=0.05).verdict is expected


def summarize_masks(masks, **columns):
    rows = {"test_accuracy": np.mean(masks, 1), "test_mistakes": [metrics.encode_mask(~x) for x in masks]}
    rows |= {"test_images": len(masks[0]), "split": "random", **columns}
    return results_table.summarize_seeds(pd.DataFrame(rows), list(columns))


def test_a_paired_test_finds_a_lead_that_separate_intervals_miss():
    first, second = (summarize_masks([np.arange(1000) < count]) for count in (820, 800))
    assert claims.judge_lead("", first, second)[1:] == (Verdict.HELD, "+2.00 ± 0.87 points, paired")
    assert claims.judge_lead("", first, second.assign(is_correct=None)).verdict is Verdict.UNTESTED


@pytest.mark.parametrize(
    ("sc_step", "expected"), [(50, Verdict.HELD), (21, Verdict.UNTESTED), (0, Verdict.FAILED)]
)
def test_the_claim_on_kernel_sizes_needs_its_interval(sc_step, expected):
    masks = [np.arange(2000) < 1700 + n * step for step in (20, sc_step) for n in range(4)]
    networks = summarize_masks(masks, convolution=np.repeat(["DW", "SC"], 4), kernel_size=[3, 5, 7, 9] * 2)
    assert dw_claims._judge_stability(networks.assign(panel="c")).verdict is expected


def test_a_low_accuracy_refutes_only_under_the_papers_protocol():
    low = summarize_accuracies(0.8)
    assert claims.judge_accuracy("", low, 0.9, is_protocol=True).verdict is Verdict.FAILED
    assert claims.judge_accuracy("", low, 0.9, is_protocol=False).verdict is Verdict.UNTESTED
    assert claims.judge_accuracy("", low, 0.8, is_protocol=False).verdict is Verdict.HELD


def test_the_spread_of_several_seeds_is_their_standard_deviation():
    summary = summarize_accuracies(0.7, 0.8, 0.9).iloc[0]
    assert (summary.low, summary.high) == pytest.approx((0.7, 0.9))
    assert summary.margin == pytest.approx(np.hypot(4.303 * 0.1 / np.sqrt(3), 0.00784), rel=1e-3)


@pytest.mark.parametrize("name", PAPER_RESULTS)
def test_a_committed_report_opens_with_the_claims_that_its_results_give(name, tmp_path):
    report = (RESULTS / name / "report.md").read_text(encoding="utf-8")
    expected = parse_verdicts(render_results(name, pd.read_csv(RESULTS / name / "results.csv"), tmp_path))
    assert report.split("\n\n")[2] == "## The paper's claims"
    assert parse_verdicts(report) == expected != {}


def test_swapping_the_results_changes_the_verdict(tmp_path):
    results, claim = pd.read_csv(RESULTS / "cfc_full_cifar10/results.csv"), "is more accurate"
    swapped = results.replace({"model": {"capsnet": "cfc_capsnet", "cfc_capsnet": "capsnet"}})
    verdicts = [parse_verdicts(cfc.render_versus_capsnet(x, "", tmp_path)) for x in (results, swapped)]
    assert [next(x[key] for key in x if claim in key) for x in verdicts] == [Verdict.HELD, Verdict.FAILED]


@pytest.mark.parametrize("name", ["asl_capsules_vs_baselines", "asl_dw_vs_sc", "cfc_kernel_and_dim"])
def test_results_of_version_0_2_1_do_not_pass_narrowed_weights_as_the_papers(name, tmp_path):
    results = pd.read_csv(RESULTS / name / "results.csv")
    results = results.drop(columns=["full_weights", "full_decoder_weights"])
    verdicts = parse_verdicts(render_results(name, results, tmp_path))
    assert {verdicts[key] for key in verdicts if "weights" in key} == {Verdict.UNTESTED}


@pytest.mark.parametrize("name", ["cfc_kernel_and_dim", "cfc_primary_capsules", "cfc_same_budget"])
def test_accuracy_on_other_data_tests_no_claim(name, tmp_path):
    results = pd.read_csv(RESULTS / name / "results.csv")
    verdicts = parse_verdicts(render_results(name, results.assign(data="my " + results.data), tmp_path))
    assert {verdicts[key] for key in verdicts if "accurate" in key} == {Verdict.UNTESTED}


def test_figure_6_has_the_weights_at_the_papers_width():
    results = results_table.complete_columns(pd.read_csv(RESULTS / "asl_capsules_vs_baselines/results.csv"))
    (axes,) = capsules_vs_baselines.plot_weights(results, "").axes
    assert axes.containers[0].datavalues[:2] == pytest.approx([15.50208, 25.946368])
    assert "15.50: 40% fewer (paper: 40%)" in [text.get_text() for text in axes.texts]


def test_a_figure_marks_the_papers_values(monkeypatch, tmp_path):
    saved = {}
    monkeypatch.setattr(
        "caps_keras.reports.markdown.save_figure", lambda x, path: saved.update({path.stem: x})
    )
    cfc.render_versus_capsnet(pd.read_csv(RESULTS / "cfc_full_cifar10/results.csv"), "", tmp_path)
    accuracy, time = saved["table5"].axes[0], saved["figure12"].axes[0]
    assert [x.get_ydata()[0] for x in accuracy.lines if x.get_marker() == "D"] == [71.69, 73.15]
    assert time.lines[-1].get_ydata()[0] == pytest.approx(time.containers[0].datavalues[0] / 4)


def test_the_learning_curve_extrapolates_a_power_law(tmp_path):
    shared = {"split": "random", "epoch": 1, "seconds": 1, "test_images": 1000, "classes": 29}
    shared |= {"weights": 1, "full_weights": 1, "train_accuracy": 1}
    runs = [("short", "1", 15_225, 0.3), ("long", "1/2", 7_612.5, 0.4), ("long", "1", 15_225, 0.2)]
    results = pd.DataFrame(
        shared
        | {"convolution": kind, "schedule": name, "fraction": x, "train_images": n, "test_accuracy": 1 - e}
        for kind in ("DW", "SC")
        for name, x, n, e in runs
    )
    expected = "adds 10.0 points. Twice the images multiply the error by 0.50; extrapolated to the paper's"
    assert f"{expected} 30,450, that gives 90.0%" in learning_curve.render_findings(results, "", tmp_path)
