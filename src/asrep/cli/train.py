"""`asrep train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from asrep.cli.options import (
    CatalogOnlyOption,
    CatalogOption,
    CatalogQueryOption,
    CatalogTableOption,
    ConfigOption,
    DeviceOption,
    LogArgument,
    RepeatsOption,
    SeedOption,
    SetOption,
    TargetOption,
    TextModelOption,
    parse_settings,
)
from asrep.cli.reading import reads_log
from asrep.cli.sharing import shared
from asrep.runtime.progress import say

_MODELS = (
    "auto, asrep, retrain, itemcor, sasrec, bert4rec, bpr, lightgcn, linear, popular, trending, buy-again, "
    "recent or next-item."
)


@shared
@reads_log
def train(
    log: LogArgument,
    out: Annotated[Path, Option("--out", metavar="MODEL", help="The model folder to write.")],
    reading: dict[str, Any],
    model: Annotated[str | None, Option("--model", metavar="NAME", help=_MODELS, show_default="auto")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted training.")] = False,
    config: ConfigOption = None,
    settings: SetOption = None,
    catalog: CatalogOption = None,
    catalog_table: CatalogTableOption = None,
    catalog_query: CatalogQueryOption = None,
    catalog_only: CatalogOnlyOption = False,
    text_model: TextModelOption = None,
    target: TargetOption = None,
    repeats: RepeatsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
) -> None:
    """Train a model to ship: choose on held-out events, then learn from every event."""
    from dataclasses import replace

    from asrep.answering.engine import Engine
    from asrep.cli.catalog import given_catalog
    from asrep.cli.showing import say_log
    from asrep.cli.top_items import say_top_items
    from asrep.data.event_types import with_targets
    from asrep.data.summary import repeat_rate, repeats_by_default
    from asrep.lifecycle.train import checkpoints_beside, train_snapshot
    from asrep.models.choice import choose
    from asrep.reading.log.reader import read_events
    from asrep.runtime import workers
    from asrep.runtime.devices import pick_device
    from asrep.runtime.run import Run
    from asrep.snapshot import without_users
    from asrep.store import folder

    # All that can be refused is refused before the long part.
    choice = choose(model, config, parse_settings(settings))
    run = Run(seed=seed, device=pick_device(device), progress=True)
    folder.check_target(out)
    everything = with_targets(read_events(log, **reading), target)
    say_log(everything)
    described = given_catalog(catalog, catalog_table, catalog_query, text_model, everything, run.device)
    events = without_users(everything, workers.of_leader(lambda: folder.forgotten_in(out)))
    if removed := len(everything.histories.items) - len(events.histories.items):
        say(f"Events left out because their users were forgotten in {out}: {removed:,}.")

    reason, again = "as asked", repeats
    if again is None:
        again = repeats_by_default(events, learned=choice.kind.learns_repeats)
        reason = f"{repeat_rate(events.histories):.1%} of the log's later events repeat one"
        reason += f"; change it with --{'no-' * again}repeats"
    say(f"Items that a user already has {'may' if again else 'will not'} be recommended again ({reason}).")

    with checkpoints_beside(out, resume=resume) as checkpoints:
        run = replace(run, checkpoints=checkpoints)
        snapshot = train_snapshot(
            events, choice, run, catalog=described, repeats=repeats, catalog_only=catalog_only
        )
        if not workers.leads():
            return
        model_id = folder.save(out, snapshot)
    say_top_items(events, described, Engine(snapshot, model_id))
    for note in snapshot.training.notes:
        say(note)
    print(f"Saved {choice.name} model {model_id} to {out}")
