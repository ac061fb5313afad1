"""Cut-offs, from the dates or shares that a user gives to times in the log."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from asrep.data.histories import Ints, iso_time
from asrep.data.splits import time_at_share
from asrep.errors import InputError

# A date, or the share of events before the cut-off. Either may be written as text.
Cutoff = float | str | date

TEST_SHARE = 0.9
MAX_ROLLING = 100
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _time_of(cutoff: Cutoff, times: Ints) -> int:
    text = str(cutoff).strip()
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return time_at_share(times, float(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"The cut-off {text!r} is neither a date such as 2024-11-30 nor a share of events such as 0.9."
        ) from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return since // timedelta(microseconds=1) * 1000


def _inside(cutoff: Cutoff, times: Ints) -> int:
    time, first, last = _time_of(cutoff, times), int(times.min()), int(times.max())
    if not first < time <= last:
        raise InputError(
            f"The cut-off {cutoff} leaves no events {'before' if time <= first else 'after'} it: the log "
            f"runs from {iso_time(first)} to {iso_time(last)}. Choose another cut-off, or use --split last."
        )
    return time


def rolling_cutoffs(times: Ints, test: Cutoff | None, validation: Cutoff | None, rolling: int) -> list[int]:
    """`rolling + 1` times, oldest first. Each but the first is a test cut-off, validated from the one before.

    `test` and `validation` set the last two. The others step back by as many events as lie between those.
    """
    if not 1 <= rolling <= MAX_ROLLING:
        raise InputError(f"--rolling must be from 1 to {MAX_ROLLING}, not {rolling}.")
    last = _inside(TEST_SHARE if test is None else test, times)
    share = float((times < last).mean())
    if validation is None:
        step = min(1 - share, share / (rolling + 1))
        previous = time_at_share(times, share - step)
    else:
        previous = _inside(validation, times)
        step = share - float((times < previous).mean())
        if step <= 0:
            raise InputError(
                f"The validation cut-off ({iso_time(previous)}) must come before the test cut-off "
                f"({iso_time(last)}), with events between them."
            )
    if share <= rolling * step:
        raise InputError(
            f"{rolling} rolling cut-offs, {step:.0%} of the events apart, reach past the start of the log. "
            "Lower --rolling, or move --validation-cutoff later."
        )
    return [*(time_at_share(times, share - back * step) for back in range(rolling, 1, -1)), previous, last]
