"""The whole study of one data set, into one folder."""

import json
from pathlib import Path

from asrep.errors import InputError
from asrep.reading.log.reader import read_events
from asrep.runtime.devices import pick_device
from asrep.runtime.run import Run
from asrep.studies.paper.bench import Bench
from asrep.studies.paper.published import TABLE
from asrep.studies.paper.studies import Json, Schedule, Study

RESULTS = "results.json"


def reproduce(data_set: str, out: Path, schedule: Schedule, *, seed: int, device: str) -> Json:
    """Work that `out` already holds is not done again. `RESULTS` there grows with each finished part."""
    if data_set not in TABLE:
        raise InputError(f"The paper's data sets are {' and '.join(TABLE)}, not {data_set!r}.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    run = Run(seed=seed, device=pick_device(device), checkpoints=out / "checkpoints", progress=True)
    study = Study(data_set, Bench(read_events(data_set), run), schedule)
    out.mkdir(parents=True, exist_ok=True)
    results: Json = {}
    for name, part in study.parts():
        results[name] = part
        (out / RESULTS).write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    return results
