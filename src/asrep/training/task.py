"""All that a fit may see."""

from dataclasses import dataclass

from asrep.data.histories import Floats, Histories
from asrep.scoring.query import Cases


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """Training events and validation cases. There is no field for a test item."""

    histories: Histories  # one row a user, in the log's order; a row may be empty
    item_count: int  # the catalogue; an item of it may have no events
    repeats: bool = False  # whether an item of a history may be recommended again
    validation: Cases | None = None  # no empty history among them, and never zero cases
    content: Floats | None = None  # [items, features] from a catalogue; zeros where an item has none
