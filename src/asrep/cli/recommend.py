"""`asrep recommend` and `asrep priors`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asrep.cli.options import DeviceOption, JsonOption, ModelArgument
from asrep.cli.sharing import shared
from asrep.cli.splitting import check_not_read
from asrep.errors import InputError
from asrep.runtime.progress import say

if TYPE_CHECKING:
    from asrep.data.table_writer import Batch
    from asrep.recommender.answers import Recommendations
    from asrep.recommender.engine import Engine

_HISTORY = Argument(metavar="ITEM...", help="A history, oldest first.", show_default=False)


@shared
def recommend(
    model: ModelArgument,
    items: Annotated[list[str] | None, _HISTORY] = None,
    user: Annotated[
        str | None, Option("--user", metavar="ID", help="A user of the log. Any ITEMs follow their history.")
    ] = None,
    everyone: Annotated[bool, Option("--all", help="One list for every user of the log.")] = False,
    k: Annotated[int, Option("-k", min=1, help="Items in a list.")] = 10,
    allow: Annotated[
        Path | None, Option("--allow", metavar="FILE", help="List only these items, one id a line.")
    ] = None,
    deny: Annotated[Path | None, Option("--deny", metavar="FILE", help="Never list these items.")] = None,
    repeats: Annotated[
        bool | None,
        Option(
            "--repeats/--no-repeats",
            help="Whether items of the history may be listed.",
            show_default="as in training",
        ),
    ] = None,
    out: Annotated[
        str | None, Option("--out", metavar="FILE|URL", help="Write a .csv, .parquet or .jsonl file.")
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Recommend for a history, for one user, or for all users."""
    from asrep.cli.showing import print_json, print_list, say_unknown
    from asrep.data.table_writer import check_table_path, write_table
    from asrep.data.tables.addresses import display_name
    from asrep.lifecycle.export import COLUMNS, exported_users, lists_of
    from asrep.recommender.requests import request_of
    from asrep.runtime import workers

    if everyone and (items or user is not None):
        raise InputError("--all takes no ITEM and no --user.")
    if out:
        check_table_path(out)
        check_not_read(Path(out), [allow, deny])
    engine = _open(model, device)
    allowed = engine.allowed(_listed(allow, engine), _listed(deny, engine))
    if everyone:
        users = exported_users(engine)
        batches = lists_of(engine, users, k, allowed=allowed, repeats=repeats, progress=out is not None)
        if not workers.leads():
            for _ in batches:  # drawing them does this worker's share
                pass
        elif out:
            rows = write_table(out, COLUMNS, batches)
            say(f"Wrote {rows:,} rows for {len(users):,} users to {display_name(out)}")
        else:
            _print_rows(batches, as_json)
        return

    if not workers.leads():
        return
    request = request_of(items or (), user=user, k=k, repeats=repeats)
    (answer,) = engine.recommend([request], allowed)
    say_unknown(answer.unknown, "skipped in the history")
    if request.user is not None and engine.snapshot.users.find([request.user])[0] < 0:
        say(f"Warning: the model has no history for the user {request.user!r}.")
    if out:
        rows = write_table(out, COLUMNS, [_rows_of(answer, request.user)])
        say(f"Wrote {rows:,} rows to {display_name(out)}")
    if as_json:
        print_json(answer)
    elif not out:
        print_list(answer)


def priors(
    model: ModelArgument,
    items: Annotated[list[str], _HISTORY],
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Show the items that the model generates ahead of a short history."""
    from asrep.cli.showing import print_json, print_table, say_unknown
    from asrep.recommender.requests import request_of

    answer = _open(model, device).priors(request_of(items))
    say_unknown(answer.unknown, "skipped in the history")
    if as_json:
        print_json(answer)
    elif answer.items:
        places = range(-len(answer.items), 0)
        rows = [
            (str(at), prior.item, prior.title or "") for at, prior in zip(places, answer.items, strict=True)
        ]
        print_table(("position", "item", "title"), rows, numeric=("position",))
    else:
        print("No priors: this history has no known item, or is long enough without them.")


def _open(model: Path, device: str) -> "Engine":
    from asrep.recommender.engine import Engine
    from asrep.runtime.devices import pick_device
    from asrep.store.folder import load

    return Engine(*load(model), pick_device(device))


def _listed(path: Path | None, engine: "Engine") -> list[str] | None:
    from asrep.cli.showing import say_unknown
    from asrep.data.id_lists import read_ids

    if path is None:
        return None
    ids = read_ids(path)
    say_unknown(engine.unknown(ids), f"listed in {path}")
    return ids


def _rows_of(answer: "Recommendations", user: str | None) -> "Batch":
    return {
        "user": [user or ""] * len(answer.items),
        "rank": range(1, len(answer.items) + 1),
        **{name: [getattr(entry, name) for entry in answer.items] for name in ("item", "score", "source")},
    }


def _print_rows(batches: Iterable["Batch"], as_json: bool) -> None:
    import numpy as np

    from asrep.data.table_writer import write_csv
    from asrep.lifecycle.export import COLUMNS

    if not as_json:
        write_csv(sys.stdout, COLUMNS, batches)
        return
    for batch in batches:
        for row in zip(*(np.asarray(batch[name]).tolist() for name in COLUMNS), strict=True):
            print(json.dumps(dict(zip(COLUMNS, row, strict=True))))
