"""Fitting ASReP and the paper's variants of it: a generator, its priors, and then a forward network."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch

from asrep.data.histories import Histories
from asrep.fitting.base import Fitter
from asrep.fitting.sequence import SequenceFitter
from asrep.fitting.task import Task, stopping_cases
from asrep.models.asrep import ASReP, forward_type
from asrep.models.base import Model
from asrep.models.priors import PriorsConfig, Reverse, prior_counts
from asrep.nn.checkpoints import Checkpoint
from asrep.runtime import workers
from asrep.runtime.progress import bar, part
from asrep.runtime.run import Run


@dataclass(frozen=True)
class ASRePFitter(Fitter[ASReP]):
    kind: type[ASReP]
    generator: Fitter[Any]
    fine_tunes: bool  # whether the forward network starts from the generator's weights (section 3.3)

    def _forward(self, generator: Model, config: PriorsConfig) -> SequenceFitter:
        start = generator.encoder if self.fine_tunes and isinstance(generator, Reverse) else None
        return SequenceFitter(forward_type(config), "fine-tuning", start)

    def _priors(self, generator: Model, histories: Histories, config: PriorsConfig, run: Run) -> Histories:
        counts = prior_counts(histories.lengths, config)
        checkpoint = Checkpoint(run, "priors", generator.state(), histories, counts)
        if saved := checkpoint.load():
            arrays = saved[0]["priors"]
            return Histories.of_items(arrays["items"].numpy(), arrays["lengths"].numpy())
        with bar("generating priors", int(counts.sum()) // workers.count(), shown=run.progress) as advance:
            shares = workers.sharded(
                len(histories),
                lambda rows: self.kind.generate(generator, histories.take(rows), counts[rows], advance),
            )
        priors = reduce(Histories.stacked, shares)
        arrays = {"items": torch.from_numpy(priors.items), "lengths": torch.from_numpy(priors.lengths)}
        checkpoint.save({"priors": arrays}, {})
        return priors

    def augmented(self, generator: Model, task: Task, config: PriorsConfig, run: Run) -> Task:
        """The task with priors. The generator reads only a history, so no held-out item shapes one."""
        cases = stopping_cases(task, config, run)
        if cases is not None:
            priors = self._priors(generator, cases.query.histories, config, run)
            cases = replace(cases, query=replace(cases.query, priors=priors))
        histories = self._priors(generator, task.histories, config, run).followed_by(task.histories)
        return replace(task, histories=histories, validation=cases)

    def fit(self, task: Task, config: PriorsConfig, run: Run) -> ASReP:
        with part(0.45):
            generator = self.generator.fit(task, self.kind.generator_config(config), run)
        augmented = self.augmented(generator, task, config, run)
        tuning = config.lasting(config.tuning_epochs or config.epochs)
        with part(0.55):
            return self.kind(config, generator, self._forward(generator, config).fit(augmented, tuning, run))

    def refit(self, model: ASReP, task: Task, run: Run) -> ASReP:
        with part(0.45):
            generator, config = self.generator.refit(model.generator, task, run), model.config
        augmented, forward = self.augmented(generator, task, config, run), self._forward(generator, config)
        with part(0.55):
            return self.kind(config, generator, forward.refit(model.forward, augmented, run))

    def update(self, model: ASReP, task: Task, run: Run) -> ASReP:
        generator, config = self.generator.update(model.generator, task, run), model.config
        augmented, forward = self.augmented(generator, task, config, run), self._forward(generator, config)
        return self.kind(config, generator, forward.update(model.forward, augmented, run))
