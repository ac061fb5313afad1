import itertools

import pytest
import sqlalchemy
from reading.servers import postgresql

from asrep.live.journal import Journal

_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def database_server():
    with postgresql() as url:
        yield url


@pytest.fixture
def empty_database(database_server):
    """The URL of a schema of its own, which costs less than a database."""
    name = f"shop{next(_NUMBERS)}"
    engine = sqlalchemy.create_engine(database_server.replace("://", "+psycopg://"))
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {name}")
    engine.dispose()
    return f"{database_server}?options=-csearch_path%3D{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def source(request, tmp_path):
    """Where a journal may be made, of each kind."""
    return tmp_path / "shop.db" if request.param == "sqlite" else request.getfixturevalue("empty_database")


@pytest.fixture
def journal(source):
    with Journal(source, create=True) as opened:
        yield opened
