"""Failures and memory of `asrep serve` while its model is replaced ten times, once by a damaged one."""

import argparse
import json
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil
from recording import record
from serving_process import HEADERS, Server, bodies, serving

from asrep.snapshot import Snapshot
from asrep.store import folder
from asrep.store.head import HEAD, VERSIONS

SWAPS, DAMAGED, CONNECTIONS = 10, 5, 8
FAILED = "failed"


def ask(server: Server, requests: list[str], stop: Event, outcomes: list[str]) -> None:
    """Until told to stop, note the id of the model that answers each request."""
    with server.connect() as connection:
        while not stop.is_set():
            try:
                connection.request("POST", "/v1/recommend", requests[len(outcomes) % len(requests)], HEADERS)
                answer = json.load(connection.getresponse())
                outcomes.append(answer["model_id"] if len(answer["items"]) == 10 else FAILED)
            except (OSError, HTTPException, ValueError, KeyError):
                outcomes.append(FAILED)
                connection.close()


def copy_damaged(snapshot: Snapshot, live: Path) -> None:
    """A copy from another machine, whose largest file was cut short."""
    other = live.with_name("other")
    folder.save(other, snapshot)
    largest = max((other / VERSIONS).glob("*/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    shutil.copytree(other / VERSIONS, live / VERSIONS, dirs_exist_ok=True)
    (other / HEAD).replace(live / HEAD)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The server did not take up a change within a minute.")
        time.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder, which is left as it is")
    parser.add_argument("--requests", type=int, default=50_000, help="at least this many")
    options = parser.parse_args()

    snapshot, _ = folder.load(options.model)
    requests, outcomes, stop, megabytes = bodies(snapshot), [], Event(), []
    with TemporaryDirectory() as scratch:
        live = Path(scratch, "model")
        published = [folder.save(live, snapshot)]
        with serving(live) as server, ThreadPoolExecutor(CONNECTIONS) as pool:

            def settle(stretch: int) -> None:
                """Let the newest good model answer its share of the requests."""
                share = options.requests * stretch / (SWAPS + 1)
                wait_until(lambda: len(outcomes) >= share and outcomes[-1] == published[-1])
                megabytes.append(round(psutil.Process(server.pid).memory_info().rss / 1e6))

            clients = [pool.submit(ask, server, requests, stop, outcomes) for _ in range(CONNECTIONS)]
            try:
                for swap in range(1, SWAPS + 1):
                    settle(swap)
                    # Another title makes another id, and the server has to load everything again.
                    changed = replace(
                        snapshot,
                        item_table=replace(
                            snapshot.item_table, titles=(f"swap {swap}",) * len(snapshot.items)
                        ),
                    )
                    if swap == DAMAGED:
                        copy_damaged(changed, live)
                        wait_until(lambda: 'asrep_stale{file="model"} 1.0' in server.get("/metrics"))
                    else:
                        published.append(folder.save(live, changed))
                settle(SWAPS + 1)
            finally:
                stop.set()
            for client in clients:
                client.result()
    answers = Counter(outcomes)
    failed = sum(count for model_id, count in answers.items() if model_id not in published)
    figures = {"model": snapshot.name, "requests": len(outcomes), "swaps": SWAPS, "failed": failed}
    record("swaps", {**figures, "models_served": len(answers.keys() - {FAILED}), "resident_mb": megabytes})
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
