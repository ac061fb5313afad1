"""What all the models of one comparison share: the folds, the catalogue and the rule on repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asrep.data.catalog import Catalog
from asrep.data.events import Events
from asrep.data.histories import Ints
from asrep.data.summary import require_learnable
from asrep.errors import InputError
from asrep.evaluation.cutoffs import Cutoff
from asrep.evaluation.folds import Folds, last_folds, splits_by_date, time_folds
from asrep.fitting.procedure import Procedure
from asrep.models.base import Model
from asrep.models.choice import Choice
from asrep.runtime.run import Run
from asrep.snapshot import Snapshot


@dataclass(frozen=True)
class Splitting:
    """How the user asked for the log to be split. See `evaluate`."""

    split: str | None = None
    test_cutoff: Cutoff | None = None
    validation_cutoff: Cutoff | None = None
    rolling: int = 1


USUAL = Splitting()


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """The folds of a comparison, and how models are fitted on them."""

    events: Events
    split: str
    periods: Sequence[Folds]  # oldest cut-off first
    procedure: Procedure
    saved: Snapshot | None = None  # a shipped model, which is scored as it is
    lists: Ints | None = None  # [cases, places] another recommender's, for the one test fold's `everyone`

    @property
    def repeats(self) -> bool:
        return self.procedure.repeats

    def fit(self, choice: Choice, folds: Folds, run: Run) -> tuple[Model, Model]:
        """The model that validation chose, and the one to test: the same, unless the protocol refits it."""
        return self.procedure.choose_then_refit(choice, folds.validation, folds.test, run, refit=folds.refit)


def plan_for(
    events: Events,
    splitting: Splitting = USUAL,
    *,
    catalog: Catalog | None = None,
    repeats: bool | None = None,
) -> Plan:
    """Split the log. What is not given follows from the kind of log and from its training events."""
    events = events.unfiltered or events
    require_learnable(events)
    dated = replace(splitting, split=None) != USUAL
    split = splitting.split or ("time" if dated or splits_by_date(events) else "last")
    items = catalog.items if catalog else None
    if split == "time":
        periods = time_folds(
            events,
            items,
            test_cutoff=splitting.test_cutoff,
            validation_cutoff=splitting.validation_cutoff,
            rolling=splitting.rolling,
        )
    elif split != "last":
        raise InputError(f"The split must be 'last' or 'time', not {split!r}.")
    elif dated:
        raise InputError("Cut-offs, rolling or not, need --split time, not last.")
    else:
        periods = [last_folds(events, items)]
    # The repeat rate of the whole log would let test items decide on repeats, and so on what the models
    # learn.
    procedure = Procedure.of(replace(events, histories=periods[0].test.histories), catalog, repeats)
    return Plan(events=events, split=split, periods=periods, procedure=procedure)
