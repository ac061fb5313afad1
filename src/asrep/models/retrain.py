"""The paper's re-train variant (section 4.2): ASReP's priors, learned with fresh weights."""

from asrep.models.asrep import ASReP
from asrep.models.base import Model
from asrep.models.priors import PriorsConfig


class Retrain(ASReP):
    config_type = PriorsConfig

    @staticmethod
    def _start(generator: Model) -> None:
        return None
