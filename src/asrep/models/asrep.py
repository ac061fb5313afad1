"""ASReP (Liu, Fan, Wang and Yu, 2021): pre-train in reverse, generate priors, fine-tune forwards."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from asrep.data.histories import Histories, Ints
from asrep.models.base import Model, State
from asrep.models.priors import PriorsConfig, Reverse, generate, prior_counts
from asrep.models.sasrec import SASRec
from asrep.nn.network import Network
from asrep.runtime import workers
from asrep.runtime.progress import bar
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.training.checkpoints import Checkpoint
from asrep.training.networks import stopping_cases
from asrep.training.settings import Config
from asrep.training.task import Task


class ASRePConfig(PriorsConfig):
    bidirectional: bool = Field(False, description="Fine-tune with masked items, as BERT4Rec trains.")
    mask_rate: float = Field(0.3, gt=0, lt=1, description="Share of the baskets hidden in masked training.")


class Forward(SASRec):
    stage = "fine-tuning"


class BothWays(Forward):
    bidirectional = True


def forward_type(config: PriorsConfig) -> type[Forward]:
    return BothWays if isinstance(config, ASRePConfig) and config.bidirectional else Forward


class ASReP(Model):
    """A generator of priors, and a network trained on histories with their priors."""

    config_type: ClassVar[type[Config]] = ASRePConfig
    config: PriorsConfig
    generator_type: ClassVar[type[Model]] = Reverse

    def __init__(self, config: PriorsConfig, generator: Model, forward: SASRec) -> None:
        self.config, self.generator, self.forward = config, generator, forward
        self.item_count = forward.item_count
        self.record = generator.record + forward.record

    @classmethod
    def _generator_config(cls, config: Any) -> Config:
        generator_config: Config = config
        return generator_config

    @staticmethod
    def _generate(
        generator: Model, histories: Histories, counts: Ints, advance: Callable[[int], None]
    ) -> Histories:
        assert isinstance(generator, Reverse)
        return generate(generator.shortlist, histories.reversed(), counts, advance)

    @staticmethod
    def _start(generator: Model) -> Network | None:
        """The weights that fine-tuning starts from (section 3.3)."""
        assert isinstance(generator, Reverse)
        return generator.network

    @classmethod
    def _priors(cls, generator: Model, histories: Histories, config: PriorsConfig, run: Run) -> Histories:
        counts = prior_counts(histories.lengths, config)
        checkpoint = Checkpoint(run, "priors", generator.state(), histories, counts)
        if saved := checkpoint.load():
            arrays = saved[0]["priors"]
            return Histories.of_items(arrays["items"].numpy(), arrays["lengths"].numpy())
        with bar("generating priors", int(counts.sum()) // workers.count(), shown=run.progress) as advance:
            shares = workers.sharded(
                len(histories),
                lambda rows: cls._generate(generator, histories.take(rows), counts[rows], advance),
            )
        priors = reduce(Histories.stacked, shares)
        arrays = {"items": torch.from_numpy(priors.items), "lengths": torch.from_numpy(priors.lengths)}
        checkpoint.save({"priors": arrays}, {})
        return priors

    @classmethod
    def _augmented(cls, generator: Model, task: Task, config: PriorsConfig, run: Run) -> Task:
        """The generator reads a history and nothing else: no held-out item can shape a prior."""
        cases = stopping_cases(task, config, run)
        if cases is not None:
            priors = cls._priors(generator, cases.query.histories, config, run)
            cases = replace(cases, query=replace(cases.query, priors=priors))
        histories = cls._priors(generator, task.histories, config, run).followed_by(task.histories)
        return replace(task, histories=histories, validation=cases)

    @classmethod
    def fit(cls, task: Task, config: PriorsConfig, run: Run) -> Self:
        generator = cls.generator_type.fit(task, cls._generator_config(config), run)
        augmented = cls._augmented(generator, task, config, run)
        tuning = config.lasting(config.tuning_epochs or config.epochs)
        return cls(config, generator, forward_type(config).fit(augmented, tuning, run, cls._start(generator)))

    def refit(self, task: Task, run: Run) -> Self:
        generator = self.generator.refit(task, run)
        augmented = self._augmented(generator, task, self.config, run)
        return type(self)(self.config, generator, self.forward.refit(augmented, run, self._start(generator)))

    def update(self, task: Task, run: Run) -> Self:
        generator = self.generator.update(task, run)
        augmented = self._augmented(generator, task, self.config, run)
        return type(self)(self.config, generator, self.forward.update(augmented, run))

    def priors(self, histories: Histories) -> Histories:
        counts = prior_counts(histories.lengths, self.config)
        return self._generate(self.generator, histories, counts, lambda _: None)

    def score(self, query: Query) -> Tensor:
        return self.forward.score(replace(query, priors=self.priors(query.histories)))

    def item_vectors(self) -> Tensor:
        return self.forward.item_vectors()

    def state(self) -> State:
        return State.of_parts(generator=self.generator.state(), forward=self.forward.state())

    @classmethod
    def restore(cls, state: State, config: PriorsConfig, device: torch.device) -> Self:
        generator = cls.generator_type.restore(state.part("generator"), cls._generator_config(config), device)
        return cls(config, generator, forward_type(config).restore(state.part("forward"), config, device))
