"""Statistics that stay valid however often one looks at a running experiment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Ints

Values = NDArray[np.float64]  # one for each person

ALPHA = 0.05  # for all of an experiment's arms together
RATIO_ALPHA = 0.001
CAP = 0.01  # the share of values that is capped at each end
MIN_PEOPLE = 30  # in each of two arms, for an interval
TIGHTEST_AT = 5_000  # people; from 1,000 to a million, intervals are at most a fifth wider than they could be
_PEOPLE_PER_WEIGHT = 20  # with fewer, an adjustment would fit noise
_ROUNDING = 1e-6  # of the mean; values that spread less than this are all the same
_PRIOR_PEOPLE = 100  # the weight of the shares in the prior of the sample ratio's test


class Moments(NamedTuple):
    """Of the values of one arm's people."""

    people: int
    mean: float
    variance: float


class Interval(NamedTuple):
    """What cannot be told yet is None."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None


def caps(values: Values) -> tuple[float, float]:
    """The 1st and 99th percentiles. Zeros are left out: where few people buy, both would be zero."""
    if not len(some := values[values != 0]):
        return 0, 0
    some.partition(places := (math.ceil(CAP * (len(some) - 1)), int((1 - CAP) * (len(some) - 1))))
    return min(0, float(some[places[0]])), max(0, float(some[places[1]]))


def adjusted(values: Values, earlier: Values) -> Values:
    """The values, less what the rows of `earlier` predict of them (CUPED; Deng et al., 2013).

    It is fitted to all arms at once and is not told who is in which, so it favours none.
    """
    if len(values) < _PEOPLE_PER_WEIGHT * len(earlier):
        return values
    centred = earlier - earlier.mean(1, keepdims=True)
    products = centred @ centred.T
    scales = np.sqrt(products.diagonal()) + (products.diagonal() == 0)
    weights = np.linalg.lstsq(
        products / np.outer(scales, scales), centred @ (values - values.mean()) / scales, 1e-9
    )[0]
    rest: Values = values - weights / scales @ centred
    return rest


def moments(values: Values, arms: Ints, count: int) -> list[Moments]:
    """For each of `count` arms.

    No arm's variance is taken to be less than that of everyone. A small arm that has had no large order yet
    would otherwise look both worse and surer than it is.
    """
    people = np.bincount(arms, minlength=count)
    means = np.bincount(arms, values, count) / np.maximum(people, 1)
    squares = np.bincount(arms, (values - means[arms]) ** 2, count)
    variances = np.maximum(squares / np.maximum(people - 1, 1), values.var() if len(values) else 0)
    return list(map(Moments, people.tolist(), means.tolist(), variances.tolist()))


def _margins(control: Moments, arm: Moments, alpha: float) -> tuple[float, float] | None:
    """Each mean's squared margin in the asymptotic confidence sequence of Waudby-Smith et al. (2024)."""
    if min(control.people, arm.people) < MIN_PEOPLE or control.variance <= (_ROUNDING * control.mean) ** 2:
        return None
    tuning = -2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha))
    t = tuning * (control.people + arm.people) / TIGHTEST_AT
    errors = (1 + 1 / t) * math.log((1 + t) / alpha**2)
    return errors * control.variance / control.people, errors * arm.variance / arm.people


def difference(control: Moments, arm: Moments, alpha: float) -> Interval:
    """The arm's mean less the control's."""
    estimate, margins = arm.mean - control.mean, _margins(control, arm, alpha)
    if not margins:
        return Interval()
    return Interval(estimate, estimate - math.sqrt(sum(margins)), estimate + math.sqrt(sum(margins)))


def lift(control: Moments, arm: Moments, alpha: float) -> Interval:
    """The ratio of the means, less 1.

    The interval is Fieller's: the ratios r for which `arm - r * control` may be zero. It has no upper end
    while the control's own mean may be zero.
    """
    estimate = arm.mean / control.mean - 1 if arm.people and control.mean > 0 else None
    if not (margins := _margins(control, arm, alpha)):
        return Interval(estimate)
    a, b, c = control.mean**2 - margins[0], control.mean * arm.mean, arm.mean**2 - margins[1]
    if b * b <= a * c or (root := b + math.sqrt(b * b - a * c)) <= 0 or max(control.mean, arm.mean) <= 0:
        return Interval(estimate)
    low = (b - math.sqrt(b * b - a * c)) / a if a > 0 else c / root
    return Interval(estimate, low - 1, root / a - 1 if a > 0 and control.mean > 0 else None)


def ratio_evidence(people: Sequence[int], shares: Sequence[float]) -> float:
    """The log of the Bayes factor against the arms having these shares (Lindon and Malek, 2022)."""
    return (
        math.lgamma(_PRIOR_PEOPLE)
        - math.lgamma(_PRIOR_PEOPLE + sum(people))
        + sum(
            math.lgamma(_PRIOR_PEOPLE * share + count)
            - math.lgamma(_PRIOR_PEOPLE * share)
            - count * math.log(share)
            for count, share in zip(people, shares, strict=True)
        )
    )


def ratio_ok(people: Sequence[int], shares: Sequence[float]) -> bool:
    return ratio_evidence(people, shares) < -math.log(RATIO_ALPHA)
