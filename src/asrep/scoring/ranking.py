"""Scores into lists and ranks. Evaluation, export and the server all rank here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import Bools, Floats, Ints, ranges
from asrep.scoring.query import Cases, Query, Scorer

_SCORES_PER_CHUNK = 1 << 22
_BLOCK = 64
_FLOAT = torch.finfo(torch.float32)


@dataclass(frozen=True, eq=False)
class Lists:
    """The best items of each request, best first. A row with too few eligible items ends in -1."""

    items: Ints  # [requests, min(k, catalogue)]
    scores: Floats


def chunks(query: Query, item_count: int) -> Iterator[Ints]:
    """Rows of `query` in groups whose scores take bounded memory. Requests close in time go together."""
    order = np.argsort(query.at, kind="stable")
    size = min(max(_SCORES_PER_CHUNK // item_count, 32), 1024)
    for start in range(0, len(order), size):
        yield order[start : start + size]


@torch.no_grad()
def eligible_scores(scorer: Scorer, query: Query, *, repeats: bool, allowed: Bools | None = None) -> Tensor:
    """[requests, items] scores: -inf for an item that may not be listed, and finite for all others.

    `repeats` lets the items of a history return; `allowed` is a mask over the catalogue. NaN ranks last.
    """
    scores = scorer.score(query)
    if not math.isfinite(scores.sum()):
        scores.nan_to_num_(nan=_FLOAT.min)
    if allowed is not None:
        scores.masked_fill_(torch.as_tensor(~allowed, device=scores.device), -torch.inf)
    if not repeats:
        seen = torch.from_numpy(query.histories.owners * scores.shape[1] + query.histories.items)
        scores.view(-1).index_fill_(0, seen.to(scores.device), -torch.inf)
    return scores


def _order_keys(scores: Tensor, indices: Tensor) -> Tensor:
    """Integers that sort as the scores do, with the lower index ahead among equal scores."""
    bits = (scores + 0.0).view(torch.int32)  # adding zero turns -0.0 into 0.0
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32) - indices


def best(scores: Tensor, k: int) -> Lists:
    """The top `k` of each row of `eligible_scores`. Equal scores come in catalogue order."""
    rows, count = scores.shape
    if rows == 1 and scores.is_cpu and k < count:  # a request alone, where each PyTorch call shows
        row = scores.numpy()[0]
        found = np.flatnonzero(row >= max(np.partition(row, -k)[-k], _FLOAT.min))
        if len(found) >= k:
            found = found[np.argsort(-row[found], kind="stable")[None, :k]]
            return Lists(found, row[found])
    blocks = count // _BLOCK
    columns = torch.arange(count, device=scores.device).expand(rows, count)
    if blocks > 4 * k:
        # The k best items lie in the k blocks with the best maxima, or in the remainder past the last
        # block. Taking maxima is several times faster than a top-k over the whole row.
        maxima = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2)
        chosen = _order_keys(maxima, columns[:, :blocks]).topk(k, sorted=False).indices
        inside = (chosen[:, :, None] * _BLOCK + columns[:, None, :_BLOCK]).flatten(1)
        columns = torch.cat([inside, columns[:, blocks * _BLOCK :]], 1)
        scores = scores.gather(1, columns)
    places = _order_keys(scores, columns).topk(min(k, count)).indices
    top = scores.gather(1, places).cpu().numpy()
    return Lists(np.where(top > -np.inf, columns.gather(1, places).cpu().numpy(), -1), top)


def top_k(scorer: Scorer, query: Query, k: int, *, repeats: bool, allowed: Bools | None = None) -> Lists:
    shape = len(query), min(k, scorer.item_count)
    lists = Lists(np.empty(shape, np.int64), np.empty(shape, np.float32))
    for rows in chunks(query, scorer.item_count):
        found = best(eligible_scores(scorer, query.take(rows), repeats=repeats, allowed=allowed), k)
        lists.items[rows], lists.scores[rows] = found.items, found.scores
    return lists


def ranks_of(scores: Tensor, rows: Ints, columns: Ints) -> Floats:
    """The rank, from 1, of each `scores[row, column]` in its row. `rows` ascends.

    A target ranks behind all that tie with it. One that is not eligible, is past the last column, or had
    no valid score has rank infinity.
    """
    table = scores.cpu().numpy()
    inside = columns < table.shape[1]
    own = table[rows, np.where(inside, columns, 0)]
    ranks = np.empty(len(rows), np.float32)
    if np.array_equal(rows, np.arange(len(table))):
        ranks[:] = _count_at_least(table, own)
    else:
        step = max(_SCORES_PER_CHUNK // table.shape[1], 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            ranks[part] = _count_at_least(table[rows[part]], own[part])
    ranks[~inside | (own <= _FLOAT.min)] = np.inf
    return ranks


def _count_at_least(table: Floats, own: Floats) -> Ints:
    # Packing the comparison into bits first is several times faster than summing booleans.
    counts: Ints = np.bitwise_count(np.packbits(table >= own[:, None], axis=1)).sum(1, dtype=np.int64)
    return counts


def target_ranks(scorer: Scorer, cases: Cases, *, repeats: bool) -> Floats:
    """[targets] the rank of each held-out item in the whole catalogue, as `ranks_of` defines it."""
    ranks = np.empty(len(cases.targets.items), np.float32)
    for rows in chunks(cases.query, scorer.item_count):
        chunk = cases.take(rows)
        scores = eligible_scores(scorer, chunk.query, repeats=repeats)
        places = ranges(cases.targets.offsets[rows], chunk.targets.lengths)
        ranks[places] = ranks_of(scores, chunk.targets.owners, chunk.targets.items)
    return ranks
