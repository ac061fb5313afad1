"""Training, refreshing and answering beside an earlier release, in one run and on one thread.

    git worktree add ../release c6cdeb7 && pip install --no-deps --target ../installed ../release
    python benchmarks/beside_release.py ../installed --work runs/release beauty retail ta-feng

Times are processor seconds of whole commands. Each side answers from the model that it trained.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import duckdb
from logs import source_of
from recording import record

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def run(path: str | None, *arguments: object) -> tuple[float, str]:
    """Python's processor seconds and its output, with the package from `path` or else this one."""
    environment = {**os.environ, **ONE_THREAD, **({"PYTHONPATH": path} if path else {})}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.PIPE, text=True
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return round(usage.ru_utime + usage.ru_stime, 2), printed


def ta_feng_files(work: Path) -> list[Path]:
    """The whole log, all but its last day, and that day, as plain files that the release reads too."""
    shutil.unpack_archive(source_of("ta-feng"), work / "ta-feng")
    rows = duckdb.read_csv(str(next((work / "ta-feng").rglob("*.csv"))), all_varchar=True)
    rows = rows.select(
        "CUSTOMER_ID AS user, PRODUCT_ID AS item, strptime(TRANSACTION_DT, '%m/%d/%Y')::DATE AS time"
    )
    files = {work / "whole.csv": "<=", work / "old.csv": "<", work / "day.csv": "="}
    for file, sign in files.items():
        rows.filter(f"time {sign} '2001-02-28'").write_csv(str(file))
    return list(files)


def side(path: str | None, log: str, model: Path, work: Path) -> dict[str, float]:
    def timed(*command: object) -> float:
        return run(path, "-m", "asrep", *command)[0]

    source, old, day = ta_feng_files(work) if log == "ta-feng" else (source_of(log), None, None)
    figures = {"train": timed("train", source, "--out", model)}
    if day and not path:
        figures["train, effort=low"] = timed("train", source, "--out", f"{model}-low", "--set=effort=low")
    if day:
        figures["train without the last day"] = timed("train", old, "--out", f"{model}-old")
        figures["refresh"] = timed("update", f"{model}-old", day, "--trend-only")
    return figures


def answering(path: str | None, model: Path) -> dict[str, float]:
    first = f"import asrep; asrep.load({str(model)!r}).recommend(['1'])"
    return {
        "first answer": statistics.median(run(path, "-c", first)[0] for _ in range(3)),
        "import torch": statistics.median(run(path, "-c", "import torch")[0] for _ in range(3)),
        "export": run(path, "-m", "asrep", "recommend", model, "--all", "--out", f"{model}.csv")[0],
        **json.loads(run(path, Path(__file__).with_name("in_process.py"), model)[1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="a folder that the release is installed in")
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for log in options.logs:
        figures = {}
        for name, path in ("now", None), ("release", options.release):
            model = options.work / f"{log}-{name}"
            figures[name] = side(path, log, model, options.work) | (
                answering(path, model) if log == "beauty" else {}
            )
        record(f"release-{log}", figures)


if __name__ == "__main__":
    main()
