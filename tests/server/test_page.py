"""The page at `/`, in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from asrep.data.vocabulary import Vocabulary
from asrep.store import folder

HOSTILE = (
    '<img src=x onerror="window.ran = true">',
    "</bdi></li><script>window.ran = true</script>",
    '" onmouseover="window.ran = true',
    "&lt;b&gt; ${window.ran = true} {{7*7}}",
    "\u202eright to left \U0001f6d2",
    "W" * 2_000,
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def test_a_history_is_built_from_the_catalogue(page, client):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(str(client.base_url))
    expect(page.locator("#recommendations .id")).to_have_text(client.listed())
    expect(page.locator("#recommendations-note")).to_contain_text("trending")

    for text, item in ("TENT alp", "sku-01"), ("sku-02", "sku-02"):
        page.get_by_label("Catalogue").fill(text)
        expect(page.locator("#matches .id")).to_have_text([item])
        page.locator("#matches button").click()
    history = ["sku-01", "sku-02"]
    expect(page.locator("#history .title")).to_have_text(["Alpine tent", "Alpine sleeping bag"])
    expect(page.locator("#recommendations .id")).to_have_text(client.listed(history=history))
    expect(page.locator("#priors .id")).to_have_text(client.listed("/v1/priors", history=history))

    page.get_by_label("Remove Alpine tent").click()
    expect(page.locator("#recommendations .id")).to_have_text(client.listed(history=["sku-02"]))
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#recommendations .id")).to_have_text(client.listed())
    page.get_by_label("Catalogue").fill("no such thing")
    expect(page.locator("#matches-note")).to_have_text("Nothing matches.")
    assert all(url.startswith(str(client.base_url)) for url in asked)


def test_hostile_titles_and_ids_stay_text(browser, serve, snapshot, tmp_path):
    count = len(snapshot.items)
    titles = tuple(HOSTILE[item % len(HOSTILE)] for item in range(count))
    ids = Vocabulary(tuple(f"<b>{item}</b>" for item in range(count)))
    folder.save(
        tmp_path / "model",
        replace(
            snapshot,
            item_table=replace(snapshot.item_table, titles=titles),
            events=replace(snapshot.events, items=ids),
        ),
    )
    client = serve(tmp_path / "model")
    # Without the page's security policy, so that its script alone has to keep them text.
    with browser.new_page(bypass_csp=True, viewport={"width": 360, "height": 700}) as page:
        page.goto(str(client.base_url))
        for item in ids.ids[: len(HOSTILE)]:
            page.get_by_label("Catalogue").fill(item)
            expect(page.locator("#matches .id")).to_have_text([item])
            page.locator("#matches button").click()
        expect(page.locator("#history .title")).to_have_text(list(HOSTILE))
        expect(page.locator("#recommendations .id")).to_have_text(
            client.listed(history=ids.ids[: len(HOSTILE)])
        )
        assert page.locator("main :is(img, script, b, [onmouseover])").count() == 0
        assert page.evaluate("window.ran") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_asks_for_the_key(page, serve, shared_model):
    page.goto(str(serve(shared_model, key="open-sesame").base_url))
    field = page.get_by_label("API key")
    field.fill("guess")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    expect(page.locator("main")).to_be_hidden()
    field.fill("open-sesame")
    field.press("Enter")
    expect(page.locator("#recommendations li")).to_have_count(10)
    expect(page.get_by_role("alert")).to_be_hidden()


def add(page, item):
    page.get_by_label("Catalogue").fill(item)
    expect(page.locator("#matches .id")).to_have_text([item])
    page.locator("#matches button").click()


def test_a_key_may_have_any_letters(page, serve, shared_model):
    page.goto(str(serve(shared_model, key="sésame-钥匙").base_url))
    for key in "clé", "sésame-钥匙":
        page.get_by_label("API key").fill(key)
        page.get_by_label("API key").press("Enter")
        if key == "clé":
            expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    expect(page.locator("#recommendations li")).to_have_count(10)


def test_no_old_list_stays_while_the_server_is_gone_and_all_recovers_by_itself(page, start, shared_model):
    with start(shared_model) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#recommendations li")).to_have_count(10)
        expect(page.locator("#matches li")).to_have_count(10)
    page.locator("#matches button").first.click()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(page.locator("#recommendations li")).to_have_count(0)
    with start(shared_model, port=client.base_url.port) as client:
        history = page.locator("#history .id").all_text_contents()
        expect(page.locator("#recommendations .id")).to_have_text(client.listed(history=history))
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_server_that_does_not_answer_times_out(page, client):
    page.add_init_script(
        "{ const real = AbortSignal.timeout; AbortSignal.timeout = (ms) => real.call(AbortSignal, ms / 8); }"
    )
    page.route("**/v1/recommend", lambda route: None)
    page.goto(str(client.base_url))
    expect(page.get_by_role("alert")).to_have_text("The server did not answer in time.")
    page.unroute_all(behavior="ignoreErrors")


def test_after_a_swap_the_items_that_the_new_model_lacks_are_marked(page, serve, model, snapshot):
    page.goto(str(serve(model).base_url))
    add(page, "sku-01")
    expect(page.locator("#recommendations-note")).to_have_text("What is likely to come next.")
    renamed = Vocabulary(("other", *snapshot.items.ids[1:]))
    folder.save(model, replace(snapshot, events=replace(snapshot.events, items=renamed)))
    expect(page.locator("#history li.unknown")).to_contain_text("Unknown to this model")
    expect(page.locator("#recommendations-note")).to_contain_text("The model knows none of this")


def test_a_reload_keeps_the_history_and_a_double_click_removes_one_item(page, client):
    page.goto(str(client.base_url))
    for item in "sku-01", "sku-02", "sku-03":
        add(page, item)
    page.reload()
    expect(page.locator("#recommendations li")).to_have_count(10)
    page.locator("#history button").first.dblclick()
    expect(page.locator("#history .id")).to_have_text(["sku-02", "sku-03"])


def test_search_ignores_accents_and_shows_more(page, serve, snapshot, tmp_path):
    titles = tuple(f"Crème {item}" for item in range(len(snapshot.items)))
    folder.save(tmp_path / "model", replace(snapshot, item_table=replace(snapshot.item_table, titles=titles)))
    page.goto(str(serve(tmp_path / "model").base_url))
    page.get_by_label("Catalogue").fill("creme")
    expect(page.locator("#matches li")).to_have_count(10)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#matches li")).to_have_count(20)


def test_on_a_phone_adding_an_item_shows_on_the_screen(page, client):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(str(client.base_url))
    add(page, "sku-01")
    expect(page.get_by_role("status")).to_contain_text("Alpine tent")
    expect(page.get_by_role("status")).to_be_in_viewport()


def test_a_customers_cart_is_previewed_under_rules_and_with_reasons(page, client):
    page.goto(str(client.base_url))
    page.get_by_label("Customer").fill("user-007")
    page.get_by_role("button", name="Look up").click()
    stored = [event["item"] for event in client.get("/v1/history?user=user-007").json()["events"]]
    expect(page.locator("#stored .id")).to_have_text(stored[::-1])
    expect(page.locator("#recommendations .id")).to_have_text(client.listed(user="user-007"))

    page.get_by_label("Cart").check()
    add(page, "sku-01")
    page.get_by_label("Column").select_option("price")
    page.get_by_label("Kind of rule").select_option("max")
    page.get_by_label("Value").fill("40")
    page.get_by_role("button", name="Add rule").click()
    asked = {"user": "user-007", "items": ["sku-01"], "filter": {"price": {"max": 40}}, "explain": True}
    answer = client.ask("/v1/together", **asked)["items"]
    expect(page.locator("#recommendations .id")).to_have_text([entry["item"] for entry in answer])
    expect(page.locator("#recommendations .remark")).to_contain_text([entry["reason"] for entry in answer])

    page.get_by_label("Product page").check()
    add(page, "sku-02")
    expect(page.locator("#similar .id")).to_have_text(
        client.listed("/v1/similar", item="sku-02", filter=asked["filter"])
    )
