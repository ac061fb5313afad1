"""`asrep recommend` and `asrep priors`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asrep.answering.requests import request_of
from asrep.cli.listing import HistoryOption, KOption, Listing, UserOption, lists_items, one_user, open_engine
from asrep.cli.options import DeviceOption, JsonOption, ModelArgument
from asrep.cli.sharing import shared
from asrep.errors import InputError

_HISTORY = Argument(metavar="ITEM...", help="A history, oldest first.", show_default=False)

RepeatsOption = Annotated[
    bool | None,
    Option(
        "--repeats/--no-repeats",
        help="Whether items of the history may be listed.",
        show_default="as in training",
    ),
]


@shared
@lists_items
def recommend(
    model: ModelArgument,
    listing: Listing,
    items: Annotated[list[str] | None, _HISTORY] = None,
    user: UserOption = None,
    history: HistoryOption = None,
    everyone: Annotated[bool, Option("--all", help="One list for every user of the log.")] = False,
    users: Annotated[
        Path | None,
        Option("--users", metavar="FILE", help="One list for each of these users, one id a line."),
    ] = None,
    k: KOption = 10,
    repeats: RepeatsOption = None,
) -> None:
    """Recommend for a history, for one user, or for many. Any ITEMs follow the user's stored history."""
    from asrep.answering.export import Export, stored_users
    from asrep.cli.answering import show_list, warn_of_stranger, write_export
    from asrep.cli.files import read_history, read_users
    from asrep.cli.showing import say_unknown
    from asrep.runtime import workers

    if (everyone or users) and (items or user or history or (everyone and users)):
        raise InputError(
            f"{'--all' if everyone else '--users'} takes no ITEM and no --user, --history or other "
            "list of users."
        )
    entries = [*read_history(history), *(items or ())]
    request = listing.request(entries, user=one_user(user), k=k, repeats=repeats)
    engine, allowed = listing.opened(model, history, users)
    if everyone or users:
        ids = read_users(users) if users else None
        say_unknown(
            [name for name in ids or () if engine.snapshot.users.find([name])[0] < 0], "who get the fallback"
        )
        write_export(
            Export(engine, stored_users(engine, ids), request, allowed, listing.titles), listing, "users"
        )
    elif workers.leads():
        warn_of_stranger(engine, request.user)
        show_list(
            engine.answer([request], allowed)[0],
            listing,
            ("user", request.user or ""),
            "skipped in the history",
        )


def priors(
    model: ModelArgument,
    items: Annotated[list[str], _HISTORY],
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Show the items that the model generates ahead of a short history."""
    from asrep.cli.showing import print_json, print_table, say_unknown

    answer = open_engine(model, device).priors(request_of(items))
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
