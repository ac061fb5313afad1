"""All that a fit may see."""

from dataclasses import dataclass

from asrep.data.dataset import Dataset
from asrep.evaluation.replay import Replay
from asrep.scoring.query import Cases


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Dataset):
    """Training events, and a validation set to choose on. There is no field for a test item."""

    # Requests at the cut-off, or for the last baskets. No empty history among them, and never zero cases.
    validation: Cases | None = None
    replay: Replay | None = None  # the validation period, where it was held out by date; never zero cases
    rare_repeats: bool = False  # `repeats` is on only for a model that learns them, so baselines go without
