"""Finding items by part of an id or a title."""

import unicodedata
from itertools import chain, islice

import numpy as np

from asrep.snapshot import Snapshot


def _plain(text: str) -> str:
    """In lower case and without accents."""
    if text.isascii():
        return text.lower()
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


def search(snapshot: Snapshot, text: str, k: int) -> list[int]:
    """An exact id first, then the items that hold every word of `text`, the most frequent first."""
    ids, titles, words = snapshot.items.ids, snapshot.titles, _plain(text).split()
    exact = [item for item in snapshot.items.find([text.strip()]).tolist() if item >= 0]

    def matches(item: int) -> bool:
        described = _plain(f"{ids[item]} {titles[item]}")
        return all(word in described for word in words) and item not in exact

    order = np.argsort(-snapshot.item_events, kind="stable").tolist()
    return list(islice(chain(exact, filter(matches, order)), k))
