"""The switches `explain` and `exact`."""

from typing import TYPE_CHECKING

from asrep.answering.arguments import switch
from asrep.answering.constraints import Constraints
from asrep.answering.rules.base import Rule

if TYPE_CHECKING:
    from asrep.answering.engine import Engine


class _Switch(Rule):
    """Sets the field of `Constraints` that has its name."""

    json_type, default = bool, False

    def __init__(self, value: object) -> None:
        self.on = bool(switch(self.name, value))

    def apply(self, constraints: Constraints, engine: "Engine") -> None:
        setattr(constraints, self.name, self.on)


class Explain(_Switch):
    name, description = "explain", "Give each item its reason, and the items of the history behind that."


class Exact(_Switch):
    name, description = "exact", "Score every item, even where a large catalogue has an index."
