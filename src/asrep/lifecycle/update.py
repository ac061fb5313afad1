"""A shipped model brought up to date with a later export."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.histories import DAY, Bools, Histories
from asrep.errors import InputError
from asrep.lifecycle.changed_export import refuse_changed_export
from asrep.lifecycle.indexing import with_index
from asrep.lifecycle.intake import Intake
from asrep.models.base import State
from asrep.reading.catalog.reader import read_catalog
from asrep.reading.log.reader import read_later_export
from asrep.runtime.run import Run
from asrep.snapshot import CHOICE, GATE, Snapshot, Training, dataset_of

# What validation chose is chosen again once the log has grown by this share, or by this time.
_STALE_GROWTH, _STALE_AGE = 0.2, 56 * DAY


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
    merge_catalog: bool = False,
    reading: Mapping[str, Any] | None = None,
    catalog_reading: Mapping[str, Any] | None = None,
) -> tuple[Events | None, Catalog | None]:
    """A later export, read as the first log was, and a catalogue. One of the two may be None."""
    if log is None and catalog is None:
        raise InputError("There is nothing to update with. Give a later export, a catalogue, or both.")
    if merge_catalog and catalog is None:
        raise InputError("--merge-catalog needs a catalogue. Name it with --catalog.")
    export = (
        log if isinstance(log, Events | None) else read_later_export(log, current.events, **reading or {})
    )
    if catalog is None:
        return export, None
    options = {key: value for key, value in (catalog_reading or {}).items() if value is not None}
    if current.item_table.content is not None:
        options.setdefault("text_model", current.text_model)
    known = replace(current.events, items=current.events.items.extended(export.items.ids if export else ()))
    merge_into = current.item_table if merge_catalog else None
    return export, read_catalog(catalog, log=known, device=device, merge_into=merge_into, **options)


def update_snapshot(
    current: Snapshot,
    export: Events | None,
    run: Run,
    *,
    catalog: Catalog | None = None,
    merge_catalog: bool = False,
    catalog_only: bool | None = None,
    trend_only: bool = False,
    force: bool = False,
) -> Update:
    """Take in the events of `export` that are new, and continue training unless `trend_only`.

    `force` skips the checks of the export, and the gate. `catalog_only` replaces the remembered setting.
    """
    intake = Intake.of(current if catalog_only is None else replace(current, catalog_only=catalog_only))
    if export:
        if not force:
            refuse_changed_export(current.events, export)
        intake = intake.with_events(export)
    if catalog:
        if not (force or merge_catalog):
            _refuse_partial_catalog(intake.snapshot, catalog)
        intake = intake.with_catalog(catalog, merge=merge_catalog)
    grown, notes = intake.snapshot, intake.notes
    if grown.catalog_only and grown.item_table.catalogued is None:
        raise InputError("--catalog-only needs a catalogue. Name it with --catalog.")
    if not (_has_more(grown, current) or (grown.unlearned_events and not trend_only)):
        if grown.item_table.same_as(current.item_table) and grown.catalog_only == current.catalog_only:
            return Update(current, (*notes, "There is nothing new, so the model stays as it is."))
        return Update(intake.refreshed(), (*notes, "Only titles and attributes were updated."))
    if trend_only:
        return Update(intake.refreshed(), (*notes, "Counts and trend were refreshed."))
    if CHOICE not in grown.parts:  # an older folder, whose settings may date from its last training
        learned = len(current.events.histories.items) - current.unlearned_events
        chosen = {"events": learned, "end": current.learned_until, "repeats": current.repeats}
        grown = replace(grown, parts={**grown.parts, CHOICE: State(choices=chosen)})
    if force:
        return _finished(grown, run, [*notes, "The update was not checked against the current model."])
    return _gated(current, grown, intake.fresh, run, [*notes])


def _refuse_partial_catalog(current: Snapshot, catalog: Catalog) -> None:
    """A file of a few changed rows would take their values from all other items."""
    table = current.item_table
    count = 0 if table.catalogued is None else int(table.catalogued.sum())
    columns = sorted(table.attributes.keys() & catalog.attributes.keys())
    if 2 * len(catalog.items) <= count and (columns or current.catalog_only):
        loss = f"lose their {columns[0]!r}" if columns else "no longer be listed"
        raise InputError(
            f"The catalogue has {len(catalog.items):,} items where the last had {count:,}, so the others "
            f"would {loss}. Nothing was written. To change only these rows, pass --merge-catalog. If the "
            "others are gone, pass --force."
        )


def _has_more(grown: Snapshot, current: Snapshot) -> bool:
    """Whether it has anything else to learn from: events, returns, items or content."""
    old, new = current.events, grown.events
    same = (
        old.histories is new.histories and old.returns is new.returns and len(new.items) == len(current.items)
    )
    return not (same and np.array_equal(*(np.asarray(each.item_table.content) for each in (grown, current))))


def _gated(current: Snapshot, grown: Snapshot, fresh: Bools, run: Run, notes: list[str]) -> Update:
    """Trained, unless a candidate does significantly worse on new events than the current model."""
    from asrep.lifecycle.gate import LEAST_USERS, Gate, GateResult  # SciPy's statistics are slow to import

    events, none = grown.events, np.empty((2, 0), np.float32)
    gate = Gate(events, fresh, grown.learned_until, run)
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
            f"{earlier.shape[1]} from the last updates, where {LEAST_USERS} are needed), so it goes ahead "
            "unchecked."
        )
        return _finished(grown, run, [*notes, few])
    if verdict.worse:
        stays = "The candidate is significantly worse, so the current model stays."
        return Update(current, (*notes, str(verdict), stays), refused=True)
    return _finished(grown, run, [*notes, str(verdict)])


def _finished(snapshot: Snapshot, run: Run, notes: list[str]) -> Update:
    """Trained on every event: further, or afresh if what validation once chose has grown stale."""
    chosen, count = snapshot.parts[CHOICE].choices, len(snapshot.events.histories.items)
    stale = count >= (1 + _STALE_GROWTH) * chosen["events"] or snapshot.end > chosen["end"] + _STALE_AGE
    if stale and getattr(snapshot.model.config, "early_stopping", True):
        from asrep.lifecycle.train import retrained  # a trend refresh needs no fitting

        final = retrained(snapshot, run)
        said = (
            *notes,
            "Much is new since the settings were chosen, so the model was trained afresh.",
            *final.training.notes,
        )
    else:
        final = with_index(
            _trained(snapshot, snapshot.events.histories, len(snapshot.events.items), run), trained=True
        )
        said = (*notes, *final.model.notes)
    return Update(replace(final, training=replace(final.training, notes=said)), said)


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
