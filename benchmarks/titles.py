"""What reading titles costs `train` at `effort=low`, where it weighs most: python benchmarks/titles.py."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from logs import source_of
from recording import record

import asrep


def cost(events):
    with TemporaryDirectory() as folder:
        start = time.process_time()
        asrep.train(events, settings={"effort": "low"}).save(Path(folder, "model"))
        seconds = time.process_time() - start
        return seconds, sum(file.stat().st_size for file in Path(folder).rglob("*")) / 1e6


if __name__ == "__main__":
    titled = asrep.read_events(source_of("retail"))
    logs = {"with titles": titled, "without": replace(titled, titles=())}
    rounds = [{name: cost(events) for name, events in logs.items()} for _ in range(2)]
    best = {name: min(each[name] for each in rounds) for name in logs}
    record("titles-retail", {name: {"cpu seconds": s, "megabytes": size} for name, (s, size) in best.items()})
