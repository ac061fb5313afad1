"""Finding items by part of an id or a title."""

from itertools import chain, islice

import numpy as np

from asrep.store.snapshot import Snapshot


def search(snapshot: Snapshot, text: str, k: int) -> list[int]:
    """An exact id first, then the items that hold every word of `text`, the most frequent first."""
    ids, titles, words = snapshot.items.ids, snapshot.titles, text.casefold().split()
    exact = [item for item in snapshot.items.find([text.strip()]).tolist() if item >= 0]

    def matches(item: int) -> bool:
        described = f"{ids[item]} {titles[item]}".casefold()
        return all(word in described for word in words) and item not in exact

    order = np.argsort(-snapshot.item_events, kind="stable").tolist()
    return list(islice(chain(exact, filter(matches, order)), k))
