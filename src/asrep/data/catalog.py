"""What is known of the items apart from their events."""

from dataclasses import dataclass

import duckdb

from asrep.data.histories import Floats
from asrep.data.vocabulary import Vocabulary

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True, eq=False)
class Catalog:
    items: Vocabulary
    titles: tuple[str, ...]

    def vectors_for(self, items: Vocabulary) -> Floats | None:
        return None


def read_catalog(source: object, *, text_model: str = TEXT_MODEL) -> Catalog:
    rows = duckdb.connect().read_csv(str(source), all_varchar=True).fetchall()
    return Catalog(Vocabulary(tuple(row[0] for row in rows)), tuple(row[1] or "" for row in rows))
