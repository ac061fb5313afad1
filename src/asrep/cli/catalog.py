"""The catalogue that a command's options name."""

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.errors import InputError
from asrep.reading.catalog.reader import read_catalog
from asrep.runtime.progress import say


def check_catalog_options(source: str | None, table: str | None, query: str | None) -> None:
    """Refuse a table or a query without a database."""
    if not source and (table is not None or query is not None):
        raise InputError("--catalog-table and --catalog-query need --catalog with the database's URL.")


def given_catalog(
    source: str | None,
    table: str | None,
    query: str | None,
    text_model: str | None,
    log: Events,
    device: object,
) -> Catalog | None:
    """Read --catalog, if it was given, and print the notes on it."""
    check_catalog_options(source, table, query)
    if not source:
        return None
    catalog = read_catalog(source, table=table, query=query, text_model=text_model, log=log, device=device)
    for note in catalog.notes:
        say(note)
    return catalog
