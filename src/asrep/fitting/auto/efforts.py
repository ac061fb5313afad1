"""What each value of the setting `effort` spends."""

from collections.abc import Collection
from dataclasses import dataclass

from asrep.fitting.auto.blend import STEPS

_LEAST_CASES = 1024


@dataclass(frozen=True)
class Effort:
    """The numbers of networks, validation cases and steps of one effort."""

    networks: int
    cases: int  # of the validation set's main kind
    scores: int  # over those cases and the catalogue, so that a large catalogue gets fewer cases
    stopping_cases: int = 4096
    blend_steps: int = STEPS
    without: Collection[str] = ()  # signals

    def most_cases(self, item_count: int) -> int:
        return max(self.scores // item_count, _LEAST_CASES)


EFFORTS = {
    "low": Effort(0, 4000, 1 << 26, blend_steps=100, without=("follows", "goes_with")),
    "default": Effort(1, 8000, 1 << 27),
    "high": Effort(5, 16000, 1 << 28, 8192),
}
