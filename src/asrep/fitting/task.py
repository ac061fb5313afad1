"""All that a fit may see."""

from dataclasses import dataclass

from asrep.data.dataset import Dataset
from asrep.evaluation.replay import Replay
from asrep.models.settings import LoopConfig
from asrep.runtime.run import Run
from asrep.scoring.query import Cases

_STOPPING_CASES = 8192
_STOPPING_SCORES = 1 << 27  # so that validating on a large catalogue costs less than the epoch


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Dataset):
    """Training events, and a validation set to choose on. There is no field for a test item."""

    # Requests at the cut-off, or for the last baskets. No empty history among them, and never zero cases.
    validation: Cases | None = None
    replay: Replay | None = None  # the validation period, where it was held out by date; never zero cases
    rare_repeats: bool = False  # `repeats` is on only for a model that learns them, so baselines go without


def stopping_cases(task: Task, config: LoopConfig, run: Run) -> Cases | None:
    """The sample of validation cases that early stopping looks at after each epoch."""
    if task.validation is None or not config.early_stopping:
        return None
    count = min(_STOPPING_CASES, max(_STOPPING_SCORES // task.item_count, 1024))
    return task.validation.sample(count, run.random("stopping cases"))
