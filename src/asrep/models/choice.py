"""From a model's name, a preset or settings file, and single settings, to a checked config."""

import difflib
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from asrep.errors import InputError
from asrep.models.base import Model
from asrep.models.presets import PRESETS
from asrep.models.registry import DEFAULT_MODEL, MODELS
from asrep.models.settings import Config

ConfigSource = str | Path | Mapping[str, object] | None


@dataclass(frozen=True)
class Choice:
    name: str
    config: Config

    @property
    def kind(self) -> type[Model]:
        return MODELS[self.name]


def choose(model: str | None, config: ConfigSource, settings: Mapping[str, object]) -> Choice:
    """`model` overrides the one that `config` names, and `settings` override its values."""
    return choose_many([] if model is None else [model], config, settings)[0]


def choose_many(
    models: Sequence[str] | None, config: ConfigSource, settings: Mapping[str, object]
) -> list[Choice]:
    """Each model with the settings that it has. No models means that of `config`, or else the default."""
    base = _read_config(config)
    own = [str(base.pop("model"))] if "model" in base else []
    names = list(dict.fromkeys(models or own or [DEFAULT_MODEL]))
    for name in names + own:
        if name not in MODELS:
            hint = _nearest(name, MODELS)
            raise InputError(f"There is no model {name!r}.{hint} Models: {', '.join(MODELS)}.")
    # A config written for one model may lend its settings to another, which lacks some of them.
    _check_keys(base, list(dict.fromkeys(names + own)))
    _check_keys(settings, names)
    return [Choice(name, _validated(name, {**base, **settings})) for name in names]


def _read_config(config: ConfigSource) -> dict[str, object]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    if isinstance(config, str) and config in PRESETS:
        return {"model": "asrep", **PRESETS[config]}
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"{config} is neither a preset ({', '.join(PRESETS)}) nor a settings file: {error.strerror}."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{config} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{config} is not valid TOML: {error}. Write lines such as dim = 64 or loss = "softmax".'
        ) from error


def _nearest(word: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(word.lower(), known, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def _check_keys(settings: Mapping[str, object], names: list[str]) -> None:
    known = sorted({key for name in names for key in MODELS[name].config_type.model_fields})
    for key in settings:
        if key not in known:
            raise InputError(
                f"{key!r} is not a setting of {' or '.join(names)}.{_nearest(str(key), known)} "
                f"Settings: {', '.join(known) or 'none'}."
            )


def _validated(name: str, settings: Mapping[str, object]) -> Config:
    config_type = MODELS[name].config_type
    own = {key: value for key, value in settings.items() if key in config_type.model_fields}
    try:
        return config_type.model_validate(own)
    except ValidationError as error:
        faults = [
            (f"{fault['loc'][0]}={fault['input']!r}: " if fault["loc"] else "")
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        raise InputError(f"Bad settings for {name}. {'; '.join(faults)}.") from error
