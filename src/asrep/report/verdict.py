"""The one verdict of an evaluation, which the terminal and the page both give in the same words."""

from collections.abc import Mapping
from math import comb
from typing import Any

import numpy as np

from asrep.evaluation.case_results import CaseResults
from asrep.evaluation.metrics import HEADLINE
from asrep.evaluation.replay import CASES_A_USER
from asrep.evaluation.statistics import SIGNIFICANCE
from asrep.report.wording import counted, metric_name, p_value
from asrep.studies.compare import LISTS, SAVED, SIMPLE_BASELINES, Comparison
from asrep.studies.figures import CUTOFF, Scoreboard

_LIVE_TEST = (
    "Past logs cannot show extra sales, so confirm those with an experiment on a share of your visitors."
)


def verdict(comparison: Comparison, board: Scoreboard) -> list[str]:
    """Which model wins, how sure that is, and what to do. All rest on one metric over one set of cases."""
    scores, baseline = board.scores, board.baseline
    (best, *others), named = scores, {name: _with_settings(comparison, name) for name in scores}
    score = f"{metric_name(HEADLINE)} of {scores[best]:.4f}"
    if baseline is None:
        return [f"{named[best]} reaches an {score}.", "It is the only model here, so nothing is compared."]
    if len(set(scores.values())) == 1:
        return [f"No model does better than another: each has an {score}."]
    tests = {}
    if best != baseline:
        tests[baseline] = board.tests()[best].p_value
    if others[0] != baseline:
        # This pair was picked after seeing the results, so the correction is for every possible pair.
        tests[others[0]] = min(board.difference(best, others[0]).p_value * comb(len(scores), 2), 1.0)
    close = [name for name, p in tests.items() if p >= SIGNIFICANCE]
    if best == baseline:
        opening = f"No model beats the baseline, {named[best]}, which has an {score}."
    else:
        standing = "is ahead, but not clearly" if baseline in close else "does best"
        opening = f"{named[best]} {standing}, with an {score}."
    leads = [_lead(board, best, other, p) for other, p in tests.items()]
    return [opening, *leads, f"What to do: {_advice(named, best, close)}"]


def _with_settings(comparison: Comparison, name: str) -> str:
    """A model's name with the settings that are not its defaults, without which it is another model."""
    changed: dict[str, Any] = comparison.latest(name).config.model_dump(mode="json", exclude_defaults=True)
    if not changed or name == SAVED:
        return name
    if len(changed) > 3 or any(isinstance(value, dict) for value in changed.values()):
        return f"{name} (with the settings given)"
    return f"{name} ({', '.join(f'{key}={value}' for key, value in changed.items())})"


def _lead(board: Scoreboard, best: str, other: str, p: float) -> str:
    own, theirs = board.scores[best], board.scores[other]
    role = f"the {'baseline' if other == board.baseline else 'runner-up'}, {other}"
    if own == theirs:
        return f"It ties with {role}."
    margin = "above"
    if theirs:
        margin = (
            f"{own / theirs:.1f} times as high as" if own >= 2 * theirs else f"{own / theirs - 1:.1%} above"
        )
    sure = "a significant difference" if p < SIGNIFICANCE else "not a significant difference"
    if p >= SIGNIFICANCE > board.difference(best, other).p_value:
        sure += " once the number of models is allowed for"
    return f"It scores {margin} {role} ({theirs:.4f}): {sure} ({p_value(p)})."


def _advice(named: Mapping[str, str], best: str, close: list[str]) -> str:
    """`close` are the models that the best does not clearly beat."""
    level = [best, *close]
    if kept := LISTS if LISTS in level else next((name for name in level if name in SIMPLE_BASELINES), None):
        what = "the recommender that made the lists" if kept == LISTS else f"the simple rule {named[kept]}"
        if not close:
            return f"{'keep' if kept == LISTS else 'use'} {what}."
        again = f" Test again with a longer log, or try {named[best]} on a share of your visitors."
        return f"{what} will do for now.{again * (kept != best)}"
    if not named.keys() & {LISTS, *SIMPLE_BASELINES}:
        return f"of these, use {named[best]}. No simple rule was tested, so one might do as well."
    return f"use {named[best]}. {_LIVE_TEST}"


def what_is_counted(comparison: Comparison, measure: str, name: str, results: CaseResults) -> str:
    """The verdict's metric and cases in plain words, with whom they leave out. `results` are of `name`."""
    folds = [each.test for each in comparison.plan.periods]
    if measure == CUTOFF:
        targets = [fold.everyone.targets.take(np.flatnonzero(fold.lengths)) for fold in folds]
        basket = "last basket" if comparison.plan.split == "last" else "first basket after the cut-off"
        which = f"each user's {basket}"
    else:
        targets = [fold.replay.targets() for fold in folds if fold.replay]
        which = f"up to {CASES_A_USER} baskets or clicks a user after the cut-off, predicted one by one"
    size = np.concatenate([each.lengths for each in targets]).mean()
    return (
        f"What is counted: {which}. That is {counted(len(results), 'case')} of "
        f"{counted(len(np.unique(results.users)), 'user')}, with a mean of {size:.1f} items chosen in each. "
        f"{metric_name(HEADLINE)} is 1 where those items fill the top of a list of ten, and 0 where none "
        "is on it. Newcomers' first baskets and guests' orders are not in it. Items that the user already "
        f"has take {results.own_share.mean():.0%} of the places in the lists of {name}."
    )
