"""Writes the docs' tables from the files in results/: python benchmarks/tables.py.

A table goes between `<!-- table: NAME -->` and `<!-- end -->`, and comes from doc_tables/PAGE.py.
"""

import re
from importlib import import_module
from pathlib import Path


def filled(page: Path) -> str:
    def table(match: re.Match) -> str:
        write = getattr(import_module(f"doc_tables.{page.stem}"), match[1].replace("-", "_"))
        return f"<!-- table: {match[1]} -->\n{write()}\n<!-- end -->"

    return re.sub(
        r"<!-- table: (\S+) -->.*?<!-- end -->", table, page.read_text(encoding="utf-8"), flags=re.S
    )


if __name__ == "__main__":
    for path in sorted((Path(__file__).parents[1] / "docs").glob("*.md")):
        path.write_text(filled(path), encoding="utf-8")
