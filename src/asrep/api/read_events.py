"""`asrep.read_events`, which takes a journal as well as the logs that `reading` knows."""

import functools
from typing import Any

from asrep.data.events import Events
from asrep.errors import InputError
from asrep.live.log import is_journal, read_journal
from asrep.reading.log import reader


@functools.wraps(reader.read_events)
def read_events(source: Any, **options: Any) -> Events:
    single = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if not is_journal(single, options):
        return reader.read_events(source, **options)
    events = read_journal(single, **options).events
    if not len(events.items):
        raise InputError(f"The journal {events.name} has no events yet.")
    return events
