"""Finds out whether an export writes its ids or times otherwise than the stored events do."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import DAY, SECOND, Bools, Ints, iso_time
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError

_LEAST = 5  # ids or events that show a change; fewer may be chance
_SAMPLE = 100_000  # of the export's events
_HOUR = 3600 * SECOND
_UNITS = {
    "days": DAY,
    "hours": _HOUR,
    "minutes": 60 * SECOND,
    "seconds": SECOND,
    "milliseconds": SECOND // 1000,
}
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "as decimal numbers, or no longer so": lambda name: re.sub(r"(?<=\d)[.,]0+$", "", name),
    "with other leading zeros": lambda name: name.lstrip("0"),
    "in another case": str.casefold,
    "in another way": lambda name: re.sub(r"(?<=\d)[.,]0+$|[\s,'_-]", "", name.casefold()).lstrip("0"),
}


def refuse_changed_export(stored: Events, export: Events) -> None:
    """Raises InputError with the cause and an example. New users and new items alone are no change."""
    if cause := next(_changes(stored, export), None):
        raise InputError(
            f"{export.name} does not match the events that the model stores: {cause} Nothing was written. "
            "Export it as before, or train afresh. If this is as it should be, pass --force."
        )


def _changes(stored: Events, export: Events) -> Iterator[str]:
    yield from _swapped_columns(stored, export)
    yield from _respelled("item", stored.items, export.items)
    yield from _respelled("user", stored.users, export.users)
    if stored.timed and export.timed and len(export.histories.items):
        matches = _Matches.of(stored, export)
        yield from _other_precision(stored, export, matches)
        yield from _shifted(matches)
        yield from _swapped_days(stored, export, matches)


def _swapped_columns(stored: Events, export: Events) -> Iterator[str]:
    def known(ids: Vocabulary, among: Vocabulary) -> Bools:
        return among.find(ids.ids) >= 0

    as_items, crossed = known(export.users, stored.items), known(export.items, stored.users)
    straight = known(export.items, stored.items)
    if not (len(as_items) and len(straight)):
        return
    # Where users and items are numbered alike, only whole events can tell.
    by_ids = _share(as_items, export) > max(0.7, 1.2 * _share(known(export.users, stored.users), export))
    by_ids &= bool(straight.mean() < 0.5 and (crossed.any() or as_items.sum() >= _LEAST))
    if by_ids or (as_items.any() and crossed.any() and _mirrored(stored, export)):
        example = export.users.ids[int(as_items.argmax())]
        yield f"the columns of users and items look swapped. Its user {example!r} is a stored item."


def _share(users: Bools, export: Events) -> float:
    """The share of the users' events that are of these."""
    lengths = export.histories.lengths[: len(users)]
    return float(lengths[users].sum() / max(lengths.sum(), 1))


def _mirrored(stored: Events, export: Events) -> bool:
    """Whether far more of the export's events are stored with user and item exchanged than as they are."""
    if not stored.timed:
        return False
    mirrored, straight = (_Matches.of(stored, export, swapped=each) for each in (True, False))
    found, as_given = (int(np.sum(each.old == each.new)) for each in (mirrored, straight))
    return found >= max(_LEAST, 3 * as_given)


def _respelled(what: str, stored: Vocabulary, export: Vocabulary) -> Iterator[str]:
    """Unknown ids that are stored ones in another spelling, which the export does not use."""
    rows = stored.find(export.ids)
    unknown = export.take(np.flatnonzero(rows < 0)).ids
    if not unknown:
        return
    absent = stored.take(np.setdiff1d(np.arange(len(stored)), rows)).ids
    loosest = list(_SPELLINGS.values())[-1]
    by_form = {loosest(name): name for name in absent}
    pairs = [(name, by_form[form]) for name in unknown if (form := loosest(name)) and form in by_form]
    # Ids that differ only in case may be different ones, as hashes are. The stored ones then show that.
    chance = 1 - len(by_form) / max(len(absent), 1)
    enough = len(pairs) >= _LEAST or (pairs and len(pairs) >= max(len(export) / 2, 2) and not chance)
    if enough and len(pairs) > 4 * chance * len(unknown) and len(pairs) >= 0.002 * len(export):
        new, old = pairs[0]
        how = next(how for how, form in _SPELLINGS.items() if form(new) == form(old))
        yield f"{len(pairs):,} {what} ids are written {how}, such as {new!r} for the stored {old!r}."
    elif all(re.fullmatch(r"\d+\.0+", name) for name in export.ids) and not any(
        "." in name for name in stored.ids
    ):
        yield f"the {what} ids are written as decimal numbers, such as {unknown[0]!r}, and no stored one is."


