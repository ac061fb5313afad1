"""`asrep tune`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from asrep.cli import options, splitting
from asrep.cli.reading import reads_log
from asrep.errors import AsrepError

_SEARCH = "Searching"
_TRIALS = 20


@reads_log
def tune(
    log: options.LogArgument,
    reading: dict[str, Any],
    out: Annotated[
        Path, Option(metavar="CONFIG.toml", help="Where to write the best settings, for --config.")
    ],
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model to tune.", show_default="the default model")
    ] = None,
    trials: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Stop once the study has this many finished trials, earlier ones included.",
            show_default=f"{_TRIALS}, or no limit with --timeout",
            rich_help_panel=_SEARCH,
        ),
    ] = None,
    timeout: Annotated[
        int | None, Option(metavar="SECONDS", min=1, help="Stop after this long.", rich_help_panel=_SEARCH)
    ] = None,
    space: Annotated[
        str, Option(metavar="default|paper", help="The settings to search.", rich_help_panel=_SEARCH)
    ] = "default",
    storage: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            help="The SQLite file or database URL that keeps the study, to resume it or to share it.",
            show_default="CONFIG.sqlite, beside --out",
            rich_help_panel=_SEARCH,
        ),
    ] = None,
    study: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The study's name in the storage.",
            show_default="from the log, the model and its settings",
            rich_help_panel=_SEARCH,
        ),
    ] = None,
    split: splitting.SplitOption = None,
    test_cutoff: splitting.TestCutoffOption = None,
    validation_cutoff: splitting.ValidationCutoffOption = None,
    rolling: splitting.RollingOption = 1,
    config: options.ConfigOption = None,
    settings: options.SetOption = None,
    catalog: options.CatalogOption = None,
    catalog_table: options.CatalogTableOption = None,
    catalog_query: options.CatalogQueryOption = None,
    text_model: options.TextModelOption = None,
    target: options.TargetOption = None,
    seed: options.SeedOption = 0,
    repeats: options.RepeatsOption = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Search for a model's best settings, on validation events only.

    The search starts from --config, and leaves alone whatever --set fixes.
    """
    if not (find_spec("optuna") and find_spec("tomli_w")):
        raise AsrepError("Tuning needs an extra: pip install 'asrep[tune]'")
    from asrep.api.read_events import read_events
    from asrep.cli.showing import say_log
    from asrep.data.event_types import with_targets
    from asrep.lifecycle.inputs import given_catalog
    from asrep.models.choice import choose
    from asrep.runtime.devices import pick_device
    from asrep.runtime.run import Run
    from asrep.studies import tuning
    from asrep.studies.plan import Splitting, plan_for
    from asrep.studies.tuning_spaces import space_for

    splitting.check_output(out, ".toml")
    fixed = options.parse_settings(settings)
    start = choose(model, config, fixed)
    searched = space_for(start, space, fixed)
    run = Run(seed=seed, device=pick_device(device), progress=True)
    events = read_events(log, **reading)
    events = with_targets(events, target)
    say_log(events)
    plan = plan_for(
        events,
        Splitting(split, test_cutoff, validation_cutoff, rolling),
        catalog=given_catalog(
            catalog, events, run, table=catalog_table, query=catalog_query, text_model=text_model
        ),
        repeats=repeats,
    )
    tuned = tuning.tune(
        plan,
        start,
        searched,
        run,
        storage=storage or str(out.with_suffix(".sqlite")),
        name=study,
        trials=trials or (None if timeout else _TRIALS),
        seconds=timeout,
    )
    tuned.write(out)
    untuned = "" if tuned.untuned is None else f", against {tuned.untuned:.4f} untuned"
    print(f"Trials: {tuned.completed} completed, {tuned.pruned} pruned (split {plan.split}).")
    print(f"Best: {tuning.described(tuned.searched)}.")
    print(f"Validation NDCG@10, full ranking: {tuned.score:.4f}{untuned}.")
    print(f"Wrote {out}. Pass it as --config to `asrep evaluate` for a test figure, and to `asrep train`.")
