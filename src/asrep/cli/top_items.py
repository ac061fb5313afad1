"""The commonest and the most recommended items, shown so that the user can spot one that is no product."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from asrep.data.summary import ItemCount, commonest_items
from asrep.runtime.progress import printable, say

if TYPE_CHECKING:
    from asrep.answering.engine import Engine

DENY_HINT = (
    "If one of these is no product, such as postage or a fee, put its id in a file and pass that to "
    "`recommend` or `serve` as --deny FILE."
)
_SAMPLE = 200  # users


def say_top_items(engine: "Engine") -> None:
    """The lists are those of a sample of the model's users."""
    from asrep.answering.export import Export, Subjects, exported_users
    from asrep.answering.queries import stored_query
    from asrep.answering.requests import request_of

    events = replace(engine.snapshot.events, titles=engine.snapshot.titles)
    if not len(events.histories.items):
        return
    users = np.random.default_rng(0).permutation(exported_users(engine))[:_SAMPLE]
    subjects = Subjects(
        "user", [""] * len(users), lambda places: stored_query(engine.snapshot, users[places])
    )
    rows = Export(engine, subjects, request_of(), titles=True).rows(np.arange(len(users)))
    counts = Counter(zip(rows["item"], rows["title"], strict=True))
    recommended = [ItemCount(item, title, count) for (item, title), count in counts.most_common(10)]
    for line in (
        *item_lines("Commonest items", commonest_items(events), "events"),
        *item_lines(f"Most recommended items, in the lists of {len(users)} users", recommended, "lists"),
        DENY_HINT,
    ):
        say(line)


def item_lines(heading: str, items: Sequence[ItemCount], unit: str) -> list[str]:
    """A table under a heading. `unit` is what was counted."""
    cells = [(printable(row.item), f"{row.count:,}", printable(row.title[:60])) for row in items]
    ids, counts = (max((len(row[place]) for row in cells), default=0) for place in (0, 1))
    lines = [f"  {item:<{ids}}  {count:>{counts}} {unit}  {title}".rstrip() for item, count, title in cells]
    return [heading, *lines] if lines else []
