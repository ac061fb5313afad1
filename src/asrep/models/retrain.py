"""The paper's re-train variant (section 4.2): ASReP's priors, learned with fresh weights."""

from typing import ClassVar

from asrep.models.asrep import ASReP
from asrep.models.base import Model
from asrep.models.priors import PriorsConfig
from asrep.training.settings import Config


class Retrain(ASReP):
    config_type: ClassVar[type[Config]] = PriorsConfig

    @staticmethod
    def _start(generator: Model) -> None:
        return None
