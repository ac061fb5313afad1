"""What `tune` searches. A model's space is the part of a table here for which it has settings."""

from collections.abc import Collection

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import ValidationError

from asrep.errors import InputError
from asrep.models.choice import Choice

Space = dict[str, BaseDistribution]

SPACES: dict[str, Space] = {
    "default": {
        "dim": CategoricalDistribution([32, 64, 128]),
        "layers": IntDistribution(1, 3),
        "dropout": FloatDistribution(0.1, 0.7, step=0.05),
        "learning_rate": FloatDistribution(5e-4, 2e-2, log=True),
        "weight_decay": FloatDistribution(1e-3, 0.3, log=True),
        "l2": FloatDistribution(1e-5, 0.1, log=True),
        "prior_count": IntDistribution(0, 15),
        "short_length": IntDistribution(2, 20),
        "mask_rate": FloatDistribution(0.1, 0.7, step=0.05),
        "fade": FloatDistribution(0.2, 1, step=0.05),
        "ridge": FloatDistribution(1, 3000, log=True),
        "together": FloatDistribution(0.01, 3, log=True),
        "half_life_days": FloatDistribution(0.25, 365, log=True),
    },
    # Section 4.2 of the paper, with k and M from section 4.4.
    "paper": {
        "dim": CategoricalDistribution([32, 64, 128]),
        "l2": CategoricalDistribution([0.0, 0.0001, 0.001, 0.01, 0.1]),
        "max_length": CategoricalDistribution([50, 100]),
        "layers": CategoricalDistribution([1, 2, 3]),
        "mask_rate": CategoricalDistribution([0.2, 0.3, 0.5, 0.7]),
        "prior_count": IntDistribution(1, 19, step=2),
        "short_length": IntDistribution(6, 18, step=4),
    },
}


def space_for(choice: Choice, name: str, fixed: Collection[str]) -> Space:
    """Without the `fixed` settings, and without values that they rule out, as `heads` does for `dim`."""
    if name not in SPACES:
        raise InputError(f"There is no search space {name!r}. Choose from: {', '.join(SPACES)}.")
    settings = choice.config.model_dump()
    # These would be searched in vain: masking without masks, and a penalty that the model does not use.
    idle = ["mask_rate"] if settings.get("bidirectional") is False else []
    idle += [key for key in ("l2", "weight_decay") if name == "default" and not settings.get(key)]
    space: Space = {}
    for key, values in SPACES[name].items():
        if key in fixed or key in idle or key not in settings:
            continue
        if not isinstance(values, CategoricalDistribution):
            space[key] = values
        elif kept := [value for value in values.choices if _accepts(choice, settings | {key: value})]:
            space[key] = CategoricalDistribution(kept)
    if not space:
        unfixed = " that --set leaves free" if fixed else ""
        raise InputError(
            f"There is nothing to tune: {choice.name} has no setting in the {name} space{unfixed}."
        )
    return space


def _accepts(choice: Choice, settings: dict[str, object]) -> bool:
    try:
        choice.kind.config_type.model_validate(settings)
    except ValidationError:
        return False
    return True
