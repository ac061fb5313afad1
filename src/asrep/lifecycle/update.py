"""A shipped model brought up to date with a later export."""

from dataclasses import dataclass, replace

import numpy as np

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.histories import Bools, Floats, Histories
from asrep.errors import InputError
from asrep.lifecycle.gate import LEAST_USERS, Gate
from asrep.lifecycle.merge import merged
from asrep.lifecycle.train import titles_of
from asrep.runtime.run import Run
from asrep.store.snapshot import Snapshot, Training, without_users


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
        titles=_titles(current, events, catalog),
        content=_content(current, events, catalog),
    )
    notes = _account(current, export, kept, events, fresh)

    if catalog and current.content is None:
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
        notes.append("Counts and trend were refreshed. New items wait for an update that trains.")
        return Update(grown.refreshed(events.histories, run), tuple(notes))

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
        verdict = gate.judge(current.refreshed(earlier, run) if current.unlearned_events else current, grown)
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


def _titles(current: Snapshot, events: Events, catalog: Catalog | None) -> tuple[str, ...]:
    stored = current.titles + ("",) * (len(events.items) - len(current.titles))
    return tuple(new or old for new, old in zip(titles_of(events.items, catalog), stored, strict=True))


def _content(current: Snapshot, events: Events, catalog: Catalog | None) -> Floats | None:
    """The stored vectors, replaced or added to where the catalogue has some."""
    if current.content is None:
        return None
    content = np.pad(current.content, ((0, len(events.items) - len(current.content)), (0, 0)))
    given = catalog.vectors_for(events.items) if catalog else None
    if given is None:
        return content
    if given.shape != content.shape:
        raise InputError(
            f"The catalogue gives {given.shape[1]} numbers an item, but the model was trained with "
            f"{content.shape[1]}. Use a catalogue with the same columns, or train afresh."
        )
    # Text embedded in other batches differs in its last bits, which is no reason to train.
    changed = given.any(1) & ~np.isclose(given, content, atol=1e-4).all(1)
    content[changed] = given[changed]
    return content


def _redescribed(current: Snapshot, grown: Snapshot) -> bool:
    return not (
        current.content is None or grown.content is None or np.array_equal(current.content, grown.content)
    )


def _trained(snapshot: Snapshot, histories: Histories, item_count: int, run: Run) -> Snapshot:
    task = snapshot.task(histories, item_count)
    model = snapshot.model.update(task, run)
    return replace(
        snapshot,
        model=model,
        fallback=snapshot.fallback.update(task, replace(run, progress=False)),
        learned_users=len(snapshot.users),
        learned_until=max(snapshot.learned_until, int(histories.times.max())),
        unlearned_events=0,
        training=Training(epochs=model.record),
    )
