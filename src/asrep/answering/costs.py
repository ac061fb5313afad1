"""How much work a request is, so that a server can keep large ones out of the way of small ones."""

import math

from asrep.answering.engine import Engine
from asrep.answering.requests import RANK, Request
from asrep.answering.rules.presentation import Offset
from asrep.answering.rules.switches import Explain
from asrep.data.histories import NO_TIME

_ENTRIES = 50  # of a list or of a given history, that take as long as a plain request
_STORED_EVENTS = 1_000  # likewise
_REASONS = 12  # the requests that `explain` adds
_SCANNED = 100_000  # items that a rule passes over in the time of a plain request


def cost_of(engine: Engine, request: Request) -> float:
    """The request's work in plain requests.

    It is infinite for the first of a kind, which may build tables, and for a time inside the log, which sorts
    the events once and then counts up to that time.
    """
    if not engine.prepared.issuperset(request.kinds) or NO_TIME < request.at <= engine.snapshot.end:
        return math.inf
    snapshot, listed = engine.snapshot, len(request.items) if request.question == RANK else request.k
    listed += sum(rule.places for rule in request.rules if isinstance(rule, Offset))
    (user,) = snapshot.users.find([request.user or ""]).tolist()
    stored = 0 if user < 0 else int(snapshot.histories.offsets[user + 1] - snapshot.histories.offsets[user])
    cost = 1 + stored / _STORED_EVENTS + (listed + len(request.items) + len(request.history)) / _ENTRIES
    if any(isinstance(rule, Explain) for rule in request.rules):
        cost *= _REASONS
    return cost + sum(rule.cost for rule in request.rules) * (1 + len(snapshot.items) / _SCANNED)
