"""A command's request answered, to the terminal, to standard output as CSV or JSON, or to a file."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asrep.answering import export
from asrep.answering.requests import SIMILAR, TOGETHER, Request
from asrep.answering.rules.allow import Deny
from asrep.cli.listing import Listing
from asrep.cli.showing import print_json, print_list, say_remarks, say_unknown, warn_of_stranger
from asrep.data.attributes import SEPARATOR
from asrep.runtime import workers
from asrep.runtime.progress import say

if TYPE_CHECKING:
    from asrep.writing import Rows


def show_list(model: Path, listing: Listing, request: Request, history: Path | None, skipped: str) -> None:
    """One list. `skipped` says what became of unknown items."""
    engine, allowed = listing.opened(model, history)
    if not workers.leads():
        return
    of_items = request.question in (TOGETHER, SIMILAR)
    column, subject = (
        (export.GIVEN, SEPARATOR.join(request.items)) if of_items else ("user", request.user or "")
    )
    if listing.exclude:
        from asrep.reading.exported_lists import read_pairs

        request.rules.append(Deny(read_pairs(listing.exclude, column).get(subject, [])))
    warn_of_stranger(engine, request.user)
    (answer,), own = engine.answer([request], allowed), engine.constraints(request)
    say_remarks(answer, skipped)
    if listing.out:
        from asrep.reading.sources.addresses import display_name
        from asrep.writing import write_table

        entries = answer.items
        batch: Rows = {
            column: [subject] * len(entries),
            "rank": range(own.offset + 1, own.offset + len(entries) + 1),
            **{
                name: [getattr(each, name) for each in entries]
                for name in ("item", "score", "source", "title", "reason")
            },
            "because": [SEPARATOR.join(each.because) for each in entries],
            **{
                export.field_column(name): [(each.fields or {})[name] for each in entries]
                for name in own.fields
            },
        }
        rows = write_table(listing.out, export.columns_of(column, own, titles=listing.titles), [batch])
        say(f"Wrote {rows:,} rows to {display_name(listing.out)}")
    if listing.as_json:
        print_json(answer)
    elif not listing.out:
        print_list(answer, own.offset)


def write_export(model: Path, listing: Listing, request: Request, users: Path | None = None) -> None:
    """A list for every item, for every user, or for the users in a file."""
    from asrep.reading.id_lists import read_user_ids
    from asrep.reading.sources.addresses import display_name
    from asrep.writing import write_csv, write_table

    engine, allowed = listing.opened(model, users)
    ids, of_items = read_user_ids(users) if users else None, request.question in (TOGETHER, SIMILAR)
    say_unknown(
        [name for name in ids or () if engine.snapshot.users.find([name])[0] < 0], "who get the fallback"
    )
    subjects = export.every_item(engine) if of_items else export.stored_users(engine, ids)
    subjects = export.without_earlier(engine, subjects, listing.exclude)
    lists = export.Export(engine, subjects, request, allowed, listing.titles)
    say_unknown(lists.constraints.unknown, "skipped")
    for warning in lists.constraints.warnings:
        say(f"Warning: {warning}")
    batches = lists.batches(progress=listing.out is not None)
    if not workers.leads():
        for _ in batches:  # drawing them does this worker's share
            pass
    elif listing.out:
        rows, word = write_table(listing.out, lists.columns, batches), "items" if of_items else "users"
        say(f"Wrote {rows:,} rows for {len(subjects):,} {word} to {display_name(listing.out)}")
    elif listing.as_json:
        for batch in batches:
            for row in zip(*(np.asarray(column).tolist() for column in batch.values()), strict=True):
                print(json.dumps(dict(zip(batch, row, strict=True))))
    else:
        write_csv(sys.stdout, lists.columns, batches)
