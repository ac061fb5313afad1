"""Opening the Optuna study of a search, and making sure that its earlier trials measured the same thing."""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import optuna
from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from asrep.errors import InputError
from asrep.evaluation.folds import Fold
from asrep.fitting.task import Task

_ATTEMPTS = 4


def data_digest(fold: Fold, task: Task) -> str:
    """Of all that a trial reads."""
    digest = hashlib.sha256(json.dumps([fold.items.ids, task.repeats, task.items.content is None]).encode())
    digest.update(repr(task.target_types).encode())
    replayed = [fold.replay.histories] if fold.replay else []
    for part in fold.histories, fold.cases.query.histories, fold.cases.targets, *replayed:
        for array in part.items, part.times, part.basket_starts, part.offsets, *part.optional.values():
            digest.update(np.ascontiguousarray(array).data)
    digest.update(np.ascontiguousarray(fold.cases.query.at).data)
    if task.items.content is not None:
        # Workers on different hardware embed text with different rounding, so not the values themselves.
        digest.update(str(task.items.content.shape).encode() + task.items.content.any(1).tobytes())
    return digest.hexdigest()


def open_study(storage: str, name: str | None, *, data: str, search: Mapping[str, object]) -> optuna.Study:
    """Create or continue a study in a file or at a URL. By default each search of each log has its own."""
    described = json.dumps(search, sort_keys=True)
    name = name or f"{search['model']}-{hashlib.sha256((data + described).encode()).hexdigest()[:8]}"
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = _create(storage, name)
    for key, value, other in (
        ("data", data, "other data, or another split"),
        ("search", described, "other settings"),
    ):
        if key not in study.user_attrs and not study.trials:
            study.set_user_attr(key, value)
        if study.user_attrs.get(key) != value:
            raise InputError(
                f"The study {name!r} was made for {other}, so its trials cannot be compared with new ones. "
                "Pass another --storage, or a new name with --study."
            )
    return study


def _create(storage: str, name: str, attempts: int = _ATTEMPTS) -> optuna.Study:
    # A URL may hold a password, so no message repeats it.
    where, url = "the --storage URL", storage
    if "://" not in storage:
        where, url = storage, URL.create("sqlite", database=str(Path(storage).resolve())).render_as_string()
    try:
        return optuna.create_study(
            storage=optuna.storages.RDBStorage(url),
            study_name=name,
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        )
    except ImportError as error:
        raise InputError(f"The database driver for {where} is not installed: {error.__cause__}.") from error
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError, ValueError) as error:
        if attempts == 1 or not isinstance(error, DBAPIError | optuna.exceptions.StorageInternalError):
            cause = (
                error.orig if isinstance(error, DBAPIError) else "expected a form such as sqlite:///study.db"
            )
            raise InputError(f"Cannot keep the study in {where}: {cause}.") from error
    # Workers that start together race to create the tables.
    time.sleep(0.2)
    return _create(storage, name, attempts - 1)
