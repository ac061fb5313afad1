"""The plan for scoring a shipped model on events that came after it."""

from dataclasses import replace

import numpy as np

from asrep.data.catalog import Catalog
from asrep.data.event_types import with_negatives, with_type_codes
from asrep.data.events import Events
from asrep.data.histories import iso_time
from asrep.errors import InputError
from asrep.evaluation.folds import Folds, later_fold, validation_fold
from asrep.evaluation.replay import Replay
from asrep.fitting.procedure import Procedure
from asrep.lifecycle.merge import merged
from asrep.snapshot import Snapshot, Training, without_users
from asrep.studies.compare import SAVED
from asrep.studies.plan import USUAL, Plan, Splitting


def saved_plan(
    events: Events,
    splitting: Splitting,
    snapshot: Snapshot,
    model_id: str,
    catalog: Catalog | None,
    repeats: bool | None,
) -> Plan:
    """The cut-off is just after the model's newest event. Other models get the events that it stores."""
    if splitting not in (USUAL, Splitting("time")):
        raise InputError(
            "A saved model is scored from its own newest event on. Leave out --split and the cut-offs."
        )
    if not (events.timed and snapshot.events.timed):
        raise InputError(
            f"{'The model' if events.timed else 'The log'} has no times or no events, so new events "
            "cannot be told from those that the model has trained on. Evaluate without --saved."
        )
    # The model has learned from the events of removed users too, and no longer knows when those were.
    events = without_users(events.unfiltered or events, snapshot.forgotten)
    events = _in_stored_types(events, snapshot.events)
    old = int((events.histories.times <= snapshot.end).sum())
    if old == len(events.histories.items):
        # The condition may be one that the model remembers, and that the user has forgotten.
        where = events.reading.get("where")
        raise InputError(
            f"The model has trained on events up to {iso_time(snapshot.end)}, and {events.name} has none "
            f"later{f' that meets --where {where!r}' if where else ''}. Scoring older events would flatter "
            "it: pass a newer log, or evaluate without --saved."
        )
    if old:
        events = replace(
            events, notes=(*events.notes, f"Not scored, as no newer than the model: {old:,} events.")
        )

    test = later_fold(
        events, snapshot.end + 1, items=snapshot.items, users=snapshot.users, stored=snapshot.histories
    )
    newer = replace(events, histories=events.histories.keep(events.histories.times > snapshot.end))
    both = replace(merged(snapshot.events, newer)[0], target_types=snapshot.events.target_types)
    test = replace(test, replay=Replay.of(both, snapshot.items, snapshot.end + 1) or None)
    if not test.size:
        raise InputError(
            f"None of the users with events after {iso_time(snapshot.end)} has a history in the model, or "
            "two baskets. Check with `asrep inspect` that the log has the same user ids, or pass a longer "
            "period."
        )
    query = test.asked.query
    query = replace(query, users=np.where(query.users < snapshot.learned_users, query.users, -1))
    test = replace(
        test, histories=snapshot.histories.without_returns(), asked=replace(test.asked, query=query)
    )
    known = replace(snapshot.events, histories=snapshot.histories, items=snapshot.items)
    repeats = snapshot.repeats if repeats is None else repeats
    note = f"The {snapshot.name} model with id {model_id}."
    return Plan(
        events=events,
        split=SAVED,
        periods=[Folds(validation_fold(known, catalog.items if catalog else None), test)],
        procedure=Procedure(
            items=snapshot.item_table,
            catalog=catalog,
            repeats=repeats,
            target_types=snapshot.events.target_types,
        ),
        saved=replace(snapshot, repeats=repeats, training=Training(notes=(note,))),
    )


def _in_stored_types(events: Events, stored: Events) -> Events:
    """With the types numbered as the model numbers them, and the model's own targets."""
    if events.target_types:
        raise InputError(
            "A saved model is scored for the targets that it was trained for. Leave out --target."
        )
    histories = with_type_codes(events.histories, events.types, stored.types)
    returns = events.returns and with_type_codes(events.returns, events.types, stored.types)
    events = replace(events, histories=histories, returns=returns, types=stored.types)
    return with_negatives(
        replace(events, target_types=stored.target_types, negative_types=stored.negative_types)
    )
