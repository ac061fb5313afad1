"""`together`: what else goes in a cart.

A blend of co-purchases with what any model expects after the cart.
"""

from dataclasses import replace

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import NO_TIME, Histories
from asrep.models.base import State
from asrep.models.blend import Blend, Contexts, contexts_of
from asrep.models.calibration import score_scale, usual_requests
from asrep.models.co_purchases import CoPurchases
from asrep.scoring.prediction import Prediction, Term, WeightedTerm
from asrep.scoring.query import Query, Scorer

CO_PURCHASES, ORDER_TREND = "co_purchases", "order_trend"  # their names among the terms of a prediction
_OF_MODEL = "model "  # ahead of the names of the model's own terms
_MODEL_WEIGHT = 0.9  # by default
_CONTEXTS = "always", "guest", "small cart", "age of counts"


class Together:
    """Scores queries that have a cart. Without stored weights, as in format 1, it uses default ones."""

    def __init__(
        self, model: Scorer, data: Dataset, stored: State | None, purchases: CoPurchases | None = None
    ) -> None:
        self._model, self.item_count, self._end = model, model.item_count, data.end
        self.purchases = purchases or CoPurchases(data)
        names = [_OF_MODEL + name for name in model.predict(usual_requests(data, 1)).terms]
        blend = stored and Blend.restore(stored, _CONTEXTS)
        if not blend or blend.weights.keys() != {*names, CO_PURCHASES, ORDER_TREND}:
            scale = score_scale(model, data)
            weights = {name: [_MODEL_WEIGHT * scale] for name in names}
            weights[CO_PURCHASES] = [weight for _, weight in CoPurchases.FEATURES]
            weights[ORDER_TREND] = [weight for _, weight in CoPurchases.TRENDS]
            blend = Blend.constant(weights, _CONTEXTS)
        self.blend = blend

    def asking(self, query: Query, cart: Histories) -> Query:
        """The query for these carts, which hold each item once, after the histories of `query`."""
        now = np.where(query.at == NO_TIME, np.maximum(query.histories.last_times, self._end), query.at)
        items, basket_starts = cart.items, np.full(len(cart.items), not self.purchases.baskets)
        if self.purchases.baskets:
            items, basket_starts[cart.offsets[:-1]] = items[cart.by_item[0]], True
        cart = Histories(items, now.repeat(cart.lengths), basket_starts, cart.offsets)
        return replace(query, at=now).with_cart(cart)

    def terms(self, query: Query) -> dict[str, Term]:
        assert query.cart is not None
        own = self._model.predict(query).terms
        terms: dict[str, Term] = {_OF_MODEL + name: WeightedTerm(*term) for name, term in own.items()}
        return {**terms, CO_PURCHASES: self.purchases.term(query.cart), ORDER_TREND: self.purchases.trend}

    def contexts(self, query: Query) -> Contexts:
        assert query.cart is not None
        sizes = query.cart.lengths
        own = {"guest": query.histories.lengths == sizes, "small cart": sizes**-0.5}
        return {**contexts_of(query, self._end), **own}

    def predict(self, query: Query) -> Prediction:
        blended = self.blend.predict(self.terms(query), self.contexts(query), self.item_count)
        terms = {
            name.removeprefix(_OF_MODEL): (term.term, term.weights * weights)
            if isinstance(term, WeightedTerm)
            else (term, weights)
            for name, (term, weights) in blended.terms.items()
        }
        return Prediction(terms, self.item_count)
