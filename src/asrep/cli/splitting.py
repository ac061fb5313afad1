"""What `evaluate` and `tune` share: the options that split a log, and checks of the files to write."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from asrep.errors import InputError

_PANEL = "Splitting"

SplitOption = Annotated[
    str | None,
    Option(
        "--split",
        metavar="last|time",
        help="Hold out each user's last basket, or all from a date on.",
        show_default="time; last for a benchmark or a log without times",
        rich_help_panel=_PANEL,
    ),
]
TestCutoffOption = Annotated[
    str | None,
    Option(
        "--test-cutoff",
        metavar="DATE|SHARE",
        help="Where the test period starts: a date such as 2024-11-30, or the share of events before it.",
        show_default="0.9",
        rich_help_panel=_PANEL,
    ),
]
ValidationCutoffOption = Annotated[
    str | None,
    Option(
        "--validation-cutoff",
        metavar="DATE|SHARE",
        help="Where the validation period starts.",
        show_default="as many events as the test period",
        rich_help_panel=_PANEL,
    ),
]
RollingOption = Annotated[
    int,
    Option(
        "--rolling",
        metavar="N",
        help="Test cut-offs in all, stepping back from the last. `evaluate` pools them, and `tune` stays "
        "before the first.",
        rich_help_panel=_PANEL,
    ),
]


def check_output(path: Path, *suffixes: str) -> None:
    """Ahead of the training. The suffix also keeps a slip of the hand from writing over the log."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The name {path} must end in {suffixes[0]}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")


def check_not_read(path: Path, inputs: Iterable[str | Path | None]) -> None:
    if path.exists() and any(each and Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is one of the files to read. Name another file to write.")
