import numpy as np
import pytest
from scipy import stats

from asrep.evaluation.statistics import Difference, Estimate, estimate, holm, paired_test

OWN, BASELINE = np.random.default_rng(0).random((2, 40))


def test_intervals_and_the_paired_test_agree_with_scipy():
    found = estimate(OWN)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(OWN, 0).confidence_interval())
    test, expected = paired_test(OWN, BASELINE), stats.ttest_rel(OWN, BASELINE)
    assert (test.low, test.high, test.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_scoring_the_same_users_again_makes_nothing_surer():
    users = np.tile(np.arange(40) * 3, 5)
    again = paired_test(np.tile(OWN, 5), np.tile(BASELINE, 5), users)
    assert vars(again) == pytest.approx(vars(paired_test(OWN, BASELINE)))
    assert vars(estimate(np.tile(OWN, 5), users)) == pytest.approx(vars(estimate(OWN)))


def test_equal_models_are_told_apart_one_time_in_twenty_however_often_users_return():
    random = np.random.default_rng(1)
    users = np.repeat(np.arange(150), random.integers(1, 6, 150))
    p_values = [
        paired_test(random.random(150)[users], random.random(150)[users], users).p_value for _ in range(1000)
    ]
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07


def test_degenerate_samples_give_finite_and_modest_answers():
    assert estimate(np.array([0.5])) == Estimate(0.5, 0, 1)
    assert paired_test(OWN, OWN) == Difference(0, 0, 0, 1)
    assert paired_test(np.ones(1), np.zeros(1)).p_value == 1
    assert paired_test(np.ones(3), np.zeros(3)).p_value == stats.binomtest(3, 3).pvalue


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.6]) == [1, 1]
