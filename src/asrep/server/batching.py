"""Requests that arrive together are scored together, which costs a fraction of scoring each alone."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

from asrep.recommender.answers import Recommendations
from asrep.recommender.requests import Request

MAX_WAITING = 1024
_BATCH = 256
# Handing work to a thread costs more than a small batch does. Longer work must leave the event loop free
# to refuse requests and to answer /healthz.
_SECONDS_ON_LOOP = 0.02

Result = TypeVar("Result")
_Job = tuple[list[Request], asyncio.Future[list[Recommendations]]]


class OverloadedError(Exception):
    pass


class Batcher:
    """Never waits for company: a batch is whatever arrived while the last one was being scored."""

    def __init__(self, answer: Callable[[list[Request]], list[Recommendations]]) -> None:
        self._answer = answer
        self._jobs: deque[_Job] = deque()
        self._waiting = 0  # requests taken on and not yet answered
        self._draining: asyncio.Task[None] | None = None
        self._seconds_each = _SECONDS_ON_LOOP * 2
        self._thread = ThreadPoolExecutor(1, "asrep-scoring")

    async def recommend(self, requests: list[Request]) -> list[Recommendations]:
        """These requests stay in one batch, so one model answers them all."""
        if not requests:
            return []
        self._admit(len(requests))
        future = asyncio.get_running_loop().create_future()
        self._jobs.append((requests, future))
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        try:
            return await future
        finally:
            self._waiting -= len(requests)

    async def alone(self, work: Callable[[], Result]) -> Result:
        """Work that cannot join a batch, under the same limit."""
        self._admit(1)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1

    def _admit(self, count: int) -> None:
        if self._waiting + count > MAX_WAITING:
            raise OverloadedError
        self._waiting += count

    async def _drain(self) -> None:
        while self._jobs:
            jobs, requests = [], []
            while self._jobs and len(requests) < _BATCH:
                jobs.append(self._jobs.popleft())
                requests += jobs[-1][0]
            await self._settle(jobs, requests)
            await asyncio.sleep(0)
        self._draining = None

    async def _settle(self, jobs: list[_Job], requests: list[Request]) -> None:
        try:
            if self._seconds_each * len(requests) < _SECONDS_ON_LOOP:
                answers = self._timed(requests)
            else:
                answers = await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._timed, requests
                )
        except Exception as error:
            if len(jobs) > 1:  # one request's failure is not to become the others'
                for job in jobs:
                    await self._settle([job], job[0])
            elif not jobs[0][1].done():
                jobs[0][1].set_exception(error)
            return
        start = 0
        for own, future in jobs:
            if not future.done():
                future.set_result(answers[start : start + len(own)])
            start += len(own)

    def _timed(self, requests: list[Request]) -> list[Recommendations]:
        started = perf_counter()
        answers = self._answer(requests)
        self._seconds_each = (perf_counter() - started) / len(requests)
        return answers
