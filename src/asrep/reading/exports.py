"""Earlier exports of lists, read back as pairs of a subject and an item."""

from collections import defaultdict
from collections.abc import Iterable

from asrep.errors import InputError
from asrep.reading.sources.column_names import ITEM, USER, match_names, name_tiers
from asrep.reading.sources.opening import open_tables
from asrep.reading.sources.table import EmptyFileError, ReadOptions, listed, open_session, reading, trimmed


def read_pairs(sources: Iterable[object], subject: str) -> dict[str, list[str]]:
    """The items of each subject in these files or tables. `subject` is "user", or the name of its column."""
    tiers, pairs = (
        (USER if subject == "user" else name_tiers(subject), ITEM),
        defaultdict[str, list[str]](list),
    )
    options = ReadOptions(named=lambda row: sum(bool(match_names(row, names)) for names in tiers))
    for source in sources:
        with open_session() as session:
            try:
                tables = list(open_tables(session, source, options))
            except EmptyFileError:
                continue
            for table in tables:
                found = [match_names(list(table.columns), names) for names in tiers]
                if not table.headed or any(len(names) != 1 for names in found):
                    raise InputError(
                        f"{table.name} needs one column named {subject!r} and one named 'item', as an export "
                        f"has. Its columns: {listed(list(table.columns))}."
                    )
                who, item = (trimmed(table.columns[names[0]]) for names in found)
                query = (
                    f"SELECT {who}, list(DISTINCT {item}) FROM {table.source} WHERE {item} <> '' GROUP BY 1"
                )
                with reading(table.name):
                    rows = session.rows(query)
                for name, items in rows:
                    for spelling in _spellings([name or ""]):
                        pairs[spelling] += _spellings(items)
    return pairs


def _spellings(ids: list[str]) -> list[str]:
    """The ids, also without the apostrophe that keeps a spreadsheet from running one as a formula."""
    return ids + [name[1:] for name in ids if name.startswith("'")]
