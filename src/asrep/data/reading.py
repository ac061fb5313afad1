"""From a log to its events."""

from typing import Any

import duckdb
import numpy as np

from asrep.data import named
from asrep.data.events import Events
from asrep.data.histories import NO_TIME, Histories, offsets_of
from asrep.data.vocabulary import Vocabulary


def read_events(source: Any, *, where: str | None = None, **options: Any) -> Events:
    """Read a named data set, or a CSV file of user, item and time."""
    name = named.name_of(source)
    benchmark, time_col, dialect = False, 3, ""
    paths = [str(path) for path in (source if isinstance(source, list) else [source])]
    if name:
        data_set = named.DATA_SETS[name]
        paths = [str(named.fetch(name, file)) for file in data_set.files]
        benchmark, time_col = data_set.benchmark, data_set.time_col
        dialect = f", header=false, delim='{data_set.separator}'"
    rows = duckdb.connect().sql(f"FROM read_csv({paths}, all_varchar=true{dialect})").fetchall()
    user_ids, users = np.unique([row[0] for row in rows], return_inverse=True)
    item_ids, items = np.unique([row[1] for row in rows], return_inverse=True)
    if len(rows[0]) < 3:
        times, benchmark_order = np.full(len(rows), NO_TIME), True
    else:
        texts = [row[time_col - 1] for row in rows]
        parsed = [np.datetime64(int(t), "s") if t.isdigit() else np.datetime64(t) for t in texts]
        times, benchmark_order = np.array(parsed, "datetime64[ns]").astype(np.int64), benchmark
    order = np.argsort(users, kind="stable") if benchmark_order else np.lexsort((items, times, users))
    users, items, times = users[order], items[order], times[order]
    opens = np.append(True, (np.diff(users) != 0) | (np.diff(times) != 0)) | benchmark_order
    histories = Histories(items, times, opens, offsets_of(np.bincount(users)))
    vocabularies = Vocabulary(tuple(user_ids.tolist())), Vocabulary(tuple(item_ids.tolist()))
    return Events(histories, *vocabularies, benchmark=benchmark, name=name or "log")
