import pytest

from asrep.data.event_types import type_code
from asrep.reading.log.segment import rows_of

TIME = "2025-01-02T10:00:00Z"


def track(event, user="ann", **properties):
    return {"type": "track", "event": event, "userId": user, "timestamp": TIME, "properties": properties}


def test_an_order_gives_a_row_for_each_product():
    products = [{"product_id": 17850.0, "price": "2.5", "quantity": 2}, {"sku": "mug"}, {"name": "gift"}, 3]
    message = track("order_completed", order_id=9, products=products) | {"messageId": "m", "anonymousId": "c"}
    common = {"user": "ann", "visitor": "c", "time": TIME, "type": "Order Completed", "order": "9"}
    assert rows_of(message) == [
        common | {"item": "17850", "id": "m:0", "quantity": 2, "value": 5},
        common | {"item": "mug", "id": "m:1", "quantity": 1},
    ]


def test_a_refund_without_products_undoes_its_order():
    orders = {"9": rows_of(track("Order Completed", order_id=9, products=[{"sku": "mug", "price": 4}]))}
    [row] = rows_of(track("Order Refunded", order_id=9), order_lines=orders.get)
    assert (row["item"], row["type"], row["quantity"], row["value"]) == ("mug", "Order Completed", -1, -4)


@pytest.mark.parametrize(("kind", "field"), [("identify", "anonymousId"), ("alias", "previousId")])
def test_a_login_joins_a_visitor_to_a_user_and_leaves_the_traits(kind, field):
    message = {"type": kind, "userId": "ann", field: "cookie", "traits": {"email": "ann@example.com"}}
    assert rows_of(message) == [{"user": "ann", "visitor": "cookie"}]


@pytest.mark.parametrize(
    "message",
    [
        {},
        {"type": "page", "userId": "ann", "anonymousId": "c"},
        {"type": "identify", "userId": "ann"},
        track("Product List Viewed", products=[{"sku": "mug"}]),
        track("Product Viewed", user=None, sku="mug"),
        track("Product Viewed", sku=["mug"]),
        track("Order Refunded", order_id=9),
        track("Product Viewed") | {"properties": "mug"},
    ],
)
def test_other_messages_give_no_rows(message):
    assert rows_of(message) == []


def test_rows_take_the_names_of_a_models_types():
    types = ("Add to cart", "purchase", "view")
    events = ("Product Removed", "Order Completed", "Product Viewed", "Product Added to Wishlist")
    names = [rows_of(track(event, sku="mug"), types=types)[0]["type"] for event in events]
    assert names == [*types, "Product Added to Wishlist"]


def test_a_type_is_found_in_any_spelling_and_its_own_comes_first():
    assert type_code(("view", "add_to_cart"), " Add to cart") == 2
    assert type_code(("add_to_cart", "Add to cart"), "add to CART") == 2
    assert type_code(("1", "1.5"), "15") == type_code(("1",), "-1") == 0
