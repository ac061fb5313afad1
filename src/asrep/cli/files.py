"""The files that --history and --users name. Their readers are imported only when one is given."""

from pathlib import Path

from asrep.answering.requests import Entry


def read_history(path: Path | None) -> list[Entry]:
    """No entries without a file."""
    if path is None:
        return []
    from asrep.reading.log.history_files import read_entries

    return list(read_entries(path))


def read_users(path: Path) -> list[str]:
    from asrep.reading.id_lists import read_user_ids

    return read_user_ids(path)
