"""What every rule declares."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any, ClassVar

from asrep.answering.constraints import Constraints
from asrep.errors import InputError

if TYPE_CHECKING:
    from asrep.answering.engine import Engine

MAX_COLUMNS = 20  # that one rule names


class Rule(ABC):
    """One field of a request. The constructor checks a caller's value, and `apply` binds it to a model."""

    name: ClassVar[str]
    description: ClassVar[str]
    json_type: ClassVar[object]  # of its value over HTTP
    default: ClassVar[bool | None] = None  # False makes it a switch
    limits: ClassVar[Mapping[str, Any]] = {}  # over HTTP, as arguments of pydantic's `Field`
    flag: ClassVar[str | None] = None  # what its flag takes, such as COLUMN=N; None where it has no value
    flag_help: ClassVar[str] = ""  # where `description` does not suit the flag

    # For the server's estimate of a request's cost: the work that it adds, where a plain request is 1, and
    # the catalogue's columns that it reads.
    cost: float = 0
    columns: Collection[str] = ()

    @abstractmethod
    def __init__(self, value: object) -> None: ...

    @classmethod
    def from_flags(cls, texts: list[str]) -> object:
        """The value that one or more uses of its flag stand for. By default, a whole number."""
        return int(texts[-1]) if texts[-1].strip().isdecimal() else texts[-1]

    @abstractmethod
    def apply(self, constraints: Constraints, engine: "Engine") -> None:
        """Add what it asks of the list to `constraints`."""


def by_column(name: str, given: object, example: str) -> Mapping[str, object]:
    """The value of the rule `name`, if it maps the catalogue's columns to something."""
    if not isinstance(given, dict | Mapping) or not all(isinstance(column, str) for column in given):
        raise InputError(
            f"{name} maps the catalogue's columns to values, such as {example}, not {brief(given)}."
        )
    if len(given) > MAX_COLUMNS:
        raise InputError(f"{name} may name at most {MAX_COLUMNS} columns, not {len(given):,}.")
    return given
