"""Kills `train` and `update` at random moments, and checks that the folder opens as the old or the new model.

Half of the moments are spread over the whole command, and half over its saving, which is too brief to be hit
by chance. After each kill the command is run again, and must end with the model of an undisturbed run.
"""

import argparse
import csv
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from recording import record

import asrep
from asrep.cli.main import main as run_command
from asrep.data.histories import SECOND
from asrep.data.synthetic import shop
from asrep.store.folder import Writer

# Each command is forked from a process that has already spent its seconds importing.
PROCESSES = multiprocessing.get_context("fork")


def write_exports(first: Path, second: Path, users: int) -> None:
    """The oldest 60% of a synthetic shop's events, and the newest 60%."""
    events, _ = shop(users=users, items=50)
    histories = events.histories
    order = np.argsort(histories.times, kind="stable")
    rows = np.stack([histories.owners, histories.items, histories.times // SECOND], axis=1)[order].tolist()
    share = len(rows) * 3 // 5
    for path, part in (first, rows[:share]), (second, rows[-share:]):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("user", "item", "time"), *part])


def announcing(command: list[str], pipe: Connection) -> None:
    """Run a command in silence, sending the times at which it starts, starts saving and has saved."""
    publish = Writer.publish

    def announced(writer: Writer, snapshot) -> str:
        pipe.send(time.monotonic())
        model_id = publish(writer, snapshot)
        pipe.send(time.monotonic())
        return model_id

    Writer.publish = announced
    with Path(os.devnull).open("w") as sys.stdout:
        sys.stderr = sys.stdout
        pipe.send(time.monotonic())
        os._exit(run_command(command))


def start(command: list[str]):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=announcing, args=(command, theirs))
    process.start()
    return process, ours


def finish(command: list[str]) -> Connection:
    process, moments = start(command)
    process.join()
    if process.exitcode:
        sys.exit(f"asrep {' '.join(command)} ended with {process.exitcode}")
    return moments


def opened(folder: Path) -> asrep.Recommendations:
    return asrep.load(folder).recommend(["1", "2"])


def kill_often(command: list[str], original: Path, folder: Path, kills: int) -> dict[str, int]:
    def reset() -> None:
        shutil.rmtree(folder.parent, ignore_errors=True)
        shutil.copytree(original, folder)

    reset()
    moments = finish(command)
    started, saving, saved = (moments.recv() for _ in range(3))
    names = {opened(original): "old", opened(folder): "new"}
    chance, counts = random.Random(0), Counter(kills=0, old=0, new=0, broken=0, mid_save=0, not_recovered=0)
    while counts["kills"] < kills:
        reset()
        process, moments = start(command)
        since = moments.recv()
        if counts["kills"] % 2:
            since, span = moments.recv(), saved - saving
        else:
            span = saved - started
        time.sleep(max(since + chance.uniform(0, span) - time.monotonic(), 0))
        process.kill()
        process.join()
        if process.exitcode >= 0:  # it ended first, so this was no kill
            continue
        counts["kills"] += 1
        try:
            outcome = names.get(opened(folder), "broken")
        except asrep.AsrepError:
            outcome = "broken"
        counts[outcome] += 1
        counts["mid_save"] += outcome == "old" and len(list((folder / "versions").iterdir())) > 1
        finish([*command, "--resume"] if command[0] == "train" else command)
        counts["not_recovered"] += names.get(opened(folder)) != "new"
    return dict(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="for each command")
    parser.add_argument("--model", default="asrep", help="one that has the setting `epochs`")
    parser.add_argument("--users", type=int, default=400)
    options = parser.parse_args()
    torch.set_num_threads(1)  # a pool of threads does not survive a fork

    with tempfile.TemporaryDirectory() as scratch:
        first, second, original, folder = (
            Path(scratch, name) for name in ("1.csv", "2.csv", "old", "in/model")
        )
        write_exports(first, second, options.users)
        quick = ["--model", options.model, "--set", "epochs=2", "--device", "cpu"]
        with redirect_stdout(sys.stderr):
            run_command(["train", str(first), "--out", str(original), *quick])
        commands = (
            ["train", str(first), str(second), "--out", str(folder), *quick],
            ["update", str(folder), str(second), "--device", "cpu"],
        )
        figures = {command[0]: kill_often(command, original, folder, options.kills) for command in commands}
    record("kills", figures)
    if any(counts["broken"] or counts["not_recovered"] for counts in figures.values()):
        sys.exit("A kill damaged a model folder.")


if __name__ == "__main__":
    main()
