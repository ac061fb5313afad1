"""Intervals and paired tests over users.

A user who is scored several times, at several cut-offs or seeds, is one cluster: those scores rise and fall
together, and counting them as independent would make every difference look surer than it is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from asrep.data.histories import Ints
from asrep.evaluation.metrics import PerRequest

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference(Estimate):
    """A mean paired difference."""

    p_value: float  # two-sided


def _standard_error(values: PerRequest, users: Ints | None) -> tuple[float, int]:
    """The cluster-robust error of the mean, and its degrees of freedom."""
    residuals = values - values.mean()
    if users is not None:
        residuals = np.bincount(users, residuals)[np.bincount(users) > 0]
    freedom = len(residuals) - 1
    return float(np.sqrt((residuals**2).sum() * len(residuals) / max(freedom, 1)) / len(values)), freedom


def _margin(error: float, freedom: int) -> float:
    """Half the width of the interval. It is infinite for one user, who tells nothing of the spread."""
    return float(stdtrit(freedom, 1 - SIGNIFICANCE / 2)) * error if freedom else np.inf


def estimate(values: PerRequest, users: Ints | None = None) -> Estimate:
    """Student's interval for the mean of a metric that lies between 0 and 1. `users` names the clusters."""
    mean, margin = float(values.mean()), _margin(*_standard_error(values, users))
    return Estimate(mean, max(mean - margin, 0.0), min(mean + margin, 1.0))


def paired_test(values: PerRequest, baseline: PerRequest, users: Ints | None = None) -> Difference:
    """Student's paired test of `values - baseline`, which are one metric over the same cases."""
    gains = values - baseline
    mean, (error, freedom) = float(gains.mean()), _standard_error(gains, users)
    if not freedom or not mean:
        p_value = 1.0
    elif np.ptp(gains) == 0 or not error:
        # With no spread there is no t statistic; the sign test still holds.
        p_value = 0.5**freedom
    else:
        p_value = float(2 * stdtr(freedom, -abs(mean) / error))
    margin = _margin(error, freedom)
    return Difference(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of a family of tests, in the order given."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(p_value, 1.0) for p_value in corrected.tolist()]


def corrected_tests(
    values: Mapping[str, PerRequest], baseline: PerRequest, users: Ints | None = None
) -> dict[str, Difference]:
    """The paired test of each of `values` against one baseline, with Holm's correction for their number."""
    tests = {name: paired_test(each, baseline, users) for name, each in values.items()}
    p_values = holm([test.p_value for test in tests.values()])
    return {name: replace(tests[name], p_value=p) for name, p in zip(tests, p_values, strict=True)}


def compared(
    own: Mapping[str, PerRequest],
    baselines: Mapping[str, Mapping[str, PerRequest]],
    metric: str,
    users: Ints | None = None,
) -> dict[str, Any]:
    """As JSON values: the means of `own`, each baseline's `metric`, and the test against the best one."""
    means = {name: float(metrics[metric].mean()) for name, metrics in baselines.items()}
    best = max(means, key=means.__getitem__)
    return {
        **{name: float(values.mean()) for name, values in own.items()},
        "cases": len(own[metric]),
        "baselines": means,
        "baseline": best,
        "versus_baseline": {metric: asdict(paired_test(own[metric], baselines[best][metric], users))},
    }
