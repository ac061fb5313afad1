"""Checks of the single values that a caller passes: ids, times, numbers and switches."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import cache
from numbers import Integral
from reprlib import repr as brief
from typing import TYPE_CHECKING

import numpy as np

from asrep.data.histories import NO_TIME
from asrep.errors import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Id = str | int
Time = datetime | date | str | float

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def id_of(value: object) -> str:
    """An id as a log is read: trimmed, and a whole number as its digits."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise InputError(f"An id is text or a whole number, not {brief(value)}.")


def list_of(name: str, values: object) -> Iterable[object]:
    """The argument `name`, if it is a list or the like."""
    if isinstance(values, list | tuple):
        return values
    if hasattr(values, "columns"):  # a table yields its columns or their names
        raise InputError(f"{name} must be a list. Of a table, pass one of its columns.")
    # One id on its own would be taken apart into its characters.
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, such as [{brief(values)}].")
    return values


def ids_of(name: str, values: object) -> list[str]:
    """The ids of the argument `name`."""
    return [id_of(value) for value in list_of(name, values)]


def whole_number(name: str, value: object, least: int) -> int:
    """`value`, if it is a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {brief(value)}.")
    return int(value)


def switch(name: str, value: object) -> bool | None:
    """`value`, if it is true, false or None. Text such as "no" would count as true."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral | np.bool_) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {brief(value)}.")


@cache
def _datetimes() -> "TypeAdapter[datetime]":
    from pydantic import TypeAdapter  # slow to import, and `--help` reads this module

    return TypeAdapter(datetime)


def time_of(value: object) -> int:
    """A time in nanoseconds since 1970, or NO_TIME for None."""
    if value is None:
        return NO_TIME
    try:
        moment = _datetimes().validate_python(str(value) if isinstance(value, np.generic) else value)
    except ValueError:
        raise InputError(
            f"The time {brief(value)} is neither ISO 8601, such as 2024-05-17T09:30:00Z, nor Unix seconds "
            "or milliseconds."
        ) from None
    # Any two of these times differ by less than the largest 64-bit count of nanoseconds.
    if not 1900 <= moment.year < 2190:
        raise InputError(f"The time {brief(value)} is outside the years 1900 to 2189.")
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND * 1000
