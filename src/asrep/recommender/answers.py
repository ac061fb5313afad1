"""What a recommender returns. The JSON of the command and of the server has the same fields."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RecommendedItem:
    """One entry of a list. Later versions may add fields, and values of `source`."""

    item: str
    score: float  # higher is better; comparable only within one list
    source: str  # "model", or "fallback" where nothing is known of the user
    title: str | None = None  # from the catalogue


@dataclass(frozen=True, slots=True)
class Recommendations:
    """A list of items, best first."""

    items: tuple[RecommendedItem, ...]
    unknown: tuple[str, ...]  # ids in the request that the model does not know, and so skipped
    model_id: str


@dataclass(frozen=True, slots=True)
class Prior:
    """An item that the model imagines came before a history."""

    item: str
    title: str | None = None


@dataclass(frozen=True, slots=True)
class Priors:
    """The pseudo-prior items of a history, oldest first."""

    items: tuple[Prior, ...]
    unknown: tuple[str, ...]
    model_id: str
