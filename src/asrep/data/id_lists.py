"""Files that list items: what may and may not be recommended."""

from pathlib import Path


def read_ids(path: str | Path) -> list[str]:
    return [line.strip() for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]
