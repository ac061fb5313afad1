"""The options of every command that prints a list of items, and how they become a request."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrep.answering.requests import Entry, Request, request_of
from asrep.answering.rules import RULES, Rule
from asrep.answering.rules.allow import Allow, Deny
from asrep.cli.options import Command, check_not_read, group, option

if TYPE_CHECKING:
    from asrep.answering.engine import Engine
    from asrep.data.histories import Bools


_FILES = Allow, Deny  # whose flags name a file of ids


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The shared options, as given."""

    rules: dict[str, Any]  # the flags of each rule that was given, by its name
    exclude: Sequence[str] = ()
    out: str | None = None
    titles: bool = False
    as_json: bool = False
    device: str = "auto"

    def request(self, history: Iterable[Entry] = (), **fields: Any) -> Request:
        """The request with these fields and the rules of the flags."""
        for name, given in self.rules.items():
            if RULES[name] not in _FILES:
                fields[name] = RULES[name].from_flags(given) if isinstance(given, list) else given
        return request_of(history, **fields)

    def opened(self, model: Path, *inputs: Path | None) -> tuple["Engine", "Bools | None"]:
        """The model, and the mask of --allow and --deny.

        `inputs` are other files that --out must not name.
        """
        from asrep.cli.showing import say_unknown

        allow, deny = (self.rules.get(rule.name) for rule in _FILES)
        if self.out:
            from asrep.writing import check_table_path

            check_table_path(self.out)
            check_not_read(Path(self.out), [allow, deny, *inputs])
        engine = open_engine(model, self.device)
        allowed = None
        for path, wanted in (allow, True), (deny, False):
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


def _option(rule: type[Rule]) -> tuple[Any, Any]:
    flag = f"--{rule.name.replace('_', '-')}"
    if rule in _FILES:
        return option(Path, flag, "FILE", f"{rule.description} One id a line.")
    return option(list[str] if rule.flag else bool, flag, rule.flag, rule.flag_help or rule.description)


_takes_rules = group("rules", "Rules", **{name: _option(rule) for name, rule in RULES.items()})
_takes_output = group(
    "listing",
    "The answer",
    exclude=option(list[str], "--exclude", "FILE", "An earlier export, whose pairs are not listed again."),
    out=option(str, "--out", "FILE|URL", "Write a .csv, .parquet or .jsonl file."),
    titles=option(bool, "--titles", None, "Add the titles to an export."),
    as_json=option(bool, "--json", None, "Print JSON instead of a table."),
    device=option(str, "--device", None, "auto, cpu, cuda or cuda:N.", "auto"),
)


def lists_items(command: Command) -> Command:
    """Give a command the options of `Listing`, in place of its parameter `listing`."""

    @functools.wraps(command)
    def with_listing(listing: dict[str, Any], rules: dict[str, Any], **values: Any) -> None:
        command(**values, listing=Listing(rules=rules, **listing))

    return _takes_output(_takes_rules(with_listing))
