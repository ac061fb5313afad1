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
        tmp_path / "model", replace(snapshot, titles=titles, events=replace(snapshot.events, items=ids))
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


def test_the_page_tells_of_a_server_that_is_gone(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#recommendations li")).to_have_count(10)
    page.route("**/v1/recommend", lambda route: route.abort())
    page.locator("#matches button").first.click()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
