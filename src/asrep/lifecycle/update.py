"""A shipped model brought up to date with a later export."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.histories import NO_TIME, Bools, Histories
from asrep.data.items import Items
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError
from asrep.lifecycle.changed_export import refuse_changed_export
from asrep.lifecycle.indexing import with_index
from asrep.lifecycle.merge import merged
from asrep.lifecycle.odd_times import without_odd_times
from asrep.models.base import State
from asrep.reading.catalog.reader import read_catalog
from asrep.reading.log.reader import read_later_export
from asrep.runtime.run import Run
from asrep.snapshot import GATE, Snapshot, Training, dataset_of, without_users

_NO_EVENTS = Events(Histories.of_lists([]), Vocabulary(()), Vocabulary(()))


@dataclass(frozen=True, eq=False)
class Update:
    """What came of an update."""

    snapshot: Snapshot  # the current one itself, if there was nothing new or the candidate was refused
    notes: tuple[str, ...]
    refused: bool = False


def read_update(
    current: Snapshot,
    log: object,
    catalog: object,
    *,
    device: str,
    reading: Mapping[str, Any] | None = None,
    catalog_reading: Mapping[str, Any] | None = None,
) -> tuple[Events, Catalog | None]:
    """A later export, read as the first log was, and a catalogue. One of the two may be None."""
    if log is None and catalog is None:
        raise InputError("There is nothing to update with. Give a later export, a catalogue, or both.")
    export = (
        _NO_EVENTS
        if log is None
        else log
        if isinstance(log, Events)
        else read_later_export(log, current.events, **reading or {})
    )
    if catalog is None:
        return export, None
    options = {key: value for key, value in (catalog_reading or {}).items() if value is not None}
    if current.item_table.content is not None:
        options.setdefault("text_model", current.text_model)
    known = replace(current.events, items=current.events.items.extended(export.items.ids))
    return export, read_catalog(catalog, log=known, device=device, **options)


def update_snapshot(
    current: Snapshot,
    export: Events,
    run: Run,
    *,
    catalog: Catalog | None = None,
    catalog_only: bool | None = None,
    trend_only: bool = False,
    force: bool = False,
) -> Update:
    """Take in the events of `export` that are new, and continue training unless `trend_only`.

    `force` skips the checks of the export, and the gate. `catalog_only` replaces the remembered setting.
    """
    if not force:
        refuse_changed_export(current.events, export)
    grown, fresh, notes = _grown(current, export, catalog)
    if catalog_only is not None:
        if catalog_only and grown.item_table.catalogued is None:
            raise InputError("--catalog-only needs a catalogue. Name it with --catalog.")
        grown = replace(grown, catalog_only=catalog_only)
    new_items, redescribed = len(grown.events.items) > len(current.items), _redescribed(current, grown)
    new_returns = len((grown.events.returns or _NO_EVENTS.histories).items) > len(
        (current.events.returns or _NO_EVENTS.histories).items
    )
    recount = fresh is None or fresh.any() or new_items or redescribed or new_returns
    if not (recount or (grown.unlearned_events and not trend_only)):
        if grown.item_table.same_as(current.item_table) and grown.catalog_only == current.catalog_only:
            return Update(current, (*notes, "There is nothing new, so the model stays as it is."))
        return Update(grown.refreshed(fresh), (*notes, "Only titles and attributes were updated."))
    if trend_only:
        return Update(
            with_index(grown.refreshed(fresh), trained=False), (*notes, "Counts and trend were refreshed.")
        )
    if force:
        return _finished(grown, run, [*notes, "The update was not checked against the current model."])
    return _gated(current, grown, fresh, run, notes)


def _grown(
    current: Snapshot, export: Events, catalog: Catalog | None
) -> tuple[Snapshot, Bools | None, list[str]]:
    """With the new events and items stored; which events are new, or None if old ones went; and notes."""
    kept = without_users(export, current.forgotten)
    stored, usual, odd_notes = without_odd_times(current.events, kept)
    listed = stored.items.extended(catalog.items.ids if catalog else ())
    events, fresh = merged(replace(stored, items=listed), usual)
    table = current.item_table.aligned(events.items).titled(Items.of(export.items, export.titles))
    learned = stored.histories.times
    grown = replace(
        current,
        events=events,
        learned_until=int(learned.max(where=learned <= current.learned_until, initial=NO_TIME))
        if stored is not current.events
        else current.learned_until,
        unlearned_events=current.unlearned_events
        + int(fresh.sum())
        + len(current.events.histories.items)
        - len(learned),
        item_table=table.described(catalog, content=current.item_table.content is not None),
    )
    notes = [
        *odd_notes,
        *_account(current, len(export.histories.items) - len(kept.histories.items), usual, events, fresh),
    ]
    if catalog and not current.model.has_content:
        notes.append(
            "The model was trained without item content, so the catalogue gives only ids, titles and "
            "attributes for rules."
        )
    return grown, fresh if stored is current.events else None, notes


def _gated(current: Snapshot, grown: Snapshot, fresh: Bools | None, run: Run, notes: list[str]) -> Update:
    """Trained, unless a candidate does significantly worse on new events than the current model."""
    from asrep.lifecycle.gate import LEAST_USERS, Gate, GateResult  # SciPy's statistics are slow to import

    events, none = grown.events, np.empty((2, 0), np.float32)
    gate = Gate(
        events,
        np.zeros(len(events.histories.items), bool) if fresh is None else fresh,
        grown.learned_until,
        run,
    )
    scores, earlier = none, current.parts[GATE].arrays["scores"] if GATE in current.parts else none
    if gate.users:
        before = events.histories.keep(~gate.held)
        # Items first seen in the held-out events are no part of the candidate.
        grown = _trained(grown, before, max(len(current.events.items), int(before.items.max()) + 1), run)
        # A trend refresh may have counted the held-out events, which would favour the current model.
        scores = gate.scores(_before(current, before) if current.unlearned_events else current, grown)
        kept = np.hstack([earlier, scores])[:, -LEAST_USERS:]
        grown = replace(grown, parts={**grown.parts, GATE: State({"scores": kept})})
    if (verdict := GateResult.of(scores, earlier)) is None:
        few = (
            f"There are too few new events to judge the update ({gate.users} users to score, and "
            f"{earlier.shape[1]} "
            f"from the last updates, where {LEAST_USERS} are needed), so it goes ahead unchecked."
        )
        return _finished(grown, run, [*notes, few])
    if verdict.worse:
        return Update(
            current,
            (*notes, str(verdict), "The candidate is significantly worse, so the current model stays."),
            refused=True,
        )
    return _finished(grown, run, [*notes, str(verdict)])


def _finished(snapshot: Snapshot, run: Run, notes: list[str]) -> Update:
    final = _trained(snapshot, snapshot.events.histories, len(snapshot.events.items), run)
    said = (*notes, *final.model.notes)
    return Update(
        with_index(replace(final, training=replace(final.training, notes=said)), trained=True), said
    )


def _account(current: Snapshot, removed: int, kept: Events, events: Events, fresh: Bools) -> list[str]:
    new, usable = int(fresh.sum()), len(kept.histories.items)
    notes = [
        f"New events: {new:,} (already stored: {usable - new:,}). "
        f"New users: {len(events.users) - len(current.users):,}. "
        f"New items: {len(events.items) - len(current.events.items):,}."
    ]
    if removed:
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
    from asrep.fitting.registry import fitter_of
    from asrep.fitting.task import Task

    events, items = replace(snapshot.events, histories=histories), snapshot.item_table.first(item_count)
    data = dataset_of(events, items, repeats=snapshot.repeats)
    task = Task(histories=data.histories, items=items, repeats=data.repeats, target_types=data.target_types)
    model = fitter_of(snapshot.name).update(snapshot.model, task, run)
    return replace(
        snapshot,
        model=model,
        fallback=snapshot.fallback.refreshed(data, None),
        learned_users=len(snapshot.users),
        learned_until=max(snapshot.learned_until, int(histories.times.max())),
        unlearned_events=0,
        training=Training(epochs=model.record),
    )
