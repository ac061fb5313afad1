"""Requests a second of `asrep serve` at 32 connections, beside an empty FastAPI route. Needs wrk."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from recording import record
from serving_process import HEADERS, Server, bodies, serving, started

from asrep.store import folder

CONNECTIONS = 32
SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do table.insert(requests, wrk.format("POST", nil, nil, body)) end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do failed = failed + count end
  print(string.format('{"per_second": %.0f, "p50_ms": %.2f, "p99_ms": %.2f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    failed))
end
"""


def load(server: Server, seconds: int, scratch: Path, path: str = "/v1/recommend") -> dict[str, float]:
    command = [
        "wrk",
        "-t1",
        "--timeout=10s",
        f"-c{CONNECTIONS}",
        f"-d{seconds}s",
        "-s",
        scratch / "script.lua",
    ]
    command += [f"-H{name}: {value}" for name, value in HEADERS.items()]
    command += [server.url + path, "--", scratch / "bodies"]
    figures = json.loads(subprocess.check_output(command).splitlines()[-1])
    if failed := figures.pop("failed"):
        sys.exit(f"{failed} requests failed.")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("--seconds", type=int, default=8, help="of each round")
    parser.add_argument("--rounds", type=int, default=3, help="for each server, taken in turn")
    options = parser.parse_args()

    snapshot, _ = folder.load(options.model)
    uvicorn = "-m", "uvicorn", "--no-access-log", "--no-proxy-headers", "--no-server-header"
    with (
        TemporaryDirectory() as name,
        started(*uvicorn, "--app-dir", str(Path(__file__).parent), "serving_empty:app") as empty,
        serving(options.model) as asrep,
    ):
        scratch, servers = Path(name), {"empty": empty, "asrep": asrep}
        (scratch / "script.lua").write_text(SCRIPT)
        (scratch / "bodies").write_text("\n".join(bodies(snapshot)))
        for server in servers.values():
            load(server, 1, scratch)  # to warm up
        rounds = [
            {name: load(server, options.seconds, scratch) for name, server in servers.items()}
            for _ in range(options.rounds)
        ]
    shares = [round(each["asrep"]["per_second"] / each["empty"]["per_second"], 3) for each in rounds]
    median = sorted(shares)[(len(shares) - 1) // 2]
    about = {"model": snapshot.name, "items": len(snapshot.items), "connections": CONNECTIONS}
    record("serving", {**about, **rounds[shares.index(median)], "share": median, "share_by_round": shares})


if __name__ == "__main__":
    main()
