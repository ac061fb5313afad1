"""`asrep together`, `asrep similar`, `asrep rank` and `asrep audience`."""

from typing import Annotated

from typer import Argument, Option

from asrep.answering.arguments import ids_of
from asrep.answering.requests import RANK, SIMILAR, TOGETHER
from asrep.cli.listing import HistoryOption, KOption, Listing, UserOption, lists_items, one_user, open_engine
from asrep.cli.options import DeviceOption, JsonOption, ModelArgument
from asrep.cli.recommend import RepeatsOption
from asrep.errors import InputError
from asrep.runtime.progress import say

_ITEMS = Argument(metavar="ITEM...", help="Items' ids.", show_default=False)
EveryItemOption = Annotated[bool, Option("--all", help="One list for every item.")]


@lists_items
def together(
    model: ModelArgument,
    listing: Listing,
    items: Annotated[list[str] | None, _ITEMS] = None,
    user: UserOption = None,
    history: HistoryOption = None,
    every: EveryItemOption = False,
    k: KOption = 10,
    repeats: RepeatsOption = None,
) -> None:
    """List what else goes in a basket with these items, for a product page or the cart."""
    from asrep.answering.export import GIVEN, Export, every_item
    from asrep.cli.answering import show_list, warn_of_stranger, write_export
    from asrep.cli.files import read_history
    from asrep.data.attributes import SEPARATOR

    if every == bool(items) or (every and (user or history)):
        raise InputError("Name at least one ITEM, or pass --all without any and without --user or --history.")
    request = listing.request(
        read_history(history), question=TOGETHER, items=items or (), user=one_user(user), k=k, repeats=repeats
    )
    engine, allowed = listing.opened(model, history)
    if items:
        warn_of_stranger(engine, request.user)
        show_list(engine.answer([request], allowed)[0], listing, (GIVEN, SEPARATOR.join(items)))
    else:
        write_export(Export(engine, every_item(engine), request, allowed, listing.titles), listing, "items")


@lists_items
def similar(
    model: ModelArgument,
    listing: Listing,
    item: Annotated[str | None, Argument(metavar="ITEM", help="An item's id.", show_default=False)] = None,
    every: EveryItemOption = False,
    k: KOption = 10,
) -> None:
    """List the items most like one item."""
    from asrep.answering.export import GIVEN, Export, every_item
    from asrep.cli.answering import show_list, write_export

    if every == (item is not None):
        raise InputError("Name one ITEM, or pass --all.")
    request = listing.request(question=SIMILAR, items=[] if item is None else [item], k=k)
    engine, allowed = listing.opened(model)
    if item is None:
        write_export(Export(engine, every_item(engine), request, allowed, listing.titles), listing, "items")
    else:
        show_list(engine.answer([request], allowed)[0], listing, (GIVEN, item), "so this is the fallback")


@lists_items
def rank(
    model: ModelArgument,
    listing: Listing,
    items: Annotated[list[str], _ITEMS],
    user: UserOption = None,
    history: HistoryOption = None,
) -> None:
    """Put these items in order, for search results or a category page."""
    from asrep.cli.answering import show_list, warn_of_stranger
    from asrep.cli.files import read_history

    request = listing.request(read_history(history), question=RANK, items=items, user=one_user(user))
    engine, allowed = listing.opened(model, history)
    warn_of_stranger(engine, request.user)
    answer = engine.answer([request], allowed)[0]
    show_list(answer, listing, ("user", request.user or ""), "put last, or skipped in the history")


def audience(
    model: ModelArgument,
    items: Annotated[list[str], _ITEMS],
    k: Annotated[int, Option("-k", min=1, help="Users in the audience.")] = 100,
    new_buyers: Annotated[
        bool, Option("--new-buyers", help="Only users who have had none of the items.")
    ] = False,
    out: Annotated[
        str | None, Option("--out", metavar="FILE|URL", help="Write a .csv, .parquet or .jsonl file.")
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """List the users most likely to want these items, for a campaign."""
    from asrep.answering.people import audience_of
    from asrep.cli.showing import print_json, print_table, say_unknown
    from asrep.reading.sources.addresses import display_name
    from asrep.writing import check_table_path, write_table

    if out:
        check_table_path(out)
    answer = audience_of(open_engine(model, device), ids_of("items", items), k, new_buyers=new_buyers)
    say_unknown(answer.unknown, "skipped")
    ranks, users, scores = (
        range(1, len(answer.users) + 1),
        [each.user for each in answer.users],
        [each.score for each in answer.users],
    )
    if out:
        rows = write_table(
            out, {"rank": int, "user": str, "score": float}, [{"rank": ranks, "user": users, "score": scores}]
        )
        say(f"Wrote {rows:,} users to {display_name(out)}")
    if as_json:
        print_json(answer)
    elif not out:
        cells = [
            (str(place), user, f"{score:.4f}")
            for place, user, score in zip(ranks, users, scores, strict=True)
        ]
        print_table(("rank", "user", "score"), cells, numeric=("rank", "score"))
