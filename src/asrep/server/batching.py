"""Requests that arrive together are scored together, which costs a fraction of scoring each alone."""

import asyncio
import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from time import monotonic
from typing import TypeVar

from asrep.answering.answers import Recommendations
from asrep.answering.requests import Request

MAX_WAITING = 1024
MAX_WAIT_SECONDS = 5
MAX_SLOW = 8
_SLICE_IN_COMPANY, _SLICE_ALONE = 4, 32
# A request takes this many turns of the event loop to get from its socket to the queue. Starting any sooner
# would score the first arrival alone, at nearly the cost of a whole batch.
_TURNS = 4
_ENOUGH = 64  # calls at which to start regardless, since a busy loop turns slowly

Result = TypeVar("Result")
_Answers = asyncio.Future[list[Recommendations]]
_Job = tuple[list[Request], _Answers]


class OverloadedError(Exception):
    """The server takes no more work for now."""


class Batcher:
    """Sets no timer for company: a batch is whatever arrived while the last one was being scored.

    Scoring runs on one thread, which leaves the event loop free to refuse requests and to answer /healthz.
    """

    def __init__(self, answer: Callable[[list[Request]], list[Recommendations]]) -> None:
        self._answer = answer
        self._jobs: list[_Job] = []
        self._slow_waiting = 0
        self._waiting = 0  # requests taken on and not yet answered
        self._arrivals: dict[object, float] = {}  # of their calls, oldest first
        self._draining: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "asrep-scoring")
        self._slow_thread = ThreadPoolExecutor(1, "asrep-slow")
        self._slicing = asyncio.Lock()  # so that several large calls hold others up no longer than one does
        self._last_small = -math.inf  # when a call last came that is not sliced

    async def recommend(self, requests: list[Request]) -> list[Recommendations]:
        """A few requests, which join the next batch."""
        self._last_small = monotonic()
        with self._admitted(len(requests)):
            future: _Answers = asyncio.Future()
            self._jobs.append((requests, future))
            if self._draining is None:
                self._draining = asyncio.create_task(self._drain())
            return await future

    async def alone(self, work: Callable[[], Result]) -> Result:
        """Work that cannot join a batch, under the same limits."""
        self._last_small = monotonic()
        with self._admitted(1):
            return await asyncio.wrap_future(self._thread.submit(work))

    async def slow(self, work: Callable[[], Result]) -> Result:
        """Work that may take seconds. It has a thread of its own, and few may wait for it."""
        if self._slow_waiting >= MAX_SLOW:
            raise OverloadedError(f"it lets at most {MAX_SLOW} such requests wait")
        self._slow_waiting += 1
        try:
            return await asyncio.wrap_future(self._slow_thread.submit(work))
        finally:
            self._slow_waiting -= 1

    async def sliced(self, costs: Sequence[float], work: Callable[[slice], Result]) -> list[Result]:
        """A large call, a slice at a time, so that small ones get their turn between.

        A plain request costs 1.
        """
        results, start = [], 0
        with self._admitted(len(costs)):
            async with self._slicing:
                while start < len(costs):
                    budget = _SLICE_IN_COMPANY if monotonic() - self._last_small < 1 else _SLICE_ALONE
                    stop = start + max(bisect(list(accumulate(costs[start : start + budget])), budget), 1)
                    results.append(await asyncio.wrap_future(self._thread.submit(work, slice(start, stop))))
                    start = stop
        return results

    @contextmanager
    def _admitted(self, count: int) -> Iterator[None]:
        now, call = monotonic(), object()
        if self._waiting + count > MAX_WAITING:
            raise OverloadedError(f"it lets at most {MAX_WAITING:,} requests wait")
        # With a large catalogue, even a short queue is a long wait.
        if now - next(iter(self._arrivals.values()), now) > MAX_WAIT_SECONDS:
            raise OverloadedError(f"a request has been waiting for over {MAX_WAIT_SECONDS} seconds")
        self._waiting += count
        self._arrivals[call] = now
        try:
            yield
        finally:
            self._waiting -= count
            del self._arrivals[call]

    async def _drain(self) -> None:
        while self._jobs:
            for _ in range(_TURNS):
                if len(self._jobs) < _ENOUGH:
                    await asyncio.sleep(0)
            jobs, self._jobs = self._jobs, []
            await self._settle(jobs)
        self._draining = None

    async def _settle(self, jobs: list[_Job]) -> None:
        requests = [request for own, _ in jobs for request in own]
        try:
            answers = await asyncio.wrap_future(self._thread.submit(self._answer, requests))
        except Exception as error:
            if len(jobs) > 1:  # one request's failure is not to become the others'
                for job in jobs:
                    await self._settle([job])
            elif not jobs[0][1].done():
                jobs[0][1].set_exception(error)
            return
        start = 0
        for own, future in jobs:
            if not future.done():
                future.set_result(answers[start : start + len(own)])
            start += len(own)
