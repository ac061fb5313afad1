"""What a request's rules ask of its list, in the model's indices."""

from dataclasses import dataclass, field

from asrep.data.attributes import TextAttribute
from asrep.data.histories import Bools, Ints


@dataclass(slots=True, eq=False)
class Constraints:
    """Each rule fills in its part, and `make_lists` then only reads it. An export's lists all share one."""

    k: int
    repeats: bool  # whether items of the history may be listed
    allowed: Bools | None = None  # [items]; None for all
    among: Ints | None = None  # for `rank`: the only items to score, ascending, in place of `allowed`
    behind: Bools | None = None  # [items] those of `among` that go behind all the others
    caps: list[tuple[TextAttribute, int]] = field(default_factory=list)  # the most items that share a value
    max_repeats: int | None = None
    needs_attributes: bool = False  # whether the filter drops an item of which nothing is known
    exact: bool = False
    explain: bool = False
    unknown: list[str] = field(default_factory=list)  # ids in the rules that the model does not know

    @property
    def capped(self) -> bool:
        return bool(self.caps) or self.max_repeats is not None

    def narrow(self, mask: Bools) -> None:
        """Keep the items that `mask` marks. It covers `among` if there is one, and else the catalogue."""
        if self.among is not None:
            self.among = self.among[mask]
        else:
            self.allowed = mask if self.allowed is None else self.allowed & mask

    def allow(self, mask: Bools) -> None:
        """Keep the items that a mask over the whole catalogue marks."""
        self.narrow(mask if self.among is None else mask[self.among])
