"""All that is public, one fact a line. To accept a change:

PYTHONPATH=tests python tests/product/interface.py
"""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from store.stored_models import STORED

import asrep
from asrep.answering.export import COLUMNS
from asrep.cli.main import app
from asrep.models.presets import PRESETS
from asrep.models.registry import MODELS
from asrep.server.app import make_app

FROZEN = Path(__file__).with_name("interface.txt")


def _signature(name, function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def _python():
    for name in asrep.__all__:
        value = getattr(asrep, name)
        if inspect.isfunction(value):
            yield f"python {_signature(name, value)}"
        elif value is asrep.Recommender:
            for member, inner in vars(value).items():
                if not member.startswith("_"):
                    yield f"python {name}.{_signature(member, inner) if callable(inner) else member}"
        elif is_dataclass(value) and value is not asrep.Events:  # whose fields are internal
            yield f"python {name}: {' '.join(field.name for field in fields(value))}"
        else:
            yield f"python {name}"


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"asrep": root, **root.commands}.items():
        flags = ("/".join(each.opts + each.secondary_opts) for each in command.params)
        yield f"command {name}: {' '.join(flags)}"
    yield f"export: {' '.join(COLUMNS)}"
    yield f"presets: {' '.join(PRESETS)}"
    for name, kind in MODELS.items():
        yield f"model {name}: {' '.join(sorted(kind.config_type.model_fields))}".rstrip()


def _routes():
    with TemporaryDirectory() as scratch:
        model, journal = STORED / "format-1" / "popular", Path(scratch, "shop.db")
        document = make_app(model, deny=None, key=None, device="cpu", journal=journal).openapi()
    for path, methods in document["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)
    for name, schema in document["components"]["schemas"].items():
        yield f"json {name}: {' '.join(schema.get('properties', ()))}"


def describe():
    return [*_python(), *_commands(), *_routes()]


if __name__ == "__main__":
    FROZEN.write_text("\n".join(describe()) + "\n")
