"""The metrics, the tests and the tables of a study."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from caps_keras import metrics
from caps_keras.reports import comparison, manuscript, score_metrics
from caps_keras.tasks import MultiLabelTask, SingleLabelTask

pytestmark = pytest.mark.one_backend


def test_metrics_equal_values_worked_by_hand():
    task, labels, positive = (
        SingleLabelTask(("a", "b", "absent")),
        np.array([0, 0, 1, 1]),
        np.array([0.1, 0.7, 0.55, 0.9]),
    )
    scores = np.c_[1 - positive, positive, 0 * positive]
    expected = {
        "accuracy": 0.75,
        "balanced_accuracy": 0.75,
        "macro_f1": (2 / 3 + 0.8) / 2,
        "kappa": 0.5,
        "roc_auc": 0.75,
    }
    expected |= {"average_precision": 5 / 6, "calibration_error": (2 * 0.1 + 0.7 + 0.45) / 4}
    assert score_metrics.compute_metrics(task, labels, scores) == pytest.approx(expected)
    columns = score_metrics.compute_class_metrics(task, labels, scores)
    np.testing.assert_array_equal(
        [columns["recall"], columns["specificity"]], [[0.5, 1, np.nan], [1, 0.5, np.nan]]
    )
    multi = score_metrics.compute_metrics(
        MultiLabelTask(task.class_names), np.eye(3, dtype="uint8")[labels], scores
    )
    assert [multi[name] for name in ("kappa", "roc_auc", "macro_f1")] == pytest.approx(
        [0.5, 0.75, expected["macro_f1"]]
    )


def test_one_class_leaves_the_areas_undefined():
    values = score_metrics.compute_metrics(
        SingleLabelTask(("a", "b")), np.zeros(3, int), np.tile([0.9, 0.1], (3, 1))
    )
    assert values["accuracy"] == 1 and np.isnan([values["roc_auc"], values["kappa"]]).all()


def test_p_values_are_the_paired_t_tests_and_holms():
    first, second = np.random.default_rng(0).random((2, 1, 200)) < np.array([0.8, 0.7])[:, None, None]
    expected = stats.ttest_rel(first[0] * 1, second[0] * 1).pvalue
    assert metrics.compute_p_value(first, second) == pytest.approx(expected)
    repeated = np.repeat(first, 5, 1), np.repeat(second, 5, 1), np.arange(200).repeat(5)
    assert metrics.compute_p_value(*repeated) == pytest.approx(expected)
    assert metrics.compute_p_value(first, first) == 1
    assert metrics.adjust_p_values(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx(
        [0.09, 0.04, 0.09, 0.6]
    )


def test_each_fold_selects_on_its_own_validation_images(create_study):
    right, half = [True] * 10, [True, False] * 5
    study = create_study(
        {
            ("a", 0, 1): (0.9, half),
            ("a", 0, 2): (0.5, right),
            ("b", 0, 1): (0.8, right),
            ("b", 0, 2): (0.6, half),
        }
    )
    assert study.select_best() == ["a", "b"]
    assert "each fold's choice (a; b) reached 50.0% and a 75.0%" in comparison.format_verdict(study, {})[1]
    values, text = study.create_metric_tables()
    assert values.test_accuracy_std[0] == pytest.approx(0.5 / 2**0.5) and text.Accuracy[0] == "0.750 ± 0.354"


def test_names_stay_text_in_each_format(create_study, tmp_path):
    names = ("=a_b & 50% $x$", "[1] <b>|\\{~^#}")
    study = create_study({(name, 0, 1): (1, [True, True, False]) for name in names}, names)
    comparison.write_report(tmp_path, study, ["Yes."], {}, {}, "", [], [])
    directory = tmp_path / manuscript.DIRECTORY
    latex = (directory / "per_class.tex").read_text(encoding="utf-8")
    assert r"=a\_b \& 50\% \$x\$ & 2 &" in latex and "\\toprule" in latex
    assert (
        r"{[}1{]} \textless{}b\textgreater{}\textbar{}"
        r"\textbackslash{}\{\textasciitilde{}\textasciicircum{}\#\}" in latex
    )
    assert r"\[1\] \<b\>\|" in (directory / "metrics.md").read_text(encoding="utf-8")
    assert pd.read_csv(directory / "tests.csv").reference[0] == f"'{names[0]}"
    assert (directory / "scores.pdf").read_bytes().startswith(b"%PDF")
