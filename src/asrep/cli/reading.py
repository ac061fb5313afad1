"""The options of every command that reads a log."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from asrep.cli.options import replace_parameter

Result = TypeVar("Result")

# By their names in `read_events`: (type, flags, placeholder, help).
_OPTIONS: dict[str, tuple[type, str, str | None, str]] = {
    "user_col": (str, "--user-col", "COLUMN", "The user's column: a name, or a position from 1."),
    "item_col": (str, "--item-col", "COLUMN", "The item's column."),
    "time_col": (str, "--time-col", "COLUMN", "The time's column, or 'none' to go by the order of the rows."),
    "order_col": (str, "--order-col", "COLUMN", "Rows of one order are one basket; guests' orders are kept."),
    "type_col": (str, "--type-col", "COLUMN", "The event's type, such as click or purchase; or 'none'."),
    "quantity_col": (str, "--quantity-col", "COLUMN", "The quantity, negative for a return; or 'none'."),
    "negative": (list[str], "--negative", "TYPE", "A type against an item, as a dislike is; or 'none'."),
    "guest": (list[str], "--guest", "ID", "A user id that stands for any guest, such as NA or 0."),
    "where": (str, "--where", "CONDITION", 'Keep only the rows that meet it, such as "Price > 0".'),
    "k_core": (int, "--k-core", "K", "Keep only users and items with at least K events."),
    "keep_odd": (
        bool,
        "--keep-odd/--no-keep-odd",
        None,
        "Keep rows with far-off times or ids such as NULL, and those of robots.",
    ),
    "time_format": (
        str,
        "--time-format",
        "FORMAT",
        "day-first, month-first, s, ms, us, ns, spreadsheet, julian, or a pattern such as %d.%m.%Y.",
    ),
    "separator": (str, "--separator", "TEXT", "What stands between fields, such as ';' or 'tab'."),
    "encoding": (str, "--encoding", "NAME", "The encoding of a file that is not UTF-8, such as cp1252."),
    "skip_rows": (int, "--skip-rows", "N", "The number of rows above the table."),
    "header": (bool, "--header/--no-header", None, "Whether the table starts with the columns' names."),
    "sheet": (str, "--sheet", "NAME", "The sheet of a workbook."),
    "sequences": (bool, "--sequences", None, "Each line is a user and then their items, oldest first."),
    "table": (str, "--table", "NAME", "The table to read, where LOG is a database's URL."),
    "query": (str, "--query", "SQL", "The query that selects the rows, where LOG is a database's URL."),
}


def reads_log(command: Callable[..., Result]) -> Callable[..., Result]:
    """Give a command the reading options, in place of its parameter `reading`.

    That parameter receives the options that were given, for `read_events(log, **reading)`.
    """

    @functools.wraps(command)
    def with_options(*arguments: Any, **values: Any) -> Result:
        given = {name: value for name in _OPTIONS if (value := values.pop(name, None)) is not None}
        return command(*arguments, **values, reading=given)

    parameters = []
    for name, (kind, flags, metavar, text) in _OPTIONS.items():
        option = typer.Option(flags, metavar=metavar, help=text, rich_help_panel="Reading the log")
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    replace_parameter(with_options, "reading", parameters)
    return with_options
