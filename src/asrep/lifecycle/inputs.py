"""The catalogue that a training or an update is given."""

from typing import Any

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.errors import InputError
from asrep.reading.catalog.reader import read_catalog
from asrep.runtime.progress import say
from asrep.runtime.run import Run


def given_catalog(source: object, log: Events, run: Run, **options: Any) -> Catalog | None:
    """Read it, if there is one and it is not read yet, with the `options` of `read_catalog`."""
    if source is None and (options.get("table"), options.get("query")) != (None, None):
        raise InputError("--catalog-table and --catalog-query need --catalog with the database's URL.")
    if source is None or isinstance(source, Catalog):
        return source
    catalog = read_catalog(source, log=log, device=run.device, **options)
    for note in catalog.notes if run.progress else ():
        say(note)
    return catalog
