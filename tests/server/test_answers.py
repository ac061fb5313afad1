import json
from dataclasses import asdict

import pytest

import asrep
from asrep.cli.main import main
from asrep.store import folder


def as_json(answer):
    return json.loads(json.dumps(asdict(answer)))


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ({"history": ["sku-03", "sku-04"]}, ["sku-03", "sku-04"]),
        ({"history": ["sku-03", "nothing"], "k": 3}, ["sku-03", "nothing", "-k", "3"]),
        ({"history": ["sku-03"], "k": 1000, "repeats": True}, ["sku-03", "-k", "1000", "--repeats"]),
        ({"user": "user-007"}, ["--user", "user-007"]),
        ({"user": "user-007", "history": ["sku-20"]}, ["--user", "user-007", "sku-20"]),
        ({"user": "stranger"}, ["--user", "stranger"]),
    ],
)
def test_the_answer_is_that_of_the_command(client, shared_model, capsys, body, arguments):
    assert main(["recommend", str(shared_model), *arguments, "--json"]) == 0
    assert client.ask(**body) == json.loads(capsys.readouterr().out)


def test_times_mean_what_they_mean_in_python(client, shared_model):
    history = [
        {"item": "sku-09", "time": "2025-01-02T10:00:00+01:00"},
        {"item": "sku-03", "time": 1735808400},
        {"item": "sku-30", "time": "2025-03-01"},
    ]
    body = {"user": "user-007", "history": history, "at": "2025-02-01"}
    assert client.ask(**body) == as_json(asrep.load(shared_model).recommend(**body))
    assert client.ask(**body) != client.ask(**{**body, "at": None})


def test_items_come_with_their_titles(client, snapshot):
    titles = dict(zip(snapshot.items.ids, snapshot.titles, strict=True))
    items = client.ask(history=["sku-03"])["items"]
    assert [entry["title"] for entry in items] == [titles[entry["item"]] for entry in items]
    assert len(items) == 10


@pytest.mark.parametrize(
    ("route", "body"),
    [("/v1/recommend", {"history": ["sku-03"]}), ("/v1/recommend", {}), ("/v1/similar", {"item": "sku-03"})],
)
def test_allow_and_deny_filter_without_reordering(client, route, body):
    best = client.listed(route, **body, k=8)
    assert client.listed(route, **body, k=6, deny=best[:2]) == best[2:]
    assert client.listed(route, **body, allow=[best[5], "nothing", best[1]], deny=[best[5]]) == [best[1]]
    assert client.listed(route, **body, allow=[]) == []


def test_a_batch_answers_each_request_as_it_would_alone(client):
    requests = [
        {"history": ["sku-03", "nothing"], "k": 4},
        {},
        {"user": "user-007", "deny": ["sku-04"], "repeats": True, "k": 30},
        {"history": [{"item": "sku-11", "time": "2025-01-01"}], "allow": ["sku-12", "sku-13"]},
    ]
    for together, request in zip(
        client.ask("/v1/recommend/batch", requests=requests)["results"], requests, strict=True
    ):
        alone = client.ask(**request)
        assert together == {
            **alone,
            "items": [
                {**entry, "score": pytest.approx(entry["score"], abs=1e-4)} for entry in alone["items"]
            ],
        }
    assert client.ask("/v1/recommend/batch", requests=[]) == {"results": []}


def test_similar_items_and_priors_are_those_of_python(client, shared_model):
    model = asrep.load(shared_model)
    assert client.ask("/v1/similar", item="sku-03", k=4) == as_json(model.similar("sku-03", 4))
    priors = client.ask("/v1/priors", history=["sku-03"])
    assert priors == as_json(model.priors(["sku-03"]))
    assert priors["items"]


def test_a_model_without_priors_says_so(serve, other_snapshot, tmp_path):
    folder.save(tmp_path / "model", other_snapshot)
    client = serve(tmp_path / "model")
    refusal = client.post("/v1/priors", json={"history": ["sku-03"]})
    assert (refusal.status_code, client.get("/v1/model").json()["priors"]) == (422, False)
    assert "no prior items" in refusal.json()["detail"]


def test_a_number_is_the_id_with_its_digits(client):
    assert client.ask(history=[7, "007"])["unknown"] == ["7", "007"]


def test_json_is_read_whatever_its_declared_type(client):
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = client.post("/v1/recommend", content='{"history": ["sku-03"]}', headers=as_curl_sends)
    assert answer.json() == client.ask(history=["sku-03"])


def test_the_details_describe_the_model(client, snapshot):
    details = client.get("/v1/model").json()
    expected = {"model": "asrep", "users": 200, "items": len(snapshot.items), "events": 1000, "priors": True}
    assert details.items() >= {**expected, "model_id": client.ask()["model_id"]}.items()
    assert details["last_event"].startswith("2024-12")


def test_the_openapi_document_states_the_limits_and_the_faults(client):
    document = client.get("/openapi.json").json()
    fields = document["components"]["schemas"]["RecommendBody"]["properties"]
    assert (fields["k"]["maximum"], fields["history"]["maxItems"]) == (1000, 1000)
    assert set(document["paths"]["/v1/recommend"]["post"]["responses"]) == {
        "200",
        "401",
        "403",
        "413",
        "422",
        "503",
    }


def test_metrics_count_requests_lists_and_unknown_items(serve, shared_model, snapshot):
    client = serve(shared_model)
    model_id = client.ask(history=["sku-03", "nothing", "else"])["model_id"]
    client.ask("/v1/recommend/batch", requests=[{}, {}, {"allow": []}])
    client.post("/v1/recommend", json={"k": 0})
    client.get("/users/alice")

    assert client.metric("asrep_requests_total", route="/v1/recommend", status="200") == 1
    assert client.metric("asrep_requests_total", route="/v1/recommend", status="422") == 1
    assert client.metric("asrep_requests_total", route="other", status="404") == 1
    assert client.metric("asrep_request_seconds_count", route="/v1/recommend") == 2
    lists = [client.metric("asrep_lists_total", source=source) for source in ("model", "fallback", "empty")]
    assert lists == [1, 2, 1]
    assert client.metric("asrep_unknown_items_total") == 2
    assert client.metric("asrep_model_info", id=model_id, name="asrep") == 1
    assert client.metric("asrep_model_last_event_timestamp_seconds") == snapshot.end // 10**9
    assert "alice" not in client.get("/metrics").text
