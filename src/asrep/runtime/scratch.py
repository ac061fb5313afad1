"""Scratch folders that are removed even after a kill, by the next run that makes one in the same place."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".asrep-"
_LOCK = ".scratch-lock"  # the system releases it when its holder dies
_WORK = "work"  # made only once the lock is held, so a run that is just starting is not taken for dead


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty private folder within `parent`, or within the system's temporary folder."""
    parent = parent or Path(tempfile.gettempdir())
    _remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), preserve_lock_file=True),
    ):
        Path(folder, _WORK).mkdir()
        yield Path(folder, _WORK)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use (filelock's Timeout is an OSError), or is another user's
            if not folder.is_symlink() and (folder / _LOCK).is_file() and (folder / _WORK).is_dir():
                with FileLock(folder / _LOCK, blocking=False, preserve_lock_file=True):
                    pass
                shutil.rmtree(folder)
