"""More validation cases for a small log, from the periods before the one that was held out."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import NO_TIME
from asrep.data.splits import cut_at, time_at_share
from asrep.data.vocabulary import Vocabulary
from asrep.evaluation.replay import Replay
from asrep.fitting.auto.sampling import SampledCases, sample
from asrep.fitting.auto.validation import other_requests
from asrep.fitting.task import Task
from asrep.models.auto import Auto, with_features

_MOST_EVENTS = 50_000  # of a log for which fitting the signals again is cheap
_ENOUGH_CASES = 2000
_STRANGERS = 0.7  # of the users who ask
_CUTOFFS = 0.85, 0.7, 0.55, 0.4, 0.25  # as shares of the events


def earlier_samples(
    model: Auto, task: Task, found: int, random: np.random.Generator, most: int
) -> list[SampledCases]:
    """The baskets after each of a few cut-offs, asked of signals that were fitted before it.

    They are added, newest first, until with the `found` cases there are enough. No network is trained for
    them, so its feature is zero, and only the held-out period says what it adds to the other signals.
    """
    h, samples = task.histories, list[SampledCases]()
    if found >= _ENOUGH_CASES or len(h.items) > _MOST_EVENTS or task.end == NO_TIME:
        return samples
    featured, users = with_features(task, model.content), Vocabulary(tuple(map(str, range(len(h)))))
    counted = {name: each for name, each in model.signals.items() if each is not model.networks}
    blend = replace(model.blend, weights={name: model.blend.weights[name] for name in counted})
    padding = (0, 0), (0, 0), (model.blend.matrix.shape[1] - blend.matrix.shape[1], 0)
    for end, cutoff in pairwise([task.end + 1, *(time_at_share(h.times, share) for share in _CUTOFFS)]):
        events = Events(cut_at(h, end).before, users, task.items.ids, target_types=task.target_types)
        replay, past = Replay.of(events, events.items, cutoff), cut_at(h, cutoff).before
        # Signals remember the users that they were fitted on. So some of those who ask are strangers to them.
        strangers = np.unique(replay.users)
        strangers = strangers[random.random(len(strangers)) < _STRANGERS]
        data = replace(featured, histories=past.keep(~np.isin(past.owners, strangers)))
        if found >= _ENOUGH_CASES or not len(replay) or not len(data.histories.items):
            continue
        # An item that only a later event names could not have been listed.
        known = np.bincount(data.histories.items, minlength=task.item_count) > 0
        known |= task.items.catalogued if task.items.catalogued is not None else False
        then = Auto(
            model.config, {name: each.refit(data) for name, each in counted.items()}, blend, None, data
        )
        cases = replay.sample(_ENOUGH_CASES, random).cases()
        cases = cases.stacked(other_requests(cases, task, random)[0])
        drawn = sample(then, blend, cases, random, repeats=task.repeats, most=most, allowed=known)
        samples.append(replace(drawn, features=np.pad(drawn.features, padding)))
        found += len(cases)
    return samples