@dataclass(frozen=True, eq=False)
class _Matches:
    """Events of the export, each with the nearest stored events of the same user and item."""

    events: Ints  # [matches] numbers of the export's events
    new: Ints  # [matches] the time in the export
    old: Ints  # [matches] the stored time
    names: Callable[[int], str]  # of a match

    @classmethod
    def of(cls, stored: Events, export: Events, *, swapped: bool = False) -> Self:
        new, old = export.histories, stored.histories
        events = np.flatnonzero(new.owners < len(export.users))
        events = events[:: len(events) // _SAMPLE + 1]
        if swapped:
            users = stored.users.find(export.items.ids)[new.items[events]]
            items = stored.items.find(export.users.ids)[new.owners[events]]
        else:
            users = stored.users.find(export.users.ids)[new.owners[events]]
            items = stored.items.find(export.items.ids)[new.items[events]]
        known = (users >= 0) & (items >= 0)
        rows, places = np.unique(users[known], return_inverse=True)
        events, own = events[known], old.take(rows)
        keys = np.append(
            own.owners * len(stored.items) + own.items, places * len(stored.items) + items[known]
        )
        times = np.append(own.times, new.times[events])
        order = np.lexsort((times, keys))
        is_stored = order < len(own.items)
        kept, asked, after = order[is_stored], order[~is_stored], np.cumsum(is_stored)[~is_stored]
        asked, near = np.tile(asked, 2), np.concatenate([after - 1, after], dtype=np.int64)
        inside = (near >= 0) & (near < len(kept))
        asked, near = asked[inside], kept[near[inside]]
        asked, near = asked[keys[asked] == keys[near]], near[keys[asked] == keys[near]]
        events = events[asked - len(own.items)]

        def names(match: int) -> str:
            event = events[match]
            return (
                f"the event of {export.users.ids[new.owners[event]]!r} and "
                f"{export.items.ids[new.items[event]]!r}"
            )

        return cls(events, times[asked], times[near], names)

    @property
    def unmatched(self) -> Bools:
        """[matches] whether the export's event is stored at no such time."""
        return ~np.isin(self.events, self.events[self.old == self.new])

    def example(self, among: Bools) -> str:
        match = int(among.argmax())
        return (
            f"{self.names(match)} is at {iso_time(self.new[match])}, and is stored at "
            f"{iso_time(self.old[match])}."
        )

    def convince(self, among: Bools, end: int) -> bool:
        """Whether these explain most of the export's events that lie within the stored period."""
        within = np.unique(self.events[(self.new <= end) | among])
        found = np.unique(self.events[among & self.unmatched])
        return len(found) >= _LEAST and len(found) >= 0.4 * len(within)


def _precision(times: Ints) -> str:
    """The coarsest unit that nearly all the times are whole numbers of. A zone may offset the days."""
    distinct = np.unique(times[:: len(times) // _SAMPLE + 1])
    for name, unit in _UNITS.items():
        rests = distinct % unit
        if np.mean(rests == 0) >= 0.95 or (
            unit == DAY and len(np.unique(rests)) <= 2 and not np.any(rests % (_HOUR // 4))
        ):
            return name
    return "finer units"


def _other_precision(stored: Events, export: Events, matches: _Matches) -> Iterator[str]:
    times, end = export.histories.times, int(stored.histories.times.max())
    old, new = _precision(stored.histories.times), _precision(times)
    if old == new:
        return
    unit = max(_UNITS.get(old, 1), _UNITS.get(new, 1))
    near = (np.abs(matches.new - matches.old) < unit) & matches.unmatched
    change = f"its times are in whole {new}, and the stored ones in {old}"
    if matches.convince(near, end):
        yield f"{change}, so stored events would be stored again. For example, {matches.example(near)}"
    elif new == "days" and _UNITS.get(old, 1) < _HOUR and export.histories.basket_starts.sum() >= 4 * _LEAST:
        yield f"{change}, so the order within a visit is lost. For example, one is {iso_time(times[0])}."


def _shifted(matches: _Matches) -> Iterator[str]:
    shifts = matches.new - matches.old
    zones = matches.unmatched & (shifts % (_HOUR // 4) == 0) & (np.abs(shifts) < DAY)
    if zones.any():
        values, counts = np.unique(shifts[zones], return_counts=True)
        shift = int(values[counts.argmax()])
        moved = zones & (np.abs(shifts - shift) <= _HOUR)  # summer time moves a zone by an hour
        if matches.convince(moved, int(matches.old.max())):
            example = matches.example(zones & (shifts == shift))
            yield (
                f"its times have moved by {shift / _HOUR:+g} hours, as to another time zone. For example, "
                f"{example}"
            )


def _day_and_month_swapped(times: Ints) -> Ints:
    """Unchanged where the day is past the twelfth."""
    days, places = np.unique(times // DAY, return_inverse=True)
    moves = np.zeros(len(days), np.int64)
    for row, day in enumerate(days.tolist()):
        written = date(1970, 1, 1) + timedelta(day)
        with suppress(ValueError):
            moves[row] = (written.replace(month=written.day, day=written.month) - written).days
    return times + moves[places] * DAY


def _swapped_days(stored: Events, export: Events, matches: _Matches) -> Iterator[str]:
    times, end = export.histories.times, int(stored.histories.times.max())
    same = (_day_and_month_swapped(matches.new) == matches.old) & matches.unmatched
    if matches.convince(same, end):
        yield f"day and month look swapped. For example, {matches.example(same)}"
    # Without an overlap: the dates are far from the stored end, and would follow straight on if swapped.
    swapped = _day_and_month_swapped(times)
    moved = swapped != times
    follows = np.abs(swapped - end) <= 14 * DAY
    astray = moved & follows & ((np.abs(times - end) > 24 * DAY) | (times > time.time_ns() + 2 * DAY))
    if astray.sum() >= max(_LEAST, 0.9 * moved.sum()) and matches.unmatched.all():
        example = int(astray.argmax())
        yield (
            f"day and month look swapped. It has events on {iso_time(times[example])[:10]}, while the "
            "stored ones "
            f"end on {iso_time(end)[:10]}. Name the order with --time-format day-first or month-first."
        )
