"""Titles and descriptions by TF-IDF of their words and character n-grams, in any script.

Stored models know terms by their hashes, so the way that text is cut into terms may not change.
"""

import re
import unicodedata
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Floats, offsets_of
from asrep.data.items import Items
from asrep.kernels.dense import unit_rows
from asrep.kernels.sparse import ItemMatrix
from asrep.models.base import State
from asrep.runtime.caching import cached_property

# Japanese, Chinese and Korean, in which one character or two make a word.
_WIDE = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
_WORD = f"[{_WIDE}]+|[^{_WIDE} ]+"  # slow to compile, so that waits until it is needed
_LONGEST = 300  # characters of a title or a description
_DESCRIPTION = 1.5  # about the length of its vector, where each word of the title has 1
_TERMS = 1 << 14  # the most that a model stores
_SAMPLE = 1 << 15  # texts at a time, and enough to fit on


class _Letters(dict[int, int]):
    """For `str.translate`: a space for all but letters, digits and marks. `re` takes vowel marks for gaps."""

    def __missing__(self, code: int) -> int:
        return self.setdefault(code, code if unicodedata.category(chr(code))[0] in "LMN" else ord(" "))


_LETTERS = _Letters()


def words_of(text: str) -> list[str]:
    return re.findall(_WORD, unicodedata.normalize("NFKC", text[:_LONGEST]).casefold().translate(_LETTERS))


def bag_of(title: str, description: str) -> dict[str, float]:
    """The weight of each word."""
    words = words_of(description) if description else []
    return dict.fromkeys(words, _DESCRIPTION / (len(words) + 9) ** 0.5) | dict.fromkeys(words_of(title), 1.0)


def terms_of(word: str) -> list[str]:
    """The word itself, and its n-grams."""
    text, sizes = (word, (1, 2)) if re.match(f"[{_WIDE}]", word) else (f" {word} ", (3, 4))
    grams = [text[start : start + size] for size in sizes for start in range(len(text) - size + 1)]
    return [f"={word}", *grams]


@dataclass(frozen=True, eq=False)
class Texts:
    """The counts of each text's terms, as the product of two matrices. That keeps them ten times smaller."""

    words: ItemMatrix  # from texts to their distinct words
    terms: ItemMatrix  # from words to their terms
    hashes: NDArray[np.uint32]  # [terms] ascending

    @classmethod
    def of(cls, texts: Sequence[tuple[str, str]]) -> Self:
        """From pairs of a title and a description."""
        return cls.of_bags([bag_of(title, description) for title, description in texts], terms_of)

    @classmethod
    def of_bags(cls, bags: Sequence[Mapping[str, float]], split: Callable[[str], list[str]]) -> Self:
        """From the weight of each word in each text."""
        numbers: dict[str, int] = {}
        words = ItemMatrix(
            offsets_of(np.fromiter(map(len, bags), np.int64)),
            np.array([numbers.setdefault(word, len(numbers)) for bag in bags for word in bag], np.int32),
            np.array([weight for bag in bags for weight in bag.values()], np.float32),
        )
        terms = [[zlib.crc32(term.encode(errors="replace")) for term in split(word)] for word in numbers]
        lengths = np.fromiter(map(len, terms), np.int64)
        hashes, places = np.unique(
            np.array([t for each in terms for t in each], np.uint32), return_inverse=True
        )
        weights = (lengths**-0.5).repeat(lengths).astype(np.float32)
        return cls(words, ItemMatrix(offsets_of(lengths), places.astype(np.int32), weights), hashes)

    @cached_property
    def frequencies(self) -> Floats:
        """[terms] about how many texts have each."""
        texts = np.bincount(self.words.items, minlength=len(self.terms)).repeat(np.diff(self.terms.offsets))
        return np.bincount(self.terms.items, texts, len(self.hashes)).astype(np.float32)

    @cached_property
    def rarities(self) -> Floats:
        """[terms] the inverse document frequencies, to a power that favours brands over common words."""
        return np.log1p(len(self.words) / self.frequencies, dtype=np.float32) ** np.float32(1.5)


