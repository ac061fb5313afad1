"""A shipped model brought up to date with a later export."""

from dataclasses import dataclass, replace

import numpy as np

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.histories import Bools, Histories
from asrep.lifecycle.gate import LEAST_USERS, Gate
from asrep.lifecycle.merge import merged
from asrep.runtime.run import Run
from asrep.store.snapshot import Snapshot, Training, dataset_of, without_users


@dataclass(frozen=True, eq=False)
class Update:
    snapshot: Snapshot  # the current one itself, if there was nothing new or the candidate was refused
    notes: tuple[str, ...]
    refused: bool = False


def update_snapshot(
    current: Snapshot,
    export: Events,
    run: Run,
    *,
    catalog: Catalog | None = None,
    trend_only: bool = False,
    force: bool = False,
) -> Update:
    """Continue training with the events of `export` that are new. `force` skips the gate.

    A `catalog` needs training, so it does not go with `trend_only`.
    """
    kept = without_users(export, current.forgotten)
    listed = current.events.items.extended(catalog.items.ids if catalog else ())
    events, fresh = merged(replace(current.events, items=listed), kept)
    grown = replace(
        current,
        events=events,
        unlearned_events=current.unlearned_events + int(fresh.sum()),
        item_table=current.item_table.aligned(events.items).described(
            catalog, content=current.item_table.content is not None
        ),
    )
    notes = _account(current, export, kept, events, fresh)

    if catalog and not current.model.has_content:
        notes.append(
            "The model was trained without item content, so the catalogue gives only ids and titles."
        )

    to_learn = (
        grown.unlearned_events or len(events.items) > len(current.items) or _redescribed(current, grown)
    )
    if not (fresh.any() if trend_only else to_learn):
        if grown.titles == current.titles:
            return Update(current, (*notes, "There is nothing new, so the model stays as it is."))
        return Update(grown, (*notes, "Only titles were updated."))
    if trend_only:
        notes.append("Counts and trend were refreshed.")
        return Update(grown.refreshed(fresh), tuple(notes))

    gate = Gate(events, fresh, current.learned_until, run)
    if force:
        notes.append("The update was not checked against the current model.")
    elif gate.users < LEAST_USERS:
        notes.append(
            f"There are too few new events to judge the update ({gate.users} users to score, where "
            f"{LEAST_USERS} are needed), so it goes ahead unchecked."
        )
    else:
        earlier = events.histories.keep(~gate.held)
        # Items first seen in the held-out events are no part of the candidate.
        grown = _trained(grown, earlier, max(len(listed), int(earlier.items.max()) + 1), run)
        # A trend refresh may have counted the held-out events, which would favour the current model.
        verdict = gate.judge(_before(current, earlier) if current.unlearned_events else current, grown)
        notes.append(str(verdict))
        if verdict.worse:
            notes.append("The candidate is significantly worse, so the current model stays.")
            return Update(current, tuple(notes), refused=True)
    final = _trained(grown, events.histories, len(events.items), run)
    notes += final.model.notes
    return Update(replace(final, training=replace(final.training, notes=tuple(notes))), tuple(notes))


def _account(current: Snapshot, export: Events, kept: Events, events: Events, fresh: Bools) -> list[str]:
    new, usable = int(fresh.sum()), len(kept.histories.items)
    notes = [
        f"New events: {new:,} (already stored: {usable - new:,}). "
        f"New users: {len(events.users) - len(current.users):,}. "
        f"New items: {len(events.items) - len(current.events.items):,}."
    ]
    if removed := len(export.histories.items) - usable:
        notes.append(f"Events left out because their users were forgotten: {removed:,}.")
    if usable > new and not events.timed:
        notes.append("Without times, an item that a user already has counts as the stored event again.")
    return notes


def _redescribed(current: Snapshot, grown: Snapshot) -> bool:
    old, new = current.item_table.content, grown.item_table.content
    return not (old is None or new is None or np.array_equal(old, new))


def _before(current: Snapshot, earlier: Histories) -> Snapshot:
    histories = earlier.keep(earlier.items < len(current.events.items))
    return replace(current, events=replace(current.events, histories=histories)).refreshed(None)


def _trained(snapshot: Snapshot, histories: Histories, item_count: int, run: Run) -> Snapshot:
    # Imported here, since a trend refresh needs no PyTorch.
    from asrep.fitting.table import FITTERS
    from asrep.training.task import Task

    events, items = replace(snapshot.events, histories=histories), snapshot.item_table.first(item_count)
    data = dataset_of(events, items, repeats=snapshot.repeats)
    task = Task(histories=data.histories, items=items, repeats=data.repeats, target_types=data.target_types)
    model = FITTERS[snapshot.name].update(snapshot.model, task, run)
    return replace(
        snapshot,
        model=model,
        fallback=snapshot.fallback.refreshed(data, None),
        learned_users=len(snapshot.users),
        learned_until=max(snapshot.learned_until, int(histories.times.max())),
        unlearned_events=0,
        training=Training(epochs=model.record),
    )
