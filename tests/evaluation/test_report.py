import shutil
from dataclasses import replace

import pytest
from evaluation.logs import TINY, log_of

from asrep.cli.main import main
from asrep.data.catalog import Catalog
from asrep.data.vocabulary import Vocabulary
from asrep.report.charts import line_panels
from asrep.report.evaluation import write_report
from asrep.report.questions import questions_of
from asrep.report.terminal import print_evaluation
from asrep.runtime.run import Run
from asrep.snapshot import Training
from asrep.studies.compare import compare
from asrep.studies.figures import summarise
from asrep.studies.plan import Splitting, plan_for

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = "</title><script>alert(1)</script><img src=x>\"'&amp;{{7*7}}[/b]$^$"


@pytest.fixture(scope="module")
def hostile(small_shop):
    users, items = (
        Vocabulary(tuple(HOSTILE + id for id in ids.ids)) for ids in (small_shop.users, small_shop.items)
    )
    events = replace(
        small_shop,
        users=users,
        items=items,
        name="/private/<img src=x>&amp;.csv",
        notes=(HOSTILE,),
        dropped={HOSTILE: 1},
    )
    catalog = Catalog(
        items, tuple(f"Title {HOSTILE}" + "x" * 500 * (place % 2) for place in range(len(items)))
    )
    comparison = compare(plan_for(events, catalog=catalog), Run(), models=["asrep", "popular"], settings=TINY)
    return comparison, summarise(comparison)


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_page_works_offline_and_keeps_hostile_text_as_text(hostile, tmp_path):
    from playwright.sync_api import sync_playwright

    comparison, evaluation = hostile
    write_report(comparison, evaluation, tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        happened = []
        for event in "request", "console", "pageerror":
            page.on(event, lambda what: happened.append(getattr(what, "url", what)))
        page.goto((tmp_path / "report.html").as_uri())

        assert happened == [page.url]
        assert page.locator("script, img").count() == 0
        assert page.title() == page.inner_text("h1") == "Recommendation accuracy: <img src=x>&amp;.csv"
        assert HOSTILE in page.inner_text("ul")
        assert questions_of(comparison, evaluation)[0].verdict()[0] in page.inner_text(".verdict")
        for name, figures in evaluation.models.items():
            row = page.locator("#full tbody tr", has_text=name).inner_text()
            assert f"{figures.full['ndcg@10']:.4f}" in row
        charts = page.locator("figure svg:visible").all()
        assert len(charts) == 5
        assert all(chart.bounding_box()["height"] > 100 for chart in charts)
        assert "fine-tuning" in charts[4].text_content()

        card = page.locator(".card").first
        assert f"{HOSTILE}user-" in card.locator("h3").inner_text()
        assert card.locator("dt").all_text_contents() == ["Priors", "History", "Recommended", "Chosen next"]
        for row in card.locator("dd").all_text_contents():
            assert f"Title {HOSTILE[:50]}" in row
            assert f"{HOSTILE}sku-" in row
        for width in 1200, 380:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_page_reads_on_a_phone_on_paper_and_in_the_dark(hostile, tmp_path):
    from playwright.sync_api import sync_playwright

    write_report(*hostile, tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(
            viewport={"width": 360, "height": 700}
        )
        page.goto((tmp_path / "report.html").as_uri())
        opening = page.inner_text("main section")
        assert all(
            words in opening for words in ("Out of 100 visits", "best simple rule", "How sure", "What to do")
        )
        assert "NDCG" not in opening
        sizes = (
            "texts => texts.map(t => parseFloat(getComputedStyle(t).fontSize) * "
            "Math.hypot(t.getScreenCTM().a, t.getScreenCTM().b))"
        )
        assert min(page.locator("svg:visible text").evaluate_all(sizes)) >= 10

        colours = (
            "() => [getComputedStyle(document.body).backgroundColor, "
            "getComputedStyle(document.querySelector('.narrow text')).fill]"
        )
        light = page.evaluate(colours)
        page.emulate_media(color_scheme="dark")
        assert all(one != other for one, other in zip(light, page.evaluate(colours), strict=True))

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1000})  # A4, within its margins
        assert (
            max(page.locator("table").evaluate_all("all => all.map(t => t.getBoundingClientRect().right)"))
            <= 680
        )


def test_hostile_text_stays_text_in_the_terminal_and_in_charts(hostile, capsys):
    print_evaluation(*hostile)
    assert HOSTILE in capsys.readouterr().out
    svg = line_panels({HOSTILE: {HOSTILE: ([1, 2], [3, 4])}}, HOSTILE)
    assert "<script" not in svg
    assert svg.count("$^$") == 6  # three labels, wide and narrow


def test_a_stage_that_runs_twice_has_two_curves(hostile, tmp_path):
    comparison, evaluation = hostile
    (attempt,) = comparison.attempts["asrep"]
    attempts = comparison.attempts | {
        "asrep": [replace(attempt, training=Training(epochs=attempt.training.epochs * 2))]
    }
    write_report(replace(comparison, attempts=attempts), evaluation, tmp_path / "report.html")
    assert "fine-tuning (2)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_writes_a_page_even_for_one_model_and_one_user(tmp_path):
    (tmp_path / "log.csv").write_text("user,item\nann,a\nann,b\n")
    assert (
        main(["evaluate", str(tmp_path / "log.csv"), "--model=popular", f"--report={tmp_path}/r.html"]) == 0
    )
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "nothing is compared" in page
    assert "every figure is rough" in page
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "r.html"]


@pytest.mark.parametrize(
    ("loyal", "baseline", "expected"),
    [
        (30, "popular", ["buy-again does best", "above the baseline, popular", ": a significant"]),
        (2, "popular", ["buy-again is ahead, but not clearly", "not a significant"]),
        (30, None, ["No model beats the baseline, buy-again", "runner-up, popular", ": a significant"]),
        (0, None, ["No model does better"]),
    ],
)
def test_the_verdict_claims_only_what_the_test_shows(loyal, baseline, expected):
    # Loyal users buy z again, which is never the most popular item. The rest buy an item that no model knows.
    users = {f"u{user}": "z1 z2" if user < loyal else "a1 q2" for user in range(80)}
    plan = plan_for(log_of(**users), Splitting("last"), repeats=True)
    comparison = compare(plan, Run(), models=["popular", "buy-again"], baseline=baseline)
    said = " ".join(questions_of(comparison, summarise(comparison))[0].verdict())
    assert all(phrase in said for phrase in expected), said