def _product(matrix: ItemMatrix, table: Floats) -> Floats:
    """`matrix @ table` without SciPy: the first entry of every row, then the second, and so on."""
    lengths = np.diff(matrix.offsets)
    sums = np.zeros((len(matrix), table.shape[1]), np.float32)
    for step in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > step)
        entries = matrix.offsets[rows] + step
        sums[rows] += table[matrix.items[entries]] * matrix.values[entries, None]
    return sums


class TextEncoder:
    """Latent semantic analysis: the TF-IDF of an item's text, cut to a few dimensions by a truncated SVD."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._known: dict[tuple[str, str], bytes] = {}  # the last vectors, since a refresh changes few texts

    @classmethod
    def fit(cls, items: Items, width: int) -> Self | None:
        """None unless some items share a term."""
        from scipy.sparse import csr_array  # a server has none, and fits nothing

        distinct = sorted(set(items.texts) - {("", "")})
        texts = Texts.of(distinct[:: len(distinct) // _SAMPLE + 1])
        common = np.argsort(-texts.frequencies, kind="stable")[:_TERMS]
        kept = np.sort(common[texts.frequencies[common] > 1])
        if len(distinct) < 2 or not len(kept):
            return None
        words, terms = (csr_array((m.values, m.items, m.offsets)) for m in (texts.words, texts.terms))
        terms = terms[:, kept].multiply(texts.rarities[kept]).tocsr()
        lengths = np.sqrt(words.power(2) @ terms.power(2).sum(1))
        words = words.multiply(1 / np.maximum(lengths, 1e-9)[:, None]).tocsr()

        # A randomised SVD (Halko et al., 2011). It stops early, which keeps a trace of the rarer words.
        sketch = np.random.default_rng(0).standard_normal((words.shape[0], width + 32), np.float32)
        sketch = _orthonormal(words @ (terms @ (terms.T @ (words.T @ sketch))))
        projection = _orthonormal(terms.T @ (words.T @ sketch))[:, -width:] * texts.rarities[kept, None]
        scales = np.maximum(np.abs(projection).max(1), 1e-12) / 127
        rounded = np.rint(projection / scales[:, None]).astype(np.int8)
        return cls(State({"hashes": texts.hashes[kept], "directions": rounded, "scales": scales}))

    def vectors(self, items: Items) -> Floats:
        """[items, width] of length one; zeros for an item with no known term."""
        known = {text: self._known.get(text, b"") for text in items.texts}
        new = [text for text, vector in known.items() if not vector]
        for start in range(0, len(new), _SAMPLE):
            batch = new[start : start + _SAMPLE]
            known.update(zip(batch, map(np.ndarray.tobytes, self._encoded(Texts.of(batch))), strict=True))
        self._known = known
        vectors = np.frombuffer(b"".join(map(known.__getitem__, items.texts)), np.float16)
        return vectors.reshape(len(items), -1).astype(np.float32)

    def _encoded(self, texts: Texts) -> NDArray[np.float16]:
        hashes, projection, scales = (self.state.arrays[name] for name in ("hashes", "directions", "scales"))
        rows = np.searchsorted(hashes, texts.hashes).clip(max=len(hashes) - 1)
        weights, terms = scales[rows] * (hashes[rows] == texts.hashes), texts.terms
        known = ItemMatrix(
            terms.offsets, rows[terms.items].astype(np.int32), terms.values * weights[terms.items]
        )
        return unit_rows(_product(texts.words, _product(known, projection))).astype(np.float16)


def _orthonormal(columns: Floats) -> Floats:
    """The left singular vectors, the strongest last."""
    squares, directions = np.linalg.eigh((columns.T @ columns).astype(np.float64))
    kept = squares > 1e-6 * squares[-1]
    basis: Floats = columns @ (directions[:, kept] / np.sqrt(squares[kept])).astype(np.float32)
    return basis
