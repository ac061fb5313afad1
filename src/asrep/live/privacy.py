"""All that a journal holds of a person, forgetting it, and expiring what is old."""

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, func, select

from asrep.data.histories import NO_TIME, iso_time
from asrep.errors import JournalError
from asrep.live.database import insert, rows_with
from asrep.live.journal import Journal
from asrep.live.people import earlier_keys
from asrep.live.tables import entries, events, experiments, forgotten, head, item_changes, lists, logins
from asrep.snapshot import user_digest

_PERSONAL = {"events": events, "experiments": entries, "lists": lists}


def stored_of(journal: Journal, user: str) -> dict[str, list[dict[str, Any]]]:
    """The user's `visitors`, `events`, `experiments` and `lists`, oldest first, as JSON values."""
    with journal.database.connected() as connection:
        keys = [user, *earlier_keys(connection, [user])]
        queries = {
            "visitors": select(*logins.c["visitor", "time", "first"]).where(logins.c.user == user),
            **{name: select(table).where(table.c.person.in_(keys)) for name, table in _PERSONAL.items()},
        }
        return {
            name: [_plain(dict(row)) for row in connection.execute(query.order_by("time")).mappings()]
            for name, query in queries.items()
        }


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    row["time"] = None if row["time"] == NO_TIME else iso_time(row["time"])
    if "listed" in row:
        row["items"] = json.loads(row.pop("listed"))
    return {name: value for name, value in row.items() if name not in ("position", "person")}


def forget(journal: Journal, users: Collection[str]) -> list[str]:
    """Delete these users with their visitors, and keep their later events out. `wipe` must follow.

    Returns the keys that a model must forget too: the users' ids, and their visitors' from before any login.
    """
    with journal.writing() as (connection, _):
        keys = list(dict.fromkeys([*users, *earlier_keys(connection, users)]))
        for key in keys:
            for table in _PERSONAL.values():
                connection.execute(table.delete().where(table.c.person == key))
            connection.execute(logins.update().where(logins.c.user == key).values(user=None, visitor=None))
        digests = set(map(user_digest, keys))
        digests -= {digest for (digest,) in rows_with(connection, forgotten.c.digest, digests)}
        moved = head.update().values(position=head.c.position + len(digests)).returning(head.c.position)
        end = connection.execute(moved).scalar_one()
        insert(connection, forgotten, list(enumerate(sorted(digests), end - len(digests) + 1)))
    return keys


def wipe(journal: Journal) -> None:
    """Write the tables afresh, since deleted rows stay readable in a database's free space and its log."""
    with journal.database.connected() as connection:
        if not journal.database.path:
            names = ", ".join(table.name for table in (*_PERSONAL.values(), logins))
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {names}")
            return
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
            raise JournalError(
                "Another program is reading the journal, so its files were not wiped. Try again."
            )


def expire(journal: Journal, before: int, held: int) -> dict[str, int]:
    """Delete what is older than the time `before`, and return the number of events and of lists.

    Events and items' changes go only up to the position `held`. An experiment goes once its last entry is
    that old. Until then, all that has happened since its first entry stays.
    """
    with journal.writing() as (connection, _):
        before = _expire_experiments(connection, before)
        counts = {"lists": connection.execute(lists.delete().where(lists.c.time < before)).rowcount}
        last = connection.execute(select(head.c.expired)).scalar_one()
        for name, table in ("events", events), ("item changes", item_changes):
            old = (table.c.position <= held) & (table.c.time < before)
            last = max(last, connection.execute(select(func.max(table.c.position)).where(old)).scalar() or 0)
            counts[name] = connection.execute(table.delete().where(old)).rowcount
        connection.execute(head.update().values(expired=last))
    return counts


def _expire_experiments(connection: Connection, before: int) -> int:
    """Returns the time from which the others need their events, or else `before`."""
    spans = select(entries.c.experiment, func.min(entries.c.time), func.max(entries.c.time))
    needed = before
    for name, first, last in connection.execute(spans.group_by(entries.c.experiment)).all():
        if last < before:
            connection.execute(entries.delete().where(entries.c.experiment == name))
            connection.execute(experiments.delete().where(experiments.c.name == name))
        else:
            needed = min(needed, first)
    return needed
