"""Where a journal is kept: an SQLite file, or a PostgreSQL database.

A URL may hold a password, and a driver's error may quote it or a person's id. So no message repeats either.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.pool import QueuePool

from asrep.errors import AsrepError, InputError

WAIT_SECONDS = 10  # for a connection, or for another writer
# Whatever the server's defaults, a commit is on disk. A replica that hangs while it has the writers' lock
# must not stop the others for long.
_FOR_A_WRITER = (
    "SELECT set_config('synchronous_commit', 'on', true), "
    f"set_config('lock_timeout', '{WAIT_SECONDS}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{WAIT_SECONDS}s', true)"
)


class JournalError(AsrepError):
    """The journal cannot be read or written for now."""


class Database:
    """Connections to one database, for any thread. Only with `create` is a missing SQLite file made."""

    def __init__(self, source: str | Path, *, create: bool) -> None:
        self.path: Path | None = None
        scheme, is_url, rest = str(source).partition("://")
        if not is_url or scheme == "sqlite":
            self.path = Path(rest[1:] if is_url else source).expanduser().resolve()
            if not (self.path.is_file() or (create and self.path.parent.is_dir() and not self.path.exists())):
                raise InputError(
                    "A journal is an SQLite file or a postgresql:// URL. There is none at that path."
                )
            with _discreet():
                if not self.path.exists():
                    self.path.touch(0o600)
                self._file = self.path.stat().st_ino
            self._engine = sqlalchemy.create_engine(
                "sqlite://", creator=self._open_file, poolclass=QueuePool, max_overflow=-1
            )
        else:
            self._engine = _server(scheme, rest)

    @property
    def name(self) -> str:
        return self.path.name if self.path else "the journal"

    def _open_file(self) -> sqlite3.Connection:
        assert self.path
        uri = f"{self.path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, WAIT_SECONDS, uri=True, check_same_thread=False)
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """A connection on which each statement stands alone."""
        with _discreet(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A connection whose changes are on disk, all or none, when the block ends."""
        with self.connected() as connection:
            if self.path:
                # SQLite would go on writing to a file that was deleted.
                if self.path.stat().st_ino != self._file:
                    raise JournalError("The journal's file was replaced. Restart the server.")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execution_options(isolation_level="READ COMMITTED")
                connection.exec_driver_sql(_FOR_A_WRITER)
            yield connection
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()


def _server(scheme: str, rest: str) -> Engine:
    if scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
        raise InputError("A journal is an SQLite file, or a URL that starts with postgresql://.")
    if find_spec("psycopg") is None:
        raise InputError("For a journal in PostgreSQL, install the extra asrep[postgresql].")
    try:
        url = sqlalchemy.make_url(f"postgresql+psycopg://{rest}")
    except (ArgumentError, ValueError):
        raise InputError(
            "The journal's URL is not like postgresql://user:password@host:port/database."
        ) from None
    limits = {"connect_timeout": str(WAIT_SECONDS), "tcp_user_timeout": str(1000 * WAIT_SECONDS)}
    url = url.set(query={**limits, **url.query})
    return sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT", max_overflow=-1)


@contextmanager
def _discreet() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        said = (
            str(cause)  # SQLite's messages quote no values
            if isinstance(cause, sqlite3.Error)
            else getattr(cause, "strerror", None)
            or (getattr(cause, "sqlstate", None) and type(cause).__name__)
            or "the database cannot be reached, or refused the user or the password"
        )
        raise JournalError(f"The journal is not available: {said}.") from None
