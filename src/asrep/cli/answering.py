"""Where a command's answer goes: the terminal, standard output as CSV or JSON, or a file."""

import json
import sys
from typing import TYPE_CHECKING

import numpy as np

from asrep.answering.answers import Recommendations
from asrep.answering.engine import Engine
from asrep.answering.export import Export, columns_of
from asrep.cli.listing import Listing
from asrep.cli.showing import print_json, print_list, say_unknown
from asrep.data.attributes import SEPARATOR
from asrep.runtime import workers
from asrep.runtime.progress import say

if TYPE_CHECKING:
    from asrep.writing import Rows


def warn_of_stranger(engine: Engine, user: str | None) -> None:
    """Say so if a user was named who has no stored history."""
    if user is not None and engine.snapshot.users.find([user])[0] < 0:
        say(f"Warning: the model has no history for the user {user!r}.")


def show_list(
    answer: Recommendations, listing: Listing, subject: tuple[str, str], skipped: str = "skipped"
) -> None:
    """One list. `subject` is the first column of its file, and that column's value."""
    say_unknown(answer.unknown, skipped)
    say_unknown(answer.unknown_types, "so those events were read without a type")
    if listing.out:
        from asrep.reading.sources.addresses import display_name
        from asrep.writing import write_table

        batch: Rows = {
            subject[0]: [subject[1]] * len(answer.items),
            "rank": range(1, len(answer.items) + 1),
            **{name: [getattr(each, name) for each in answer.items] for name in ("item", "score", "source")},
            **{name: [getattr(each, name) or "" for each in answer.items] for name in ("title", "reason")},
            "because": [SEPARATOR.join(each.because) for each in answer.items],
        }
        rows = write_table(
            listing.out,
            columns_of(subject[0], titles=listing.titles, explain=listing.rules["explain"]),
            [batch],
        )
        say(f"Wrote {rows:,} rows to {display_name(listing.out)}")
    if listing.as_json:
        print_json(answer)
    elif not listing.out:
        print_list(answer)


def write_export(export: Export, listing: Listing, subjects: str) -> None:
    """Many lists. `subjects` is the word for what they are for."""
    from asrep.reading.sources.addresses import display_name
    from asrep.writing import write_csv, write_table

    batches = export.batches(progress=listing.out is not None)
    if not workers.leads():
        for _ in batches:  # drawing them does this worker's share
            pass
    elif listing.out:
        rows = write_table(listing.out, export.columns, batches)
        say(f"Wrote {rows:,} rows for {len(export.subjects):,} {subjects} to {display_name(listing.out)}")
    elif listing.as_json:
        for batch in batches:
            for row in zip(*(np.asarray(column).tolist() for column in batch.values()), strict=True):
                print(json.dumps(dict(zip(batch, row, strict=True))))
    else:
        write_csv(sys.stdout, export.columns, batches)
