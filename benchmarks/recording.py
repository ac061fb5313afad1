"""Writes a benchmark's figures beside the command and the hardware that gave them."""

import json
import os
import platform
import re
import shlex
import sys
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores"


def record(name: str, figures: object) -> None:
    # Absolute paths mean nothing to another reader, so only their last part is kept.
    arguments = [re.sub(r"(^|=)/.*/", r"\1", word) for word in sys.argv[1:]]
    command = shlex.join(["python", f"benchmarks/{Path(sys.argv[0]).name}", *arguments])
    text = json.dumps({"command": command, "hardware": hardware(), "figures": figures}, indent=1)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)
