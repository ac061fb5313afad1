"""Fitting `auto`: the counted signals, then the networks, then their blend."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from asrep.data.dataset import has_sequences
from asrep.fitting.auto.defaults import content_width, default_blend
from asrep.fitting.auto.efforts import EFFORTS
from asrep.fitting.auto.validation import ValidationSet
from asrep.fitting.auto.verdict import chosen_blend
from asrep.fitting.base import Fitter
from asrep.fitting.task import Task
from asrep.models.auto import Auto, AutoConfig, with_features
from asrep.models.blend import Blend
from asrep.models.content import ContentEncoder
from asrep.models.settings import update_epochs
from asrep.models.signals.base import Signal
from asrep.models.signals.network import Networks
from asrep.models.signals.registry import SIGNALS
from asrep.runtime import workers
from asrep.runtime.progress import part, say, standing
from asrep.runtime.run import Run

if TYPE_CHECKING:
    from asrep.fitting.auto.network import NetworkTrainer


def refit_epochs(epochs: int) -> int:
    """How long to continue, with the validation period added, from weights that took `epochs` to learn."""
    return max(epochs // 4, min(epochs // 2, 2), 1)


def _shared(makers: Mapping[str, Callable[[Task], Signal]], task: Task) -> dict[str, Signal]:
    """The signals by name. Under torchrun, each worker makes some and sends the others their arrays."""
    if workers.count() == 1:
        return {name: make(task) for name, make in makers.items()}
    own = {name: makers[name](task).state() for name in list(makers)[workers.rank() :: workers.count()]}
    states = {name: state for share in workers.gathered(own) for name, state in share.items()}
    return {name: SIGNALS[name].restore(states[name], task) for name in makers}


def _trainer(task: Task, config: AutoConfig, run: Run) -> "NetworkTrainer":
    from asrep.fitting.auto.network import NetworkTrainer  # so that `effort=low` never imports PyTorch

    return NetworkTrainer(task, config, run)


class AutoFitter(Fitter[Auto]):
    def fit(self, task: Task, config: AutoConfig, run: Run) -> Auto:
        effort = EFFORTS[config.effort]
        if effort.networks:
            _trainer(task, config, run).require_memory(effort.networks)
        content = ContentEncoder.fit(task.items, content_width(task))
        featured, most = with_features(task, content), effort.most_cases(task.item_count)
        validation = None
        if config.early_stopping:
            validation = ValidationSet.of(task, min(effort.cases, most), run.random("validation"))
        kinds = [
            kind for name, kind in SIGNALS.items() if name not in effort.without and kind.suits(featured)
        ]
        with part(0.12 if effort.networks else 0.3):
            signals = _shared({kind.name: kind.fit for kind in kinds}, featured)
        notes, record = [], []
        if effort.networks and has_sequences(task.histories):
            trainer = _trainer(featured, config, run)
            count = min(effort.stopping_cases, most)
            cases = validation.choosing(count, run.random("stopping cases")) if validation else None
            others = Auto(config, signals, Blend.default(signals), content, task)
            with part(0.7):
                networks = trainer.trained(effort.networks, cases, others)
            signals, record = {Networks.name: networks, **signals}, trainer.record
            epochs = ", ".join(str(member.epochs) for member in networks.members)
            notes.append(f"Epochs{' that validation kept' * bool(cases)}: {epochs}.")
        elif effort.networks:
            notes.append(
                "No history has two baskets, so there is no order for a network to learn, and auto uses none."
            )
        model = Auto(config, signals, default_blend(signals, task), content, task)
        if validation:
            if run.progress:
                say(f"Weighing the signals on {len(validation.cases):,} validation cases.{standing()}")
            blend, verdict = chosen_blend(model, validation, run, effort.blend_steps)
            model, notes = model.blended(blend), [*notes, *verdict]
        model.record, model.notes = tuple(record), tuple(notes)
        return model

    def refit(self, model: Auto, task: Task, run: Run) -> Auto:
        return self._continued(model, task, run, refit_epochs)

    def update(self, model: Auto, task: Task, run: Run) -> Auto:
        return self._continued(model, task, run, update_epochs)

    def _continued(self, model: Auto, task: Task, run: Run, epochs: Callable[[int], int]) -> Auto:
        """The networks trained further and the other signals fitted again, under the same blend."""
        config, effort = model.config, EFFORTS[model.config.effort]
        if effort.networks and not model.networks and has_sequences(task.histories):
            return self.fit(replace(task, validation=None, replay=None), config, run)
        featured = with_features(task, model.content)
        with part(0.3):
            makers = {name: each.refit for name, each in model.signals.items() if each is not model.networks}
            signals = _shared(makers, featured)
        record = []
        if model.networks:
            trainer, rows = _trainer(featured, config, run), model.ids.find(task.items.ids.ids)
            with part(0.7):
                signals = {Networks.name: trainer.continued(model.networks, rows, epochs), **signals}
            record = trainer.record
        continued = Auto(config, signals, model.blend, model.content, task)
        continued.record = tuple(record)
        return continued
