"""`evaluate --lists`: another recommender's exported lists, on the same cases and under the same rules."""

from dataclasses import replace

import numpy as np

from asrep.data.histories import Bools
from asrep.errors import InputError
from asrep.evaluation.case_results import LIST_LENGTH, holds
from asrep.reading.exported_lists import ExportedLists
from asrep.studies.plan import Plan

_PLACES = 100  # that are read of each list


def with_lists(plan: Plan, exported: ExportedLists, *, catalog_only: bool) -> Plan:
    """The plan with a list for each case. A user who has none is scored for no model at the cut-off.

    What our models may not list is taken out of the lists too, and the items behind it move up.
    """
    if len(plan.periods) > 1:
        raise InputError("The lists are from one day, so they need one cut-off. Leave out --rolling.")
    folds, events = plan.periods[0], plan.events
    fold, users = folds.test, events.users.take(folds.test.rows)
    places = exported.users.find(users.ids)
    if not (fold.lengths[places >= 0]).any():
        theirs = f" and the log has ids such as {users.ids[0]!r}" if len(users) else ""
        raise InputError(
            "None of the users who have both a history and a test basket is in the lists, which have "
            f"ids such as {exported.users.ids[0]!r}{theirs}."
        )
    if (events.items.find(exported.items.ids) < 0).all() and (fold.items.find(exported.items.ids) < 0).all():
        raise InputError(
            f"None of the lists' items is in the log: they have ids such as {exported.items.ids[0]!r}, and "
            f"the log {events.items.ids[0]!r}."
        )
    kept = np.flatnonzero(places >= 0)
    items = fold.items.extended((*fold.outside.ids, *exported.items.ids))
    whole, cases = (
        exported.lists.take(places[kept]).renumbered(items.find(exported.items.ids)),
        fold.asked.take(kept),
    )
    barred: Bools = np.zeros(len(whole.items), bool)
    if not (plan.repeats or plan.procedure.rare_repeats):
        barred |= holds(cases.query.histories, whole.owners, whole.items)
    if cases.query.excluded is not None:
        barred |= holds(cases.query.excluded, whole.owners, whole.items)
    if catalog_only and plan.procedure.catalog:
        barred |= (plan.procedure.catalog.items.find(items.ids) < 0)[whole.items]
    lists, depth = whole.keep(~barred), min(int(whole.lengths.max()), _PLACES)
    table, ranks = np.full((len(kept), depth), -1), np.arange(len(lists.items)) - lists.offsets[lists.owners]
    table[lists.owners[ranks < depth], ranks[ranks < depth]] = lists.items[ranks < depth]

    strangers = items.take(np.unique(whole.items[whole.items >= len(fold.items)]))
    later = int((events.items.find(strangers.ids) >= 0).sum())
    counts = {
        "Users in the lists who have no test basket, and are not scored": len(exported.users) - len(kept),
        "Entries taken out of the lists, as no model may list them to that user": int(barred.sum()),
        "Listed items that the log lacks, which keep their places and are misses": len(strangers) - later,
        "Listed items that the log has only among its held-out events, which the lists may have seen": later,
    }
    length = f"A target past their end is a miss, so compare at no more than {depth} places, and not by MRR."
    if depth < LIST_LENGTH:
        length = f"As none has more than {depth}, every model's list is cut to {depth}."
    notes = [
        f"The lists cover {len(kept):,} of the {len(users):,} users who could be scored, and every model is "
        "scored on those alone. Replay keeps all users, and leaves out the lists, which see no new events.",
        "The comparison is fair only if the lists were made from the events that the models learn from: "
        "set --test-cutoff to the time of their export.",
        f"The lists have a mean of {whole.lengths.mean():.1f} items. {length}",
        *(f"{what}: {count:,}." for what, count in counts.items() if count),
    ]
    lacking = {"not in the lists": len(users) - len(kept)} if len(kept) < len(users) else {}
    fold = replace(
        fold,
        asked=cases,
        rows=fold.rows[kept],
        lengths=fold.lengths[kept],
        outside=items.take(np.arange(len(fold.items), len(items))),
        skipped={**fold.skipped, **lacking},
    )
    events = replace(events, notes=(*events.notes, *notes, *exported.notes))
    return replace(plan, events=events, periods=[replace(folds, test=fold)], lists=table)
