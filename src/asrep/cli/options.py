"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asrep.errors import InputError

_TRAINING = "Training"

LogArgument = Annotated[
    list[str],
    Argument(metavar="LOG...", help="Files of events, or a named data set: beauty, phones, movietweetings."),
]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]

ConfigOption = Annotated[
    str | None,
    Option(
        "--config",
        metavar="FILE.toml|PRESET",
        help="A settings file, or a preset: paper-beauty, paper-phones.",
        rich_help_panel=_TRAINING,
    ),
]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.", rich_help_panel=_TRAINING),
]
CatalogOption = Annotated[
    str | None,
    Option(
        "--catalog",
        metavar="FILE|URL",
        help="Item titles, descriptions, attributes or vectors.",
        rich_help_panel=_TRAINING,
    ),
]
CatalogTableOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The table to read, if --catalog is a database.", rich_help_panel=_TRAINING),
]
CatalogQueryOption = Annotated[
    str | None,
    Option(metavar="SQL", help="The query to read, if --catalog is a database.", rich_help_panel=_TRAINING),
]
TextModelOption = Annotated[
    str | None,
    Option(
        "--text-model",
        metavar="NAME|DIR",
        help="The sentence-transformers model that embeds the catalogue's text.",
        show_default="all-MiniLM-L6-v2",
        rich_help_panel=_TRAINING,
    ),
]
SeedOption = Annotated[int, Option("--seed", help="Fixes every random choice.", rich_help_panel=_TRAINING)]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
RepeatsOption = Annotated[
    bool | None,
    Option(
        "--repeats/--no-repeats",
        help="Whether items of a history may be recommended again.",
        show_default="by the log's repeat rate",
    ),
]
TargetOption = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="TYPE",
        help="A type of event to predict, such as purchase. May be repeated.",
        show_default="every type",
        rich_help_panel=_TRAINING,
    ),
]
CatalogOnlyOption = Annotated[
    bool,
    Option(
        "--catalog-only",
        help="Learn from the items outside --catalog, but never list them.",
        rich_help_panel=_TRAINING,
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


def parse_settings(pairs: list[str] | None) -> dict[str, object]:
    """The values of `--set`. They stay text, for each model's config to convert."""
    settings: dict[str, object] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as dim=64, not {pair!r}.")
        settings[key.strip()] = value.strip()
    return settings


def replace_parameter(
    wrapper: Callable[..., object], name: str, options: Iterable[inspect.Parameter]
) -> None:
    """Show Typer these options in place of the parameter `name` of the function that `wrapper` wraps."""
    signature = inspect.signature(wrapper, eval_str=True)
    parameters = [*(each for each in signature.parameters.values() if each.name != name), *options]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
