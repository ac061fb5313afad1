"""`train` and `recommend --all` on two hosts, which are network namespaces. It needs root and iproute2.

Each host works in its own folder, so nothing but the network joins them.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import copytree

from recording import record

import asrep
from asrep.data.histories import SECOND
from asrep.data.synthetic import shop

HOSTS = {"asrep0": "10.77.0.1", "asrep1": "10.77.0.2"}


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def on_both(scratch: Path, *command: str) -> None:
    running = []
    for rank, host in enumerate(HOSTS):
        inside = ["ip", "netns", "exec", host, "env", f"GLOO_SOCKET_IFNAME={host}", "OMP_NUM_THREADS=1"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
        meeting = [f"--master-addr={HOSTS['asrep0']}", "--master-port=29500"]
        running.append(
            subprocess.Popen([*inside, *torchrun, *meeting, "-m", "asrep", *command], cwd=scratch / host)
        )
    if any([process.wait(timeout=600) for process in running]):  # noqa: C419 (both must be waited for)
        sys.exit(f"{command[0]} failed.")


def run(scratch: Path) -> dict:
    events = shop(users=1001)[0]
    h = events.histories
    for host in HOSTS:
        (scratch / host).mkdir()
        with (scratch / host / "log.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [("user", "item", "time"), *zip(h.owners, h.items, h.times // SECOND, strict=True)]
            )
    first, second = (scratch / host for host in HOSTS)
    on_both(scratch, "train", "log.csv", "--out", "model", "--set=epochs=3")
    written = [path.name for path in second.iterdir() if path.name != "log.csv"]
    copytree(first / "model", second / "model")
    on_both(scratch, "recommend", "model", "--all", "-k", "1", "--out", "lists.csv")
    rows, model = (
        list(csv.DictReader((first / "lists.csv").read_text().splitlines())),
        asrep.load(first / "model"),
    )
    return {
        "users": len(events.users),
        "rows": len(rows),
        "distinct_users_exported": len({row["user"] for row in rows}),
        "equal_to_one_process": sum(
            model.recommend(user=r["user"], k=1).items[0].item == r["item"] for r in rows
        ),
        "written_by_the_second_host": written,
    }


def main() -> None:
    try:
        for host in HOSTS:
            ip(f"netns add {host}")
        ip("link add asrep0 netns asrep0 type veth peer name asrep1 netns asrep1")
        for host, address in HOSTS.items():
            ip(f"-n {host} addr add {address}/24 dev {host}")
            ip(f"-n {host} link set {host} up")
            ip(f"-n {host} link set lo up")
        with tempfile.TemporaryDirectory() as scratch:
            record("namespaces", run(Path(scratch)))
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


if __name__ == "__main__":
    main()
