"""The rules `max_per` and `max_repeats`, which limit how many items of one kind a list holds."""

import re
from typing import TYPE_CHECKING

from asrep.answering.arguments import whole_number
from asrep.answering.constraints import Constraints
from asrep.answering.rules.base import Rule, by_column
from asrep.data.attributes import NumberAttribute
from asrep.errors import InputError

if TYPE_CHECKING:
    from asrep.answering.engine import Engine


class MaxPer(Rule):
    name, description = "max_per", "By catalogue column, the most items of the list that share a value."
    json_type, flag = dict[str, int], "COLUMN=N"

    def __init__(self, value: object) -> None:
        given = by_column(self.name, value, '{"category": 2}').items()
        self.most = {column: whole_number("A limit in max_per", limit, 1) for column, limit in given}
        self.columns, self.cost = self.most, len(self.most) / 4

    @classmethod
    def from_flags(cls, texts: list[str]) -> object:
        limits = {}
        for text in texts:
            if not (match := re.fullmatch(r"(.+)=\s*([0-9]{1,9})\s*", text)):
                raise InputError(f"--max-per takes COLUMN=N, such as category=2, not {text!r}.")
            limits[match[1].strip()] = int(match[2])
        return limits

    def apply(self, constraints: Constraints, engine: "Engine") -> None:
        for name, limit in self.most.items():
            column = engine.column(name)
            constraints.caps.append(
                (column.as_text if isinstance(column, NumberAttribute) else column, limit)
            )


class MaxRepeats(Rule):
    name, description = "max_repeats", "The most items of the list that come from the history."
    json_type, limits, flag = int, {"ge": 0}, "N"

    def __init__(self, value: object) -> None:
        self.most = whole_number(self.name, value, 0)

    def apply(self, constraints: Constraints, engine: "Engine") -> None:
        constraints.max_repeats = self.most
