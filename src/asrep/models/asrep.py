"""ASReP (Liu, Fan, Wang and Yu, 2021): pre-train in reverse, generate priors, fine-tune forwards."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats, Histories, Ints
from asrep.models.base import Model, State
from asrep.models.priors import PriorsConfig, Reverse, generate, prior_counts
from asrep.models.sasrec import BERT4Rec, SASRec
from asrep.models.settings import Config
from asrep.scoring.prediction import Prediction
from asrep.scoring.query import Query


class ASRePConfig(PriorsConfig):
    bidirectional: bool = Field(False, description="Fine-tune with masked items, as BERT4Rec trains.")
    mask_rate: float = Field(0.3, gt=0, lt=1, description="Share of the baskets hidden in masked training.")


def forward_type(config: PriorsConfig) -> type[SASRec]:
    """The kind of network that is fine-tuned."""
    return BERT4Rec if isinstance(config, ASRePConfig) and config.bidirectional else SASRec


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
    def generator_config(cls, config: Any) -> Config:
        """The settings of the generator, from those of the whole model."""
        generator_config: Config = config
        return generator_config

    @staticmethod
    def generate(
        generator: Model, histories: Histories, counts: Ints, advance: Callable[[int], None]
    ) -> Histories:
        """`counts` priors for each history, oldest first. `advance` is told how many have been made."""
        assert isinstance(generator, Reverse)
        return generate(generator.shortlist, histories.reversed(), counts, advance)

    def priors(self, histories: Histories) -> Histories:
        counts = prior_counts(histories.lengths, self.config)
        return self.generate(self.generator, histories, counts, lambda _: None)

    def predict(self, query: Query) -> Prediction:
        return self.forward.predict(replace(query, priors=self.priors(query.histories)))

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        generator, forward = self.generator.refreshed(data, fresh), self.forward.refreshed(data, fresh)
        return type(self)(self.config, generator, forward)

    def item_vectors(self) -> Floats:
        return self.forward.item_vectors()

    def state(self) -> State:
        return State.of_parts(generator=self.generator.state(), forward=self.forward.state())

    @classmethod
    def restore(cls, state: State, config: PriorsConfig, data: Dataset) -> Self:
        generator = cls.generator_type.restore(state.part("generator"), cls.generator_config(config), data)
        return cls(config, generator, forward_type(config).restore(state.part("forward"), config, data))


class Retrain(ASReP):
    """The paper's re-train variant (section 4.2): ASReP's priors, learned with fresh weights."""

    config_type: ClassVar[type[Config]] = PriorsConfig
