import numpy as np
import pytest

from caps_keras import metrics

pytestmark = pytest.mark.one_backend


def compute_interval(is_correct, units=None):
    count = metrics.count_effective_images(is_correct, units)
    return metrics.compute_wilson_interval(is_correct.mean(), count)


def test_independent_images_get_wilson_s_interval():
    assert metrics.format_accuracy(0.9, 100) == "90.0% (82.6-94.5)"
    assert metrics.count_effective_images(np.arange(100) < 90) == pytest.approx(100)


def test_a_difference_counts_the_images_and_the_seeds():
    better, worse = (np.tile(np.arange(200) < correct, (3, 1)) for correct in (180, 140))
    assert metrics.estimate_accuracy_difference(better, worse) == pytest.approx((0.2, 0.056), abs=0.001)
    worse[0] = True
    difference, margin = metrics.estimate_accuracy_difference(better, worse)
    assert margin > difference > 0


def test_the_interval_covers_seeds_that_differ():
    low, high = compute_interval(np.arange(100) < np.array([[27], [75]]))
    assert 0 <= low < 0.27 and 0.75 < high <= 1


@pytest.mark.parametrize(
    ("alpha", "beta", "sizes"),
    [
        (8, 2, [50] * 10),
        (2, 0.5, [50] * 10),
        (0.45, 0.05, [50] * 10),
        (2, 1, [200, 100, 20, 10, 5]),
        (8, 2, [1] * 200),
    ],
)
def test_equal_models_on_videos_rarely_have_a_winner(alpha, beta, sizes):
    rng, units, winners, covered = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes), [], []
    for _ in range(500):
        first, second = rng.random((2, 1, len(units))) < rng.beta(alpha, beta, (2, 1, len(sizes)))[..., units]
        difference, margin = metrics.estimate_accuracy_difference(first, second, units)
        low, high = compute_interval(first, units)
        winners.append(abs(difference) > margin)
        covered.append(low <= alpha / (alpha + beta) <= high)
    assert np.mean(winners) <= 0.07 and np.mean(covered) >= 0.9


def test_a_model_that_is_better_on_each_video_wins():
    rng, units = np.random.default_rng(0), np.arange(10).repeat(50)
    first, second = (rng.random((3, 500)) < accuracy for accuracy in (0.9, 0.7))
    difference, margin = metrics.estimate_accuracy_difference(first, second, units)
    assert difference > margin
