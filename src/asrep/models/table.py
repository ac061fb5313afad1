"""The models by name."""

from asrep.models.base import Model
from asrep.models.popular import Popular

MODELS: dict[str, type[Model]] = {
    "popular": Popular,
}
DEFAULT_MODEL = "asrep"
