"""Timing a call."""

import statistics
import timeit
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median."""
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))
