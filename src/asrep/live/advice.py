"""An experiment's verdict, and what to do about it in plain words."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from asrep.data.histories import DAY, iso_time
from asrep.live import sequential
from asrep.live.experiments import Experiment
from asrep.live.outcomes import Look, Outcomes
from asrep.live.sequential import Interval

WINNER, CONTROL, UNDECIDED, INVALID = "winner", "control", "undecided", "invalid"  # the verdicts
_NAMES = {"revenue": "revenue per person", "conversion": "the share of people who buy"}
_WEEK = 7 * DAY


def verdict_of(lifts: Mapping[str, Interval]) -> tuple[str, str | None]:
    """The verdict on the arms with these lifts, and the arm to use if there is one to switch to."""
    if better := {name: each.low for name, each in lifts.items() if (each.low or 0) > 0}:
        return WINNER, max(better, key=lambda name: better[name] or 0)
    return CONTROL if all((each.high or 0) < 0 for each in lifts.values()) else UNDECIDED, None


def percent(value: float) -> str:
    return f"{value:+z.1%}"


def money(value: float, sign: str = "") -> str:
    return f"{value:{sign},.{0 if abs(value) >= 1000 else 2}f}"


def span(interval: Interval) -> str:
    """An interval's ends, in words."""
    _, low, high = interval
    if low is None:
        return "no interval yet"
    return f"at least {percent(low)}" if high is None else f"{percent(low)} to {percent(high)}"


def summary(
    experiment: Experiment,
    outcomes: Outcomes,
    look: Look,
    lifts: Mapping[str, Interval],
    verdict: str,
    winner: str | None,
) -> list[str]:
    """The first sentence says what to do."""
    control, measure = experiment.arms[0].name, _NAMES[experiment.metric]
    if not len(look.arms):
        return ["Nobody has entered yet.", "People enter when /v1/page is asked with their user or visitor."]
    if verdict == INVALID:
        found = np.bincount(look.arms, minlength=len(experiment.arms)) / len(look.arms)
        shares = (
            f'"{a.name}" {s:.1%} for {a.share:.1%}' for a, s in zip(experiment.arms, found, strict=True)
        )
        return [
            "No verdict: the arms do not have their shares of people.",
            f"They have {', '.join(shares)}, which chance does not explain. Their people may differ.",
            "Check that the shop keeps a visitor's id and reports logins alike in every arm. "
            "Then start again under a new name.",
        ]
    if not getattr(look, experiment.metric).any():
        return [
            f"No verdict yet: its people have no {'revenue' if look.conversion.any() else 'purchases'}.",
            'Send the lines of each order to /v1/events, with the type "purchase" and a value.',
        ]
    headline = {
        WINNER: f'Switch to "{winner}": it raises {measure}.',
        CONTROL: f'Keep "{control}": every other arm lowers {measure}.',
        UNDECIDED: f'No winner yet. Keep it running, or else stay with "{control}".',
    }[verdict]
    sentences = [headline, *_comparisons(experiment, look, lifts)]
    if sum((each.low or 0) > 0 for each in lifts.values()) > 1:
        sentences.append(
            f'"{winner}" has the surest gain. That does not show that it beats the other winners.'
        )
    return [*sentences, _outlook(outcomes)] if verdict == UNDECIDED else sentences


def _comparisons(experiment: Experiment, look: Look, lifts: Mapping[str, Interval]) -> Iterator[str]:
    control, *others = sequential.moments(look.compared("revenue"), look.arms, len(experiment.arms))
    for (name, lift), arm in zip(lifts.items(), others, strict=True):
        start = f'With "{name}" in place of "{experiment.arms[0].name}", {_NAMES[experiment.metric]}'
        if lift.low is None:
            yield f"{start} cannot be compared yet: there are too few people, or too few differ."
            continue
        change = "changes" if lift.estimate is None else f"changes by {percent(lift.estimate)}"
        yield f"{start} {change} ({span(lift)})."
        estimate, low, high = sequential.difference(control, arm, sequential.ALPHA / len(others))
        if lift.low <= 0 and lift.high is not None and lift.high >= 0:
            yield f"That rules out a gain of over {lift.high:.1%}, and a loss of over {-lift.low:.1%}."
        elif estimate is not None and low is not None and high is not None:
            each, total = (
                f"{money(n * estimate, '+')} ({money(n * low, '+')} to {money(n * high, '+')})"
                for n in (1, arm.people)
            )
            yield f"In money, that is {each} a person, or {total} so far for its {arm.people:,} people."


def _outlook(outcomes: Outcomes) -> str:
    """An interval shrinks with the root of the number of people."""
    people, seen = len(outcomes.entered), min(_WEEK, max(outcomes.end - int(outcomes.entered[0]), DAY))
    if not (lately := np.count_nonzero(outcomes.entered >= outcomes.end - seen)):
        return "Nobody new has entered in the last week, so waiting will narrow the interval only slowly."
    days = math.ceil(3 * people / lately * seen / DAY)
    wait = f"{days} more days" if days < 14 else f"{days / 7:.0f} more weeks" if days < 730 else "years"
    return f"Halving the interval takes about {4 * people:,} people: {wait} at the recent pace."


def notes(experiment: Experiment, outcomes: Outcomes, look: Look, last_shown: int | None) -> Iterator[str]:
    """How the figures were made, and what limits them."""
    if not len(look.arms):
        return
    others, (low, high) = len(experiment.arms) - 1, look.caps
    yield (
        f"People are compared as they were assigned, on all that they bought afterwards, less returns. Only "
        f"{experiment.metric}, which was named before the start, decides."
    )
    yield (
        f"These are {1 - sequential.ALPHA:.0%} confidence sequences: they hold however often you look."
        + f" They are widened for {others} comparisons with the control." * (others > 1)
    )
    if high:
        yield (
            f"In lifts and gains, a person's revenue is capped to between {money(low)} and {money(high)} in "
            f"every arm, which changed {np.count_nonzero((look.revenue < low) | (look.revenue > high)):,} of "
            f"{len(look.arms):,} people. An arm's own figures are neither capped nor adjusted."
        )
    yield (
        f"Lifts and gains are adjusted for when people entered, and for the earlier spending of the "
        f"{outcomes.customers.sum():,} who had any."
        if outcomes.customers.any()
        else "The journal has no earlier purchases of these people. Sending them would narrow the intervals."
    )
    if outcomes.crossed:
        yield (
            f"People who met two arms on two devices before they logged in: {outcomes.crossed:,}. "
            "They count in their first, which makes a difference look a little smaller."
        )
    if last_shown is not None and outcomes.end - last_shown > _WEEK:
        yield (
            f"Its shelves were last shown on {iso_time(last_shown)[:10]}. What people did after that counts "
            "too, and makes a difference look smaller."
        )
