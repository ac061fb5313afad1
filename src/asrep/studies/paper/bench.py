"""Fits and scores on one leave-one-out split, keeping each result in a folder as it comes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from asrep.data.events import Events
from asrep.data.items import Items
from asrep.evaluation.case_results import CaseResults, score_cases
from asrep.evaluation.folds import Fold, last_folds
from asrep.evaluation.metrics import PerRequest
from asrep.fitting.registry import fitter_of
from asrep.fitting.task import Task
from asrep.models.base import Model
from asrep.models.choice import Choice
from asrep.nn.checkpoints import Checkpoint
from asrep.runtime.caching import cached_property
from asrep.runtime.progress import say
from asrep.runtime.run import Run
from asrep.studies.paper.published import METRICS

FULL = "full ndcg@10"


@dataclass(frozen=True, eq=False)
class Result:
    """What one experiment measured."""

    users: Mapping[str, PerRequest]  # by measure: the paper's three, and FULL
    facts: Mapping[str, Any]  # JSON values

    @classmethod
    def of(cls, outcomes: CaseResults, model: Model, **facts: object) -> "Result":
        epochs = {epoch.stage: epoch.epoch for epoch in model.record}
        users = {**{name: outcomes.sampled[name] for name in METRICS}, FULL: outcomes.full["ndcg@10"]}
        return cls(users, {"epochs": epochs, **facts})


class Bench:
    """Runs experiments on one split. Through the run's checkpoints, models train a shared stage once."""

    def __init__(self, events: Events, run: Run) -> None:
        folds = last_folds(events)
        assert folds.validation is not None
        self.events, self.run, self.validation, self.test = events, run, folds.validation, folds.test

    @cached_property
    def task(self) -> Task:
        fold = self.validation
        return Task(histories=fold.histories, items=Items.of(fold.items), validation=fold.cases)

    def fitted(self, choice: Choice) -> Model:
        model: Model = fitter_of(choice.name).fit(self.task, choice.config, self.run)
        return model

    def kept(self, name: str, depends_on: object, compute: Callable[[], Result]) -> Result:
        """The stored result of this name, if it was made from the same things."""
        checkpoint = Checkpoint(self.run, name, self.events.histories, depends_on)
        if saved := checkpoint.load():
            return Result({key: values.numpy() for key, values in saved[0]["users"].items()}, saved[1])
        result = compute()
        users = {key: torch.from_numpy(np.ascontiguousarray(v)) for key, v in result.users.items()}
        checkpoint.save({"users": users}, result.facts)
        return result

    def scored(self, choice: Choice, fold: Fold) -> Result:
        """On `self.validation` to choose, or on `self.test` once the choice is final."""
        part = "test" if fold is self.test else "validation"

        def compute() -> Result:
            if self.run.progress:
                say(f"Fitting {choice.name}, to score it on the {part} items.")
            model = self.fitted(choice)
            return Result.of(score_cases(model, None, fold.cases, repeats=False, seed=self.run.seed), model)

        return self.kept(f"{part} {choice.name}", choice.config.model_dump(), compute)
