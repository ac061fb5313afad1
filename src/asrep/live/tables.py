"""The journal's tables. They are stored data: a change to them needs a new `VERSION` and a migration.

Times are nanoseconds since 1970 in UTC. A `person` is a user's id, or `visitor_key` of an anonymous visitor.
A `position` comes from one counter for all tables, and rows become visible in its order.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

VERSION = 1

metadata = MetaData()


def _position() -> Column[int]:
    # In SQLite, only an INTEGER key is the row's own number, and needs no index.
    return Column(
        "position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    )


# One row. Every writer updates it first, which makes writers take turns.
head = Table(
    "asrep_journal",
    metadata,
    Column("version", Integer, nullable=False),
    Column("id", Text, nullable=False),  # tells this journal's positions from another's
    Column("position", BigInteger, nullable=False),  # the last one given out
    Column("expired", BigInteger, nullable=False),  # the last position that expiry has removed
)

events = Table(
    "asrep_events",
    metadata,
    _position(),
    Column("person", Text, nullable=False),
    Column("item", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("type", Text),
    Column("quantity", Double),
    Column("value", Double),
    Column("order", Text),
    Column("id", Text),
    Index("asrep_events_by_person", "person", "position"),
)
for _column in events.c.id, events.c.order:
    Index(
        f"asrep_events_by_{_column.name}",
        _column,
        unique=_column is events.c.id,
        sqlite_where=_column.is_not(None),
        postgresql_where=_column.is_not(None),
    )

# From `time` on, the visitor is that user. Forgetting the user empties `visitor` and `user`.
logins = Table(
    "asrep_logins",
    metadata,
    _position(),
    Column("digest", Text, nullable=False, index=True),  # of the visitor's key
    Column("visitor", Text),
    Column("user", Text, index=True),
    Column("time", BigInteger, nullable=False),
    Column("first", Boolean, nullable=False),  # if so, the user has the visitor's anonymous events
)

item_changes = Table(
    "asrep_item_changes",
    metadata,
    _position(),
    Column("item", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("cells", Text, nullable=False),  # a JSON object, by column
)

forgotten = Table(
    "asrep_forgotten", metadata, _position(), Column("digest", Text, nullable=False, unique=True)
)

experiments = Table(
    "asrep_experiments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("started", BigInteger, nullable=False),
    Column("definition", Text, nullable=False),  # JSON
)

# When a person first entered an experiment, and in which arm.
entries = Table(
    "asrep_entries",
    metadata,
    Column("person", Text, primary_key=True),
    Column("experiment", Text, primary_key=True),
    Column("arm", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
)

lists = Table(
    "asrep_lists",
    metadata,
    Column("person", Text, index=True),
    Column("time", BigInteger, nullable=False),
    Column("shelf", Text, nullable=False),
    Column("experiment", Text),
    Column("arm", Text),
    Column("model", Text),  # its id
    Column("listed", Text, nullable=False),  # a JSON list of items' ids
    Column("catalogue", Integer),  # the number of items that the model had
)
