"""The model to ship: chosen on held-out events, then fitted on every event."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.summary import repeats_by_default, require_learnable
from asrep.data.vocabulary import Vocabulary
from asrep.evaluation.folds import candidates, validation_fold
from asrep.models.base import Model
from asrep.models.choice import Choice, choose
from asrep.runtime import workers
from asrep.runtime.progress import say
from asrep.runtime.run import Run
from asrep.store.files import FALLBACK
from asrep.store.folder import LOCK, exclusive
from asrep.store.snapshot import Snapshot, Training
from asrep.training.task import Task

_CHECKPOINT = re.compile(r".+-[0-9a-f]{24}\.(safetensors|\d+\.partial)")


def train_snapshot(
    events: Events,
    choice: Choice,
    run: Run,
    *,
    catalog: Catalog | None = None,
    repeats: bool | None = None,
) -> Snapshot:
    require_learnable(events)
    if repeats is None:
        repeats = repeats_by_default(events)
    catalog_items = catalog.items if catalog else None
    fold = validation_fold(events, catalog_items)
    items = candidates(events, events.histories, catalog_items)
    events = replace(events, items=items, histories=events.histories.renumbered(items.find(events.items.ids)))
    described = catalog if choice.kind.uses_content else None
    task = Task(
        histories=events.histories,
        item_count=len(items),
        repeats=repeats,
        content=described.vectors_for(items) if described else None,
    )
    trial = None
    if fold:
        trial = Task(
            histories=fold.histories,
            item_count=len(fold.items),
            repeats=repeats,
            validation=fold.cases,
            content=described.vectors_for(fold.items) if described else None,
        )
    model, training = _fitted(choice, trial, task, run)
    if catalog and task.content is None:
        training = replace(training, notes=(*training.notes, _without_content(choice)))
    quiet = replace(run, progress=False, on_epoch=None)
    fallback = (
        model if choice.name == FALLBACK else _fitted(choose(FALLBACK, None, {}), trial, task, quiet)[0]
    )
    return Snapshot(
        name=choice.name,
        model=model,
        fallback=fallback,
        repeats=repeats,
        events=events,
        learned_users=len(events.users),
        learned_until=int(events.histories.times.max()),
        titles=titles_of(items, catalog),
        content=task.content,
        text_model=described.text_model if described else None,
        training=training,
    )


def _without_content(choice: Choice) -> str:
    why = (
        "The catalogue has no text or vectors"
        if choice.kind.uses_content
        else f"{choice.name} reads no content"
    )
    return f"{why}, so an item without events can be listed, but the model knows nothing of it."


def _fitted(choice: Choice, trial: Task | None, task: Task, run: Run) -> tuple[Model, Training]:
    wants_trial = getattr(choice.config, "early_stopping", True)
    if trial is None or not wants_trial:
        model = choice.kind.fit(task, choice.config, run)
        why = ("The log is too small to hold events out, so nothing was chosen on validation.",)
        return model, Training(epochs=model.record, notes=(*(why if wants_trial else ()), *model.notes))
    if run.progress and trial.validation:
        say(f"Fitting {choice.name}, with the next baskets of {len(trial.validation):,} users held out.")
    chosen = choice.kind.fit(trial, choice.config, run)
    if run.progress:
        say(f"Refitting on all {len(task.histories.items):,} events.")
    model = chosen.refit(task, run)
    refit = tuple(replace(epoch, stage=f"refit: {epoch.stage}") for epoch in model.record)
    return model, Training(epochs=chosen.record + refit, notes=chosen.notes)


def titles_of(items: Vocabulary, catalog: Catalog | None) -> tuple[str, ...]:
    if catalog is None:
        return ("",) * len(items)
    return tuple(catalog.titles[row] if row >= 0 else "" for row in catalog.items.find(items.ids).tolist())


@contextmanager
def checkpoints_beside(folder: Path, *, resume: bool) -> Iterator[Path]:
    """The place for the checkpoints of a training, which is emptied once that succeeds."""
    resolved = folder.resolve()
    place = resolved.with_name(f"{resolved.name}.checkpoints")
    if not workers.leads():
        yield place
        return
    place.mkdir(parents=True, exist_ok=True)
    with exclusive(place / LOCK, folder):
        if not resume:
            _clear(place)
        elif not any(_CHECKPOINT.fullmatch(path.name) for path in place.iterdir()):
            say(f"There is nothing to resume in {place}, so training starts from the beginning.")
        try:
            yield place
            _clear(place)
        except KeyboardInterrupt:
            say("Interrupted. To continue, run the same command with --resume.")
            raise
        finally:
            with suppress(OSError):  # it stays while it holds anything else
                (place / LOCK).unlink()
                place.rmdir()


def _clear(place: Path) -> None:
    for path in place.glob("*"):
        if _CHECKPOINT.fullmatch(path.name):
            path.unlink()
