"""Splits real customers at random, and looks at the results each day for eight weeks, as a shop would.

The eight weeks are the last of each log, and all that came before them is earlier spending. ASREP_DATA names
the folder of the logs.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from logs import source_of
from recording import record

from asrep.data.histories import DAY
from asrep.live import advice, sequential
from asrep.live.activity import Activity, Numbering
from asrep.live.outcomes import Outcomes
from asrep.live.results import lifts_of

SPLITS, DAYS, EFFECT = 400, 56, 0.1
COLUMNS = {
    "retail": ("CustomerID", "InvoiceDate", "Quantity", "UnitPrice"),
    "ta-feng": ("CUSTOMER_ID", "TRANSACTION_DT", "SALES_PRICE"),
}


def activity_of(log: str) -> Activity:
    """One event for each customer's purchases at one time, and one for their returns."""
    user, when, *factors = COLUMNS[log]
    rows = pd.read_csv(source_of(log), usecols=COLUMNS[log]).dropna()
    money = rows[factors].prod(axis=1)
    orders = money.groupby([rows[user], rows[when], money >= 0]).sum()
    users, times, bought = (orders.index.get_level_values(level) for level in range(3))
    people, time = Numbering(), pd.to_datetime(times).as_unit("ns").asi8
    person, none = people.of(users.tolist()), np.zeros(len(orders), int)
    bought = bought.to_numpy(bool)
    return Activity(
        people, Numbering(), person, none, time, none, orders.to_numpy(float), bought, none > 0, ()
    )


def entered(activity: Activity, *, at_once: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """People and their times of entry: at their first order, or all earlier customers on the first day."""
    start = (activity.time.max() // DAY + 1 - DAYS) * DAY
    if at_once:
        people = np.unique(activity.person[activity.time < start])
        return people, np.full(len(people), start)
    inside = activity.bought & (activity.time >= start)
    firsts = pd.Series(activity.time[inside]).groupby(activity.person[inside]).min()
    return firsts.index.to_numpy(), firsts.to_numpy()


def outcomes_of(activity: Activity, people: np.ndarray, times: np.ndarray, arms: np.ndarray | None = None):
    return Outcomes(activity, people, np.zeros(len(people), int) if arms is None else arms, times)


def splits(people: int, shares: list[float]) -> np.ndarray:
    return np.random.default_rng(0).choice(len(shares), (SPLITS, people), p=shares)


def lifts(values: np.ndarray, arms: np.ndarray, count: int = 2) -> dict[int, sequential.Interval]:
    control, *others = sequential.moments(values, arms[: len(values)], count)
    return dict(enumerate(sequential.lift(control, arm, sequential.ALPHA / len(others)) for arm in others))


def false_winners(outcomes: Outcomes, shares: list[float], metric: str = "revenue") -> float:
    """Without an effect, capping and adjusting are the same for every split, so they are done once."""
    days = [look.compared(metric) for look in outcomes.looks()]
    verdicts = (
        {advice.verdict_of(lifts(values, arms, len(shares)))[0] for values in days}
        for arms in splits(len(outcomes.arms), shares)
    )
    return np.mean([seen != {advice.UNDECIDED} for seen in verdicts])


def by_a_t_test(outcomes: Outcomes) -> float:
    every, fooled = splits(len(outcomes.arms), [0.5, 0.5]).astype(float), False
    for look in outcomes.looks():
        powers = np.vander(look.revenue, 3, increasing=True)
        treated = every[:, : len(powers)] @ powers
        counts, sums, squares = np.array([treated, powers.sum(0) - treated]).transpose(2, 0, 1)
        errors = (squares - sums**2 / counts) / (counts - 1) / counts
        fooled |= np.diff(sums / counts, axis=0)[0] ** 2 > 1.96**2 * errors.sum(0)
    return fooled.mean()


def widths(values: np.ndarray) -> list[float]:
    """The median and the greatest half-width."""
    halves = [
        (each.high - each.low) / 2
        for arms in splits(len(values), [0.5, 0.5])
        for each in lifts(values, arms).values()
    ]
    return [round(float(np.median(halves)), 4), round(max(halves), 4)]


def with_an_effect(outcomes: Outcomes) -> dict[str, float]:
    """One arm's revenue is raised before anything is capped or adjusted. Only the last look counts."""
    *_, look = outcomes.looks()
    found = [
        lifts_of(replace(look, arms=arms, revenue=look.revenue * (1 + EFFECT * arms)), "revenue", 2)[0]
        for arms in splits(len(look.arms), [0.5, 0.5])
    ]
    estimate, low, high = np.array(found, float).T
    return {
        "found": (low > 0).mean(),
        "inside": ((low <= EFFECT) & (high >= EFFECT)).mean(),
        "estimate": round(estimate.mean(), 4),
    }


def figures(log: str) -> dict[str, object]:
    activity = activity_of(log)
    outcomes = outcomes_of(activity, *entered(activity))
    mailed = outcomes_of(activity, *entered(activity, at_once=True))
    *_, last = outcomes.looks()
    return {
        "people": len(last.arms),
        "false winners": {
            "t-test": by_a_t_test(outcomes),
            "halves": false_winners(outcomes, [0.5, 0.5]),
            "a tenth": false_winners(outcomes, [0.9, 0.1]),
            "four arms": false_winners(outcomes, [0.25] * 4),
            "at once": false_winners(mailed, [0.5, 0.5]),
            "at once, conversion": false_winners(mailed, [0.5, 0.5], "conversion"),
        },
        "widths": {
            "plain": widths(last.revenue),
            "capped": widths(last.revenue.clip(*last.caps)),
            "adjusted": widths(last.compared("revenue")),
        },
        "effect": with_an_effect(outcomes),
    }


if __name__ == "__main__":
    record("experiments", {log: figures(log) for log in COLUMNS})
