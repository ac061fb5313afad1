"""How much memory this process can still take."""

from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    """Bytes, within the limits of the machine, the container and `ulimit`."""
    process = psutil.Process()
    used, free = process.memory_info(), int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # no container, or one without a limit
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - used.rss)
    if psutil.LINUX:
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free = min(free, limit - size)
    return max(free, 0)
