"""A file of Segment's tracking messages as a table of events."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from asrep.reading.log.columns import ColumnOptions
from asrep.reading.log.segment import Row, rows_of
from asrep.reading.sources.column_names import normalised
from asrep.reading.sources.records import JsonTable, open_json
from asrep.reading.sources.table import ReadOptions, Session, Table, mostly, reading, shown

_CALLS = {"track", "identify", "alias", "page", "screen", "group"}
# The fields of a row, under Segment's own names.
_COLUMNS = {
    "user": "userId",
    "visitor": "anonymousId",
    "item": "product_id",
    "time": "timestamp",
    "type": "event",
    "quantity": "quantity",
    "value": "value",
    "order": "order_id",
}


def with_segment_rows(session: Session, tables: Iterable[Table], wanted: ColumnOptions) -> Iterator[Table]:
    """The tables, of which those of Segment's messages get a row for each product event.

    With another item column named, such as `properties.song_id`, the messages are plain JSON.
    """
    converter = _Converter(session)
    for table in tables:
        usual = wanted.item is None or normalised(str(wanted.item)) == "productid"
        yield converter.table(table) if usual and isinstance(table, JsonTable) else table


class _Converter:
    """Remembers the messages and orders of earlier files."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: set[str] = set()
        self._orders: dict[str, list[Row]] = {}

    def table(self, table: JsonTable) -> Table:
        if "type" not in table.columns or not table.columns.keys() & {"userId", "anonymousId"}:
            return table
        if not mostly(lambda call: call.lower() in _CALLS, self._session.sample(table)["type"]):
            return table
        path, skipped, events = self._session.new_file(), Counter[str](), 0
        with reading(table.name), path.open("w") as file:
            objects = self._session.database.execute(f"SELECT json(json) FROM {table.objects}")
            for (text,) in chain.from_iterable(iter(lambda: objects.fetchmany(10_000), [])):
                message = parsed if isinstance(parsed := json.loads(text), dict) else {}
                # A message without rows becomes one without an item, so that it is counted as dropped.
                for row in self._rows(message, skipped) or [{}]:
                    events += "item" in row
                    fields = {column: row.get(field) for field, column in _COLUMNS.items()}
                    print(json.dumps(message | fields), file=file)
        if not events and not self._seen:
            return table
        notes = [f"{table.name} was read as Segment's messages."]
        if skipped:
            counts = "; ".join(f"{name}: {count:,}" for name, count in skipped.most_common(10))
            notes[0] += f" These gave no event: {counts}."
        rows = open_json(self._session, path, table.name, ReadOptions(named=lambda names: 0, log=True))
        return replace(rows, notes=tuple(notes))

    def _rows(self, message: Row, skipped: Counter[str]) -> list[Row]:
        rows = rows_of(message, order_lines=lambda order: self._orders.get(order, ()))
        if not rows:
            skipped[shown(str(message.get("event") or message.get("type")))] += 1
        elif rows[0].get("id") in self._seen:
            skipped["sent again"] += 1
            return []
        self._seen.update(row["id"] for row in rows[:1] if "id" in row)
        if rows and "order" in rows[0] and rows[0]["quantity"] > 0:
            self._orders[rows[0]["order"]] = rows
        return rows
