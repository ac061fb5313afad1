"""`auto`: networks, `linear`, trend and repurchase, blended with weights fitted on held-out events."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from asrep.models.auto.blend import Blend
from asrep.models.auto.content import Likeness, Whitening
from asrep.models.auto.member import Epochs, Member, Recipe, Teacher
from asrep.models.auto.signals import LINEARS, Signals
from asrep.models.auto.verdict import chosen_blend
from asrep.models.base import Model, State
from asrep.models.linear import Linear
from asrep.models.trend import Trend
from asrep.models.trending import Trending, TrendingConfig
from asrep.nn.predictor import Predictor
from asrep.runtime.run import Epoch, Run
from asrep.scoring.query import Query
from asrep.training.memory import network_needs, require_memory
from asrep.training.networks import stopping_cases
from asrep.training.objectives import has_sequences
from asrep.training.settings import NetworkConfig, default
from asrep.training.task import Task

_TREND_SCALES = 0.25, 1.0, 4.0, 16.0  # times the half-life that suits `trending`


class AutoConfig(NetworkConfig):
    effort: Literal["default", "high"] = Field("default", description="High averages several networks.")
    dim: int = default(NetworkConfig, "dim", 128)
    layers: int = default(NetworkConfig, "layers", 1)
    learning_rate: float = default(NetworkConfig, "learning_rate", 6e-3)
    weight_decay: float = default(NetworkConfig, "weight_decay", 0.5)
    epochs: int = default(NetworkConfig, "epochs", 30)
    patience: int = default(NetworkConfig, "patience", 2)


class Auto(Model):
    config_type = AutoConfig
    config: AutoConfig
    uses_content = True
    recipes: ClassVar[dict[str, tuple[Recipe, ...]]] = {"default": (Recipe(),), "high": (Recipe(),) * 3}

    def __init__(
        self, config: AutoConfig, members: Sequence[Member], whitening: Whitening | None, blend: Blend
    ) -> None:
        self.config, self._members, self._whitening, self.blend = config, members, whitening, blend
        self.item_count = blend.item_count

    @classmethod
    def _taught(
        cls,
        task: Task,
        features: Tensor | None,
        config: AutoConfig,
        run: Run,
        count: int,
        teach: Callable[[Teacher, int], Member],
    ) -> tuple[list[Member], tuple[Epoch, ...]]:
        if count:
            require_memory(network_needs(task.histories, task.item_count, config, networks=count), run.device)
        members, record = [], []
        for number in range(count):
            own = replace(run, seed=int(run.random("network", number).integers(2**62)))
            label = f"network {number + 1}, " if number else ""
            teacher = Teacher(task, features, config, cls.recipes[config.effort][number], own, label)
            members.append(teach(teacher, number))
            record += teacher.record
        return members, tuple(record)

    @classmethod
    def fit(cls, task: Task, config: AutoConfig, run: Run) -> Self:
        cases, recipes = stopping_cases(task, config, run), cls.recipes[config.effort]

        def teach(teacher: Teacher, number: int) -> Member:
            recipe, most = recipes[number], config.epochs
            reverse = min(recipe.reverse_epochs, most) if config.early_stopping else most
            return teacher.trained(Epochs(reverse, most, most if cases and recipe.priors else 0), cases)

        whitening = Whitening.of(task.content)
        count = len(recipes) if has_sequences(task.histories) else 0
        features = _features(task, whitening)
        members, record = cls._taught(task, features, config, run, count, teach)
        trending = Trending.fit(replace(task, validation=cases), TrendingConfig(), run)
        scales = _TREND_SCALES if trending.trend.span_days else ()
        signals = _signals(
            task, members, features, [*(scale * trending.half_life for scale in scales), math.inf], run
        )
        blend, notes = (
            chosen_blend(signals, cases, task, trending, run) if cases else (Blend.usual(signals), ())
        )
        model = cls(config, members, whitening, blend)
        model.record, model.notes = record, (_account(members, validated=bool(cases)), *notes)
        return model

    def _again(
        self, task: Task, whitening: Whitening | None, run: Run, teach: Callable[[Teacher, int], Member]
    ) -> Self:
        """New parts under the same weights."""
        features = _features(task, whitening)
        members, record = self._taught(task, features, self.config, run, len(self._members), teach)
        signals = _signals(task, members, features, self.blend.signals.trend.half_lives, run)
        model = type(self)(self.config, members, whitening, self.blend.over(signals))
        model.record = record
        return model

    def refit(self, task: Task, run: Run) -> Self:
        if not self._members and has_sequences(task.histories):
            return self.fit(task, self.config, run)
        whitening = Whitening.of(task.content)
        return self._again(
            task, whitening, run, lambda teacher, n: teacher.trained(self._members[n].epochs, None)
        )

    def update(self, task: Task, run: Run) -> Self:
        if not self._members:
            return self.refit(task, run)
        return self._again(task, self._whitening, run, lambda teacher, n: teacher.continued(self._members[n]))

    def refreshed(self, task: Task, run: Run) -> Self:
        old = self.blend.signals
        trend = Trend.of(task.histories, task.item_count, old.trend.half_lives)
        signals = replace(old, linears=_linears(task, run), trend=trend)
        return type(self)(self.config, self._members, self._whitening, self.blend.over(signals))

    def score(self, query: Query) -> Tensor:
        return self.blend.score(query)

    def item_vectors(self) -> Tensor | None:
        return self.blend.signals.columns.T if self._members else None

    def state(self) -> State:
        signals = self.blend.signals
        facts = {
            "networks": len(self._members),
            "half_life_days": signals.trend.half_lives[:-1],
            "repeats": signals.repeats,
        }
        content = {}
        if self._whitening and signals.likeness:
            content = {**vars(self._whitening), "features": signals.likeness.features}
        return State.of_parts(
            blend=State({"weights": torch.from_numpy(self.blend.weights)}, facts),
            **{f"linear{number}": linear.state() for number, linear in enumerate(signals.linears)},
            trend=State(signals.trend.tensors()),
            content=State(content),
            **{f"network{number}": member.state() for number, member in enumerate(self._members)},
        )

    @classmethod
    def restore(cls, state: State, config: AutoConfig, device: torch.device) -> Self:
        blend, content = state.part("blend"), state.part("content").tensors
        whitening = Whitening(content["mean"], content["matrix"]) if content else None
        likeness = Likeness(content["features"].to(device)) if content else None
        members = [
            Member.restore(state.part(f"network{n}"), config, device)
            for n in range(blend.choices["networks"])
        ]
        linears = [
            Linear.restore(state.part(f"linear{n}"), each, device)
            for n, (each, _) in enumerate(LINEARS.values())
        ]
        half_lives = [*blend.choices["half_life_days"], math.inf]
        trend = Trend.restored(dict(state.part("trend").tensors), linears[0].item_count, half_lives)
        signals = Signals(
            [Predictor(m.network) for m in members],
            likeness,
            linears,
            trend,
            blend.choices["repeats"],
            device,
        )
        weights = blend.tensors["weights"].numpy()
        return cls(config, members, whitening, Blend(signals, weights))


def _linears(task: Task, run: Run) -> list[Linear]:
    return [Linear.fit(task, config, run) for config, _ in LINEARS.values()]


def _features(task: Task, whitening: Whitening | None) -> Tensor | None:
    return None if whitening is None or task.content is None else whitening.features(task.content)


def _signals(
    task: Task, members: Sequence[Member], features: Tensor | None, half_lives: Sequence[float], run: Run
) -> Signals:
    networks = [Predictor(member.network) for member in members]
    trend = Trend.of(task.histories, task.item_count, half_lives)
    likeness = None if features is None else Likeness(features.to(run.device, torch.float16))
    return Signals(networks, likeness, _linears(task, run), trend, task.repeats, run.device)


def _account(members: Sequence[Member], *, validated: bool) -> str:
    if not members:
        return "No history has two baskets, so there is no order for a network to learn, and auto uses none."
    stages = [
        f"{epochs.reverse} in reverse, {epochs.forward} forwards"
        + (f", {epochs.priors or 'none'} with sampled priors" if validated else "")
        for epochs in (member.epochs for member in members)
    ]
    return f"Epochs{' that validation kept' * validated}: {'; '.join(stages)}."
