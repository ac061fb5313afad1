"""An order among equal things that owes nothing to ids, rows or targets."""

import numpy as np

from asrep.data.histories import Floats, Ints


def scrambled(indices: Ints, salt: int = 0) -> Ints:
    """A fixed, arbitrary, non-negative number for each index."""
    bits = (indices + salt + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers: Ints = (bits >> np.uint64(1)).astype(np.int64)
    return numbers


def untied(scores: Floats) -> Floats:
    """[rows, items] scores, none below 0, as float32 with the ties of each row broken in scrambled order.

    Counts tie all the time. A list has to put tied items in some order, while evaluation puts a target
    behind them all. Scores without ties make the two agree.
    """
    places = np.arange(scores.shape[1])
    shuffle = np.argsort(scrambled(places))
    values = scores[:, shuffle]
    order = np.argsort(values, axis=1, kind="stable")
    # Positive floats sort as their bits do, so the next integer is the next float. One is added to stay
    # clear of subnormal numbers.
    bits = (np.take_along_axis(values, order, 1) + 1).astype(np.float32).view(np.int32)
    rising = (np.maximum.accumulate(bits - places, axis=1) + places).astype(np.int32)
    result = np.empty(values.shape, np.float32)
    np.put_along_axis(result, shuffle[order], rising.view(np.float32), 1)
    return result
