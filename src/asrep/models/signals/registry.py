"""The signals of `auto` by name."""

from asrep.models.signals.base import Signal
from asrep.models.signals.content import ContentSimilarity
from asrep.models.signals.network import Networks
from asrep.models.signals.next_item import NextItem
from asrep.models.signals.novelty import Novelty
from asrep.models.signals.recency import Recency
from asrep.models.signals.regression import Follows, GoesWith
from asrep.models.signals.repurchase import Repurchase
from asrep.models.signals.trend import TargetTrend, Trend

_KINDS: list[type[Signal]] = [
    Networks,
    ContentSimilarity,
    Trend,
    TargetTrend,
    Novelty,
    Follows,
    GoesWith,
    NextItem,
    Repurchase,
    Recency,
]
SIGNALS = {kind.name: kind for kind in _KINDS}
