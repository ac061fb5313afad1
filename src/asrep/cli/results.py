"""`asrep results`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asrep.cli.options import JsonOption, check_output
from asrep.runtime.progress import say


def results(
    journal: Annotated[str, Argument(metavar="JOURNAL", help="A live server's journal: a file or a URL.")],
    as_json: JsonOption = False,
    report: Annotated[
        Path | None, Option("--report", metavar="FILE", help="Write a page with charts to this HTML file.")
    ] = None,
) -> None:
    """Say what each experiment's arms earned, and what followed each shelf's lists."""
    from asrep.live.journal import Journal
    from asrep.live.results import results_of
    from asrep.report.results import print_results, write_report

    if report:
        check_output(report, ".html", ".htm")
    with Journal(journal) as opened:
        found = results_of(opened)
    if report:
        write_report(found, report)
        say(f"Wrote {report}")
    if as_json:
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        print_results(found)
