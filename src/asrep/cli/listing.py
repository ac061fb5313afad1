"""The options of every command that prints a list of items, and how they become a request."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from asrep.cli.options import DeviceOption, JsonOption, replace_parameter
from asrep.errors import InputError

if TYPE_CHECKING:
    from asrep.answering.engine import Engine
    from asrep.data.histories import Bools

_RULES = "Rules"
_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)

KOption = Annotated[int, Option("-k", min=1, help="Items in a list.")]
UserOption = Annotated[list[str] | None, Option("--user", metavar="ID", help="A user of the log.")]
HistoryOption = Annotated[
    Path | None,
    Option(
        "--history",
        metavar="FILE",
        help="A history, oldest first: one id a line, or a table with times and types.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The shared options, as given."""

    allow: Annotated[
        Path | None,
        Option(
            "--allow", metavar="FILE", help="List only these items, one id a line.", rich_help_panel=_RULES
        ),
    ] = None
    deny: Annotated[
        Path | None, Option("--deny", metavar="FILE", help="Never list these items.", rich_help_panel=_RULES)
    ] = None
    filters: Annotated[
        list[str] | None,
        Option(
            "--filter",
            metavar="CONDITION",
            help="On a catalogue column, such as category=skirts, brand!=x or 'price<=50'. May be repeated.",
            rich_help_panel=_RULES,
        ),
    ] = None
    max_per: Annotated[
        list[str] | None,
        Option(
            "--max-per",
            metavar="COLUMN=N",
            help="The most items that share a value. May be repeated.",
            rich_help_panel=_RULES,
        ),
    ] = None
    max_repeats: Annotated[
        int | None,
        Option(
            "--max-repeats",
            metavar="N",
            min=0,
            help="The most items from the history.",
            rich_help_panel=_RULES,
        ),
    ] = None
    explain: Annotated[bool, Option("--explain", help="Give each item's reason.", rich_help_panel=_RULES)] = (
        False
    )
    exact: Annotated[
        bool, Option("--exact", help="Score every item, even in a large catalogue.", rich_help_panel=_RULES)
    ] = False
    out: Annotated[
        str | None, Option("--out", metavar="FILE|URL", help="Write a .csv, .parquet or .jsonl file.")
    ] = None
    titles: Annotated[bool, Option("--titles", help="Add the titles to an export.")] = False
    as_json: JsonOption = False
    device: DeviceOption = "auto"

    def rules(self) -> dict[str, Any]:
        """Keyword arguments for `request_of`."""
        limits = {}
        for text in self.max_per or ():
            column, _, limit = text.rpartition("=")
            if not (column and re.fullmatch(r"\s*[0-9]{1,9}\s*", limit)):
                raise InputError(f"--max-per takes COLUMN=N, such as category=2, not {text!r}.")
            limits[column.strip()] = int(limit)
        given = {
            "filter": _filter(self.filters or ()) or None,
            "max_per": limits or None,
            "max_repeats": self.max_repeats,
        }
        return {**given, "explain": self.explain, "exact": self.exact}

    def opened(self, model: Path, *inputs: Path | None) -> tuple["Engine", "Bools | None"]:
        """The model, and the mask of --allow and --deny.

        `inputs` are other files that --out must not name.
        """
        from asrep.cli.showing import say_unknown
        from asrep.cli.splitting import check_not_read

        if self.out:
            from asrep.writing import check_table_path

            check_table_path(self.out)
            check_not_read(Path(self.out), [self.allow, self.deny, *inputs])
        engine = open_engine(model, self.device)

        def listed(path: Path | None) -> list[str] | None:
            if path is None:
                return None
            from asrep.reading.id_lists import read_ids

            ids = read_ids(path)
            say_unknown(engine.unknown(ids), f"listed in {path}")
            return ids

        return engine, engine.allowed(listed(self.allow), listed(self.deny))


def _filter(conditions: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Several values for one column with = mean any of them."""
    columns: dict[str, dict[str, Any]] = {}
    for text in conditions:
        if not (match := _CONDITION.fullmatch(text.strip())):
            raise InputError(
                "--filter takes a column, one of = != < <= > >=, and a value, such as 'price<=50', "
                f"not {text!r}."
            )
        name, sign, value = match.groups()
        column = columns.setdefault(
            next((each for each in columns if each.casefold() == name.casefold()), name), {}
        )
        if sign in ("=", "==", "!="):
            column.setdefault("not" if sign == "!=" else "in", []).append(value)
            continue
        try:
            number = float(value)
        except ValueError:
            raise InputError(f"In --filter {text!r}, {sign} needs a number. Text takes = or !=.") from None
        side, tightest, inward = ("max", min, -math.inf) if sign[0] == "<" else ("min", max, math.inf)
        number = number if sign.endswith("=") else math.nextafter(number, inward)
        column[side] = tightest(number, column.get(side, number))
    return columns


def open_engine(model: Path, device: str) -> "Engine":
    """The current model of a folder, ready to answer."""
    from asrep.answering.engine import Engine
    from asrep.runtime.devices import pick_device
    from asrep.store.folder import load

    return Engine(*load(model), pick_device(device))


def one_user(users: list[str] | None) -> str | None:
    """The value of --user, which Typer would let a second one replace."""
    if users and len(users) > 1:
        raise InputError(
            "--user may be given only once. For several users' lists: asrep recommend MODEL --users FILE"
        )
    return users[0] if users else None


def lists_items(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Listing`, in place of its parameter `listing`."""
    options = inspect.signature(Listing).parameters

    @functools.wraps(command)
    def with_options(*arguments: Any, **values: Any) -> None:
        listing = Listing(**{name: values.pop(name) for name in options})
        command(*arguments, **values, listing=listing)

    replace_parameter(with_options, "listing", options.values())
    return with_options
