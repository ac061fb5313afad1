"""Fitting `sasrec` and `bert4rec`, and the two networks of ASReP."""

from dataclasses import dataclass, replace

import numpy as np

from asrep.fitting.base import Fitter
from asrep.fitting.task import Task, stopping_cases
from asrep.models.priors import Reverse, commonest
from asrep.models.sasrec import SASRec, architecture_of
from asrep.models.settings import NetworkConfig, update_epochs
from asrep.nn.memory import network_needs, require_memory
from asrep.nn.objectives import Objective
from asrep.nn.stages import encoder_of, load_weights, new_network, train_stage
from asrep.runtime.run import Run
from asrep.scoring.encoder import Encoder
from asrep.scoring.query import Cases, Query


@dataclass(frozen=True)
class SequenceFitter(Fitter[SASRec]):
    """Trains one transformer, from random weights or from those of `start`."""

    kind: type[SASRec] = SASRec
    stage: str = "training"
    start: Encoder | None = None

    def _trained(
        self, task: Task, config: NetworkConfig, run: Run, epochs: int, start: Encoder | None
    ) -> SASRec:
        require_memory(network_needs(task.histories, task.item_count, config), run.device)
        both_ways = self.kind.bidirectional
        network = new_network(architecture_of(config, bidirectional=both_ways), task.item_count, config, run)
        if start is not None:
            load_weights(network, start.weights)
        mask_rate = getattr(config, "mask_rate", 0.0) if both_ways else 0.0
        objective = Objective(task.histories, mask_rate, target_types=task.target_types)
        cases = stopping_cases(task, config, run)
        result = train_stage(self.stage, network, objective, cases, task.repeats, config.lasting(epochs), run)
        model = self.kind(config, encoder_of(network), result.epochs)
        model.record = result.record
        return model

    def fit(self, task: Task, config: NetworkConfig, run: Run) -> SASRec:
        return self._trained(task, config, run, config.epochs, self.start)

    def refit(self, model: SASRec, task: Task, run: Run) -> SASRec:
        return self._trained(task, model.config, run, model.epochs, self.start)

    def update(self, model: SASRec, task: Task, run: Run) -> SASRec:
        updated = self._trained(task, model.config, run, update_epochs(model.epochs), model.encoder)
        updated.epochs = model.epochs
        return updated


def backward_cases(cases: Cases | None, item_count: int) -> Cases | None:
    """Cases for a reverse network: from the held-out basket, the last basket of the history before it.

    That step is not in the training events in either direction, so no more events need be held out.
    """
    if cases is None:
        return None
    later, histories = cases.targets.keep(cases.targets.items < item_count), cases.query.histories
    backward = Cases(Query.of(later), histories.keep(histories.ages == 0).distinct())
    rows = np.flatnonzero(later.lengths)
    return backward.take(rows) if len(rows) else None


@dataclass(frozen=True)
class ReverseFitter(SequenceFitter):
    """Trains on reversed histories (section 3.1)."""

    kind: type[SASRec] = Reverse
    stage: str = "reverse pre-training"

    def _trained(
        self, task: Task, config: NetworkConfig, run: Run, epochs: int, start: Encoder | None
    ) -> SASRec:
        validation = backward_cases(task.validation, task.item_count)
        backward = replace(task, histories=task.histories.reversed(), validation=validation, target_types=())
        model = super()._trained(backward, config, run, epochs, start)
        assert isinstance(model, Reverse)
        return model.proposing(commonest(task.histories, task.item_count))
