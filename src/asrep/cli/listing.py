"""The options of every command that prints a list of items, and how they become a request."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from asrep.answering.requests import Entry, Request, request_of
from asrep.answering.rules import RULES, Rule
from asrep.answering.rules.allow import Allow, Deny
from asrep.cli.options import DeviceOption, JsonOption, replace_parameter

if TYPE_CHECKING:
    from asrep.answering.engine import Engine
    from asrep.data.histories import Bools

_RULES = "Rules"


def _file_option(rule: type[Rule]) -> object:
    text = f"{rule.description} One id a line."
    return Option(f"--{rule.name}", metavar="FILE", help=text, rich_help_panel=_RULES)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The shared options, as given."""

    rules: dict[str, Any]  # the flags of each rule, by its name
    allow: Annotated[Path | None, _file_option(Allow)] = None
    deny: Annotated[Path | None, _file_option(Deny)] = None
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="An earlier export, whose pairs are not listed again. May be repeated.",
            rich_help_panel=_RULES,
        ),
    ] = None
    out: Annotated[
        str | None, Option("--out", metavar="FILE|URL", help="Write a .csv, .parquet or .jsonl file.")
    ] = None
    titles: Annotated[bool, Option("--titles", help="Add the titles to an export.")] = False
    as_json: JsonOption = False
    device: DeviceOption = "auto"

    def request(self, history: Iterable[Entry] = (), **fields: Any) -> Request:
        """The request with these fields and the rules of the flags."""
        for name, given in self.rules.items():
            fields[name] = RULES[name].from_flags(given) if isinstance(given, list) else given
        return request_of(history, **fields)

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
        allowed = None
        for path, wanted in (self.allow, True), (self.deny, False):
            if path is not None:
                from asrep.reading.id_lists import read_ids

                say_unknown(engine.unknown(ids := read_ids(path)), f"listed in {path}")
                allowed = (engine.mask(ids) == wanted) & (True if allowed is None else allowed)
        return engine, allowed


def open_engine(model: Path, device: str) -> "Engine":
    """The current model of a folder, ready to answer."""
    from asrep.answering.engine import Engine
    from asrep.runtime.devices import pick_device
    from asrep.store.folder import load

    return Engine(*load(model), pick_device(device))


def lists_items(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Listing`, in place of its parameter `listing`."""
    _, *own = inspect.signature(Listing).parameters.values()
    rules = [_parameter(rule) for rule in RULES.values() if rule not in (Allow, Deny)]

    @functools.wraps(command)
    def with_options(*arguments: Any, **values: Any) -> None:
        flags, others = ({each.name: values.pop(each.name) for each in kind} for kind in (rules, own))
        command(*arguments, **values, listing=Listing(rules=flags, **others))

    replace_parameter(with_options, "listing", [*own[:3], *rules, *own[3:]])
    return with_options


def _parameter(rule: type[Rule]) -> inspect.Parameter:
    flag, text = f"--{rule.name.replace('_', '-')}", rule.flag_help or rule.description
    option = Option(flag, metavar=rule.flag, help=text, rich_help_panel=_RULES)
    annotation: object = Annotated[list[str] | None, option] if rule.flag else Annotated[bool, option]
    return inspect.Parameter(
        rule.name, inspect.Parameter.KEYWORD_ONLY, default=rule.default, annotation=annotation
    )
