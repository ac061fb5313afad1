"""Time and peak memory, of a call or of a whole process."""

import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median."""
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))


def python(*arguments: object) -> tuple[dict[str, float], str]:
    """Run Python to its end: the seconds and gigabytes that it took, and what it printed."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }, printed
