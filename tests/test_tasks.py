import numpy as np
import pytest
from helpers import assert_close

from caps_keras.tasks import MultiLabelTask, SingleLabelTask

NAMES = ("a", "b", "c")
SCORES = np.float32([[0.9, 0.6, 0.1], [0.2, 0.7, 0.1], [0.4, 0.3, 0.2], [0.8, 0.1, 0.7]])
LABELS, MULTI_HOT = np.array([0, 0, 0, 1]), np.uint8([[1, 1, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0]])


@pytest.mark.one_backend
def test_single_label_metrics():
    task = SingleLabelTask(NAMES)
    assert task.is_correct(LABELS, SCORES).tolist() == [True, False, True, False]
    assert task.compute_balanced_accuracy(LABELS, SCORES) == pytest.approx(1 / 3)
    assert task.compute_confusion(LABELS, SCORES)[0].tolist() == [[2, 1, 0], [1, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(task.compute_class_metrics(LABELS, SCORES)["precision"], [2 / 3, 0, np.nan])
    np.testing.assert_allclose(task.compute_sample_weights(LABELS), [2 / 3, 2 / 3, 2 / 3, 2])


@pytest.mark.one_backend
def test_multi_label_metrics():
    task = MultiLabelTask(NAMES)
    assert task.format_labels(task.predict_labels(SCORES)) == ["a + b", "b", "", "a + c"]
    assert task.is_correct(MULTI_HOT, SCORES).tolist() == [True, False, True, False]
    assert task.compute_accuracy(MULTI_HOT, SCORES) == 0.5
    assert task.compute_balanced_accuracy(MULTI_HOT, SCORES) == pytest.approx((5 / 6 + 1) / 2)
    assert task.compute_balanced_accuracy(MULTI_HOT[:2], SCORES[:2]) == 0.75  # no class is ever absent
    assert task.compute_confusion(MULTI_HOT, SCORES)[0].tolist() == [[1, 0, 1, 2], [2, 0, 0, 2], [3, 1, 0, 0]]
    np.testing.assert_allclose(task.compute_sample_weights(MULTI_HOT), [25 / 24, 25 / 24, 1, 5 / 6], 1e-6)


def test_the_losses_are_smoothed_cross_entropies():
    probabilities, targets = SCORES / SCORES.sum(1, keepdims=True), 0.9 * np.eye(3)[LABELS] + 0.1 / 3
    expected = -(targets * np.log(probabilities)).sum(1)
    assert_close(SingleLabelTask(NAMES).compute_loss(LABELS, probabilities), expected)
    targets = 0.9 * MULTI_HOT + 0.05
    expected = -(targets * np.log(SCORES) + (1 - targets) * np.log(1 - SCORES)).sum(1)
    assert_close(MultiLabelTask(NAMES).compute_loss(MULTI_HOT, SCORES), expected)


def test_ranking_metrics_take_as_many_scores_as_an_image_has_labels():
    labels = np.array([[1, 1, 0], [1, 0, 1], [0, 0, 1]])
    scores = np.array([[0.3, 0.2, 0.1], [0.9, 0.8, 0.7], [0.6, 0.7, 0.8]])
    metrics = MultiLabelTask(tuple("abc")).compute_ranking_metrics(labels, scores)
    assert metrics == {"top_k_recall": 4 / 5, "top_k_accuracy": 2 / 3}
