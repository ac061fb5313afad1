"""Events that would spoil a model: those at far-off times, and those of robots."""

import time

import numpy as np

from asrep.data import large_arrays
from asrep.data.histories import DAY, NEVER, NO_TIME, SECOND, Bools, Histories, Ints

_FIRST_DAY = NO_TIME // DAY
_YEAR = 365
_FEW_VISITS = 20  # too few to show what is usual
_PLACEHOLDER_DAYS = 3_653  # up to 1980-01-02: where Unix, spreadsheets and DOS put a missing date
_LATE_GAP = 14  # days without any event, before anything later is suspect
_NEIGHBOURS = 28  # the active days beside a gap that show what is usual there

_ROBOT_BASKETS = 100
_ROBOT_DAY = 1_000  # baskets
_ORDER_SECONDS = 3_600  # the longest that the lines of a day's orders take to enter


def usual_period(histories: Histories) -> tuple[int, int]:
    """The first and last time that belong to the log. What lies outside is cut off by an unusual silence.

    It counts visits (a user on a day), so neither a large basket nor a robot makes a day look busy.
    """
    start, end = int(NO_TIME), int(NEVER)
    if not len(histories.times) or histories.times[0] == NO_TIME:
        return start, end
    days, visits = _visits_by_day(histories)
    if visits.sum() <= _FEW_VISITS:
        return start, end
    middle = int(np.searchsorted(np.cumsum(visits), visits.sum() / 2))
    today = time.time_ns() // DAY

    for last in _before_gaps(days, middle, _LATE_GAP):
        future = days[last] <= today + 1 < days[last + 1]
        if _unusual_gap(days, last) and (future or _are_outliers(days, visits, last)):
            days, visits, end = days[: last + 1], visits[: last + 1], (int(days[last]) + 1) * DAY - 1

    # Early outliers do less harm, and a shop may have begun slowly, so these must lie further off.
    days, visits, middle = -days[::-1], visits[::-1], len(days) - 1 - middle
    for last in _before_gaps(days, middle, _YEAR):
        placeholder = -days[last + 1] <= _PLACEHOLDER_DAYS < -days[last] - 5 * _YEAR
        far = days[last + 1] - days[last] > days[last] - days[0] and _unusual_gap(days, last)
        one_date = last + 2 == len(days) and days[last + 1] - days[last] > 5 * _YEAR
        if placeholder or (far and (one_date or _are_outliers(days, visits, last))):
            days, visits, start = days[: last + 1], visits[: last + 1], -int(days[last]) * DAY
    return start, end


def settled_time(histories: Histories) -> int:
    """A recent time up to which the log is complete, for a database to be read again from.

    The newest event may be a pre-order. So this steps back until more visits lie ahead than twice the
    busiest day's, and it is never in the future.
    """
    days, visits = _visits_by_day(histories)
    ahead = np.searchsorted(np.cumsum(visits[::-1]), 2 * visits.max(), "right")
    return min(int(days[max(len(days) - 1 - ahead, 0)]) * DAY, time.time_ns())


def _visits_by_day(histories: Histories) -> tuple[Ints, Ints]:
    """The days that have events, in order, and the number of histories with an event on each."""
    counts = np.zeros(-2 * _FIRST_DAY, np.int64)
    for _, _, chunk in large_arrays.chunks(histories):
        days = chunk.times // DAY
        counts += np.bincount(days[_run_starts(chunk, days)] - _FIRST_DAY, minlength=len(counts))
    active = np.flatnonzero(counts)
    return active + _FIRST_DAY, counts[active]


def _run_starts(histories: Histories, values: Ints) -> Bools:
    """[events] which are the first of their history, or differ from the one before."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    changes[histories.offsets[:-1][histories.lengths > 0]] = True
    return changes


def _before_gaps(days: Ints, first: int, length: int) -> list[int]:
    """The places, from `first` on, of the days that a gap of at least `length` days follows, last first."""
    return [first + int(place) for place in np.flatnonzero(np.diff(days[first:]) >= length)[::-1]]


def _unusual_gap(days: Ints, last: int) -> bool:
    """Whether the gap after `days[last]` is far longer than those before it."""
    gaps = np.diff(days[max(0, last - _NEIGHBOURS) : last + 1])
    return not len(gaps) or bool(days[last + 1] - days[last] >= 5 * np.median(gaps))


def _are_outliers(days: Ints, visits: Ints, last: int) -> bool:
    """Whether the visits after `days[last]` are too few, or too thinly spread, for a shop that reopened."""
    near = slice(max(0, last + 1 - _NEIGHBOURS), last + 1)
    usual_day, usual_rate = np.median(visits[near]), visits[near].sum() / (np.ptp(days[near]) + 1)
    beyond = visits[last + 1 :]
    thin = 4 * beyond.max() <= usual_day or 10 * beyond.sum() <= usual_rate * np.ptp(days[last + 1 :])
    # The longer the silence, the more visits it takes: after a year, half a usual day's.
    least = min(usual_day / 2, max(4, usual_day * (days[last + 1] - days[last]) / _YEAR))
    few = beyond.sum() <= least or (thin and beyond.max() <= max(2, usual_day / 10))
    return bool(few and 20 * beyond.sum() <= visits.sum())


def robots(histories: Histories, regulars: Bools | None = None) -> Bools:
    """[histories] which no person could have made, judged beside the others of the same log.

    A robot has a long history in which nearly every step comes within two seconds, or exactly as long after
    the last as that one did. Or it takes thousands of steps a day. A wholesaler's order is entered as fast,
    but is soon over. So short bursts are a person's if they come on several days, or from one of `regulars`.
    """
    found = np.zeros(len(histories), bool)
    if histories.lengths.max(initial=0) < _ROBOT_BASKETS or histories.times[0] == NO_TIME:
        return found
    baskets, fast, steady, days, seconds = np.zeros((5, len(histories)), np.int32)
    for rows, _, chunk in large_arrays.chunks(histories):
        owners, times = chunk.owners[chunk.basket_starts], chunk.times[chunk.basket_starts]
        gaps = np.diff(times // 1000) * 1e-6  # in seconds
        regular = (np.abs(np.diff(gaps, prepend=np.inf)) <= 1) & (gaps < DAY / SECOND / 4)
        steps = owners[1:] == owners[:-1]
        baskets[rows] = np.bincount(owners, minlength=len(chunk))
        fast[rows] = np.bincount(owners[1:][steps & (gaps <= 2)], minlength=len(chunk))
        steady[rows] = np.bincount(owners[1:][steps & (gaps > 2) & regular], minlength=len(chunk))
        seconds[rows] = np.bincount(owners[1:], gaps * (steps & ((gaps <= 2) | regular)), len(chunk))
        days[rows] = np.bincount(chunk.owners[_run_starts(chunk, chunk.times // DAY)], minlength=len(chunk))

    long = np.flatnonzero(baskets >= _ROBOT_BASKETS)
    if len(long):
        # Some logs have made-up times, say a second apart for everyone. There that pace says nothing.
        several = baskets > 1
        rare = [
            pace[long] for pace in (fast, steady) if np.mean(pace[several] / (baskets[several] - 1)) < 0.25
        ]
        found[long] = sum(rare) >= 0.9 * baskets[long]
        daily = baskets // np.maximum(days, 1)
        returning = days > 1 if regulars is None else (days > 1) | regulars
        found &= ~(returning & (daily < _ROBOT_DAY) & (seconds < _ORDER_SECONDS * days.astype(np.int64)))
        found |= daily >= max(_ROBOT_DAY, 20 * np.quantile(daily, 0.99, method="lower"))
    return found
