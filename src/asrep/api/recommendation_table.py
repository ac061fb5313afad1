"""The lists that `Recommender.recommend_many` returns."""

from importlib import import_module
from typing import Any

import numpy as np

from asrep.answering.export import Export

_DTYPES = {str: object, int: np.int64, float: np.float64}


class RecommendationTable:
    """Rows of user, rank, item, score and source, as in an export. The constructor is internal.

    `unknown` has the ids in the histories and the rules that the model does not know. `warnings` is as in
    `Recommendations`.
    """

    def __init__(self, export: Export, unknown: tuple[str, ...]) -> None:
        self.unknown, self.model_id, batches = unknown, export.engine.model_id, list(export.batches())
        self.warnings = tuple(export.constraints.warnings)
        self._columns = {
            name: np.concatenate([np.empty(0), *(batch[name] for batch in batches)]).astype(_DTYPES[kind])
            for name, kind in export.columns.items()
        }

    def __len__(self) -> int:
        return len(self._columns["item"])

    def __repr__(self) -> str:
        return f"RecommendationTable({len(self)} rows of {', '.join(self._columns)})"

    def to_arrow(self) -> Any:
        """As a `pyarrow.Table`."""
        arrow = import_module("pyarrow")
        columns = self._columns.items()
        return arrow.table(
            {name: arrow.array(a, arrow.string() if a.dtype == object else None) for name, a in columns}
        )

    def to_pandas(self) -> Any:
        """As a `pandas.DataFrame`."""
        return import_module("pandas").DataFrame(self._columns)

    def to_polars(self) -> Any:
        """As a `polars.DataFrame`."""
        polars = import_module("polars")
        return polars.DataFrame(
            [
                polars.Series(name, a.tolist(), polars.String)
                if a.dtype == object
                else polars.Series(name, a)
                for name, a in self._columns.items()
            ]
        )
