"""A request as a caller writes it, checked and put into one form."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from reprlib import repr as brief

import numpy as np
from pydantic import TypeAdapter, ValidationError

from asrep.answering.answers import StoredEvent
from asrep.answering.rules import Filter, Rules, rules_of, switch, whole_number
from asrep.data.histories import NO_TIME
from asrep.errors import InputError

Id = str | int
Time = datetime | date | str | float
Entry = Id | tuple[Id, Time | None] | Mapping[str, object] | StoredEvent

_DATETIME = TypeAdapter(datetime)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(slots=True)
class Request:
    """One question, in the caller's own ids."""

    items: list[str]  # of the history
    times: list[int]  # for each item; NO_TIME where none was given
    types: list[str]  # for each item; "" where none was given
    user: str | None = None
    k: int = 10
    at: int = NO_TIME
    allow: list[str] | None = None
    deny: list[str] | None = None
    repeats: bool | None = None  # None is the model's own setting
    rules: Rules | None = None
    explain: bool = False
    exact: bool = False


def request_of(
    history: Iterable[Entry] = (),
    *,
    user: Id | None = None,
    k: int = 10,
    at: Time | None = None,
    allow: Iterable[Id] | None = None,
    deny: Iterable[Id] | None = None,
    repeats: bool | None = None,
    filter: Filter | None = None,
    max_per: Mapping[str, int] | None = None,
    max_repeats: int | None = None,
    explain: bool = False,
    exact: bool = False,
) -> Request:
    """See `Recommender.recommend`."""
    _require_list("history", history)
    events = [(entry.strip(), NO_TIME, "") if isinstance(entry, str) else _event(entry) for entry in history]
    return Request(
        [event[0] for event in events],
        [event[1] for event in events],
        [event[2] for event in events],
        None if user is None else id_of(user),
        whole_number("k", k, 1),
        _time_of(at),
        None if allow is None else ids_of("allow", allow),
        None if deny is None else ids_of("deny", deny),
        switch("repeats", repeats),
        rules_of(filter, max_per, max_repeats),
        bool(switch("explain", explain)),
        bool(switch("exact", exact)),
    )


def id_of(value: object) -> str:
    """As a log is read: trimmed, and a whole number as its digits."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise InputError(f"An id is text or a whole number, not {brief(value)}.")


def _require_list(name: str, values: object) -> None:
    if hasattr(values, "columns"):  # a table yields its columns or their names
        raise InputError(f"{name} must be a list. Of a table, pass one of its columns.")
    # One id on its own would be taken apart into its characters.
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, such as [{brief(values)}].")


def ids_of(name: str, values: Iterable[Id]) -> list[str]:
    """The ids of the argument `name`."""
    _require_list(name, values)
    return [id_of(value) for value in values]


def _event(entry: object) -> tuple[str, int, str]:
    match entry:
        case (item, time):
            return id_of(item), _time_of(time), ""
        case {"item": item, **others} if "time" in others or others.keys() <= {"type"}:
            kind = others.get("type")
            return id_of(item), _time_of(others.get("time")), "" if kind is None else id_of(kind)
        case StoredEvent():
            return entry.item, _time_of(entry.time), entry.type or ""
        case Mapping() | tuple() | list():
            raise InputError(
                "A history entry is an id, (id, time) or {'item': id, 'time': time, 'type': type}, not "
                f"{brief(entry)}."
            )
    return id_of(entry), NO_TIME, ""


def _time_of(value: object) -> int:
    if value is None:
        return NO_TIME
    try:
        moment = _DATETIME.validate_python(str(value) if isinstance(value, np.generic) else value)
    except ValidationError:
        raise InputError(
            f"The time {brief(value)} is neither ISO 8601, such as 2024-05-17T09:30:00Z, nor Unix seconds "
            "or milliseconds."
        ) from None
    # Any two of these times differ by less than the largest 64-bit count of nanoseconds.
    if not 1900 <= moment.year < 2190:
        raise InputError(f"The time {brief(value)} is outside the years 1900 to 2189.")
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND * 1000
