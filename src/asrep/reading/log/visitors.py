"""Rows that have a visitor's id but no user, as a tracker writes them before a login."""

from asrep.data.visitors import VISITOR
from asrep.reading.log.ids import PLACEHOLDER, Ids
from asrep.reading.sources.numbers import matches
from asrep.reading.sources.table import Session, literal, shown, trimmed
from asrep.reading.sources.times import Times


def name_visitors(session: Session, nobody: str) -> None:
    """In the table `log`, put the visitor's key where the user is empty or matches the pattern `nobody`."""
    user, visitor = trimmed("u"), trimmed("v")
    missing = f"{user} IS NULL OR {matches(user, nobody)}"
    session.run(
        f"UPDATE log SET u = {literal(VISITOR)} || {visitor} "
        f"WHERE CASE WHEN {missing} THEN NOT {matches(visitor, PLACEHOLDER)} END"
    )


def join_visitors(session: Session, users: Ids, times: Times | None, label: str) -> list[str]:
    """Give each anonymous row to whoever last logged in as its visitor, or else first did. Returns notes.

    A row with both ids is a login. So two customers who share a computer are never merged.
    """
    rows = session.register({"owner": users.numbers, "time": times.values if times else users.numbers * 0})
    visitor, anonymous = trimmed("v"), f"starts_with(u, {literal(VISITOR)})"
    places, owners, joined = session.arrays(
        "SELECT place, coalesce(last_value(login IGNORE NULLS) OVER so_far, "
        "first_value(login IGNORE NULLS) OVER whole, owner), count(login) OVER whole > 0 FROM ("
        f"SELECT log.rowid AS place, {visitor} AS visitor, time, owner, "
        f"if({anonymous}, NULL, owner) AS login "
        f"FROM log POSITIONAL JOIN {rows} WHERE {visitor} IN (SELECT {visitor} FROM log WHERE {anonymous})) "
        f"WINDOW visits AS (PARTITION BY visitor ORDER BY time, {'login NULLS LAST' if times else 'place'}), "
        "so_far AS (visits ROWS UNBOUNDED PRECEDING), "
        "whole AS (visits ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) QUALIFY login IS NULL"
    )
    session.database.unregister(rows)
    users.numbers[places] = owners
    note = (
        f"{len(places):,} rows without a user went by {shown(label)}: {joined.sum():,} belong to a user who "
        "logged in there, and the others to anonymous visitors."
    )
    return [note] if len(places) else []
