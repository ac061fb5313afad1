"""The routes for product pages, search and campaigns, and who may see personal data."""

import json
from dataclasses import asdict

import pytest

import asrep

RULES = {"filter": {"price": {"max": 60}}, "max_per": {"category": 1}, "explain": True}
PERSONAL = [
    ("GET", "/v1/history?user=user-007", None),
    ("POST", "/v1/audience", {"items": ["sku-01"]}),
    ("POST", "/v1/recommend", {"user": "user-007", "explain": True}),
    ("POST", "/v1/recommend/batch", {"requests": [{"user": "user-007", "explain": True}]}),
    ("POST", "/v1/rank", {"items": ["sku-01"], "user": "user-007", "explain": True}),
]


def as_json(answer):
    return json.loads(json.dumps(asdict(answer)))


@pytest.mark.parametrize(
    ("call", "fields"),
    [
        ("recommend", {"history": [{"item": "sku-01", "type": "wish"}], **RULES}),
        ("together", {"items": ["sku-01", "x"], "user": "user-007", **RULES}),
        ("rank", {"items": ["x", "sku-03", "sku-02"], "history": ["sku-01"]}),
        ("similar", {"item": "sku-01", **RULES}),
        ("audience", {"items": ["sku-01"], "k": 5, "new_buyers": True}),
    ],
)
def test_a_route_answers_as_python_does(client, shared_model, call, fields):
    assert client.ask(f"/v1/{call}", **fields) == as_json(getattr(asrep.load(shared_model), call)(**fields))


def test_a_history_is_the_stored_one(client, shared_model):
    assert client.get("/v1/history", params={"user": "user-007"}).json() == as_json(
        asrep.load(shared_model).history("user-007")
    )
    assert client.get("/v1/history").status_code == 422


@pytest.mark.parametrize(
    "rule", [{"filter": {"colour": "red"}}, {"filter": {"category": {"min": 1}}}, {"max_per": {"x": 1}}]
)
def test_a_bad_rule_is_refused_with_the_choices(client, rule):
    refusal = client.post("/v1/recommend", json=rule)
    assert (refusal.status_code, "'price'" in refusal.json()["detail"]) == (422, True)


@pytest.mark.parametrize(("method", "route", "body"), PERSONAL)
def test_personal_data_needs_the_key_or_loopback(client, serve, shared_model, method, route, body):
    def status(server, **headers):
        return server.request(method, route, json=body, headers=headers).status_code

    keyed = serve(shared_model, key="sesame", loopback=False)
    assert (status(keyed), status(keyed, Authorization="Bearer sesame")) == (401, 200)
    assert status(serve(shared_model, loopback=False)) == 403
    assert (status(client), status(client, Host="shop.example")) == (200, 403)


def test_the_deny_file_binds_every_list(serve, model, tmp_path):
    (tmp_path / "deny.txt").write_text("sku-02\n")
    client = serve(model, deny=tmp_path / "deny.txt")
    assert "sku-02" not in client.listed("/v1/together", items=["sku-01"], k=99)
    assert client.listed("/v1/rank", items=["sku-02", "sku-03"]) == ["sku-03"]
