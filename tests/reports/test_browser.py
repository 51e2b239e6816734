import random
import re
import shutil
from urllib.parse import urldefrag

import pytest

import supmimic
from supmimic.reports import publish_study
from supmimic.store import Study, load_run
from tests.reports.made_up import HOSTILE
from tests.runs.ward import asked, write_ward
from tests.servers import serve
from tests.studies.mistakes.test_mistakes import DIAGNOSES, judged, scripted

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.slow

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
WIDTHS = {"laptop": 1280, "phone": 390}
expect = playwright.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(params=WIDTHS)
def page(request, browser):
    """Afterwards checks that it fitted its width, asked for nothing, and ran no one's markup."""
    width = WIDTHS[request.param]
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests, errors = [], []
    page.on("request", lambda sent: requests.append(sent.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    yield page
    assert errors == []
    fetched = {urldefrag(url).url for url in requests if not url.startswith(("data:", "blob:"))}
    assert fetched == {urldefrag(page.url).url}
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("window.hit") is None
    page.close()


def answered(benchmark, name):
    return benchmark.items.join(load_run(benchmark, name).answers, on="item_id")


def with_probabilities(body):
    reply = scripted(body)
    if isinstance(reply, dict) and "answer" in reply:
        doubt = random.Random(str(asked(body))).random() / 2
        reply["probability"] = 1 - doubt if reply["answer"] == "yes" else doubt
    return reply


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """Two models' whole runs with rationales and invalid answers, a baseline, and a study."""
    ward = write_ward(tmp_path_factory.mktemp("browser") / "ward", diagnoses=DIAGNOSES, per_task=1)
    with serve(with_probabilities) as server:
        for name in ("first", "second"):
            supmimic.evaluate(ward, f"openai/{name}", name=name, mode="reason", base_url=server.url)
        supmimic.evaluate(ward, "baseline/always-no", name="no")
        judged(ward, server)
    return ward


@pytest.fixture(scope="module")
def report(studied):
    return supmimic.report(studied, threshold=0.3, labels={"first": HOSTILE})


def open_everything(page, path):
    page.goto(path.as_uri())
    folds = page.eval_on_selector_all("details[id]", "folds => folds.map(fold => fold.id)")
    page.goto(f"{path.as_uri()}#open={'+'.join(folds)}")
    expect(page.locator("details[id]:not([open])")).to_have_count(0)


def test_the_report_leads_with_the_ranking_and_folds_the_rest(page, report):
    page.goto(report.path.as_uri())
    expect(page.locator("#table-leaderboard td.name")).to_have_text(["second", HOSTILE, "no"])
    expect(page.locator("table:visible")).to_have_count(2)
    expect(page.locator("figure:visible")).to_have_count(1)
    expect(page.locator("#verdict")).to_contain_text("0.250 ahead of =<img")
    expect(page.locator("#leaderboard .notes li", has_text="answers are invalid")).to_have_count(1)
    expect(page.locator("#leaderboard .notes")).to_contain_text("2 of 192 answers are invalid")
    expect(page.locator(".absent b")).to_have_text(
        ["Audit", "Sweep", "Probe", "Explanation", "Expert review"]
    )
    expect(page.locator(".absent code").first).to_have_text("supmimic audit BENCH")
    assert page.evaluate("document.body.scrollHeight") < 4500

    page.locator("#verdict a.term", has_text="balanced score").first.click()
    expect(page.locator("#meaning")).to_contain_text("Chance: 0.5. Higher is better.")
    expect(page.locator("#meaning")).to_be_in_viewport(ratio=1)
    page.locator("#study-mistakes > summary").click()
    modes = page.locator("[data-table=modes]")
    modes.locator(".legend summary").click()
    expect(modes.get_by_text("it never considered a deciding test result")).to_be_visible()
    sentences = " ".join(page.locator("#verdict, .notes li, .caption, dd").all_text_contents())
    assert re.findall(r"[a-z]+_[a-z]+|icd\d+:", sentences) == []


def test_back_reload_and_bookmarks_show_what_the_controls_say(page, studied, report):
    table, slider = page.locator("#table-diagnoses"), page.locator("#slider")
    sick = answered(studied, "second").filter("label")

    def expect_choices():
        expect(table.locator("select")).to_have_value("no")
        expect(table.locator("input")).to_have_value("disease 01")
        titles = [f"Disease {number:03}" for number in (*range(19, 9, -1), 1)]
        expect(table.locator("td.name:visible")).to_have_text(titles)
        expect(table.locator("td:first-child")).to_have_text(["no"] * 11)
        expect(table.locator("th[aria-sort=descending]")).to_have_text("Title")
        expect(slider.locator("input")).to_have_value("0.8")
        recall = (sick["p_yes"] >= 0.8).fill_null(False).mean()
        expect(slider.locator("[data-metric=sick_recall]").first).to_have_text(f"{recall:.3f}")

    page.goto(f"{report.path.as_uri()}#thresholds")
    expect(slider.locator("output")).to_have_text("0.30")
    slider.locator("input").fill("0.8")
    page.locator("nav").get_by_text("Diagnoses").click()
    expect(table.locator("select")).to_have_value("second")
    table.locator("select").select_option("no")
    table.locator("input").fill("disease 01")
    table.get_by_role("button", name="Title").click(click_count=2)
    expect_choices()
    bookmark = page.url
    page.goto("about:blank")
    page.go_back()
    expect_choices()
    page.reload()
    expect_choices()
    for _ in range(4):
        page.go_back()
    expect(table.locator("select")).to_have_value("second")
    expect(table.locator("td:first-child")).to_have_text(["second"] * DIAGNOSES)
    page.goto("about:blank")
    page.goto(bookmark)
    expect_choices()
    expect(table).to_be_in_viewport()


def test_diagnoses_sort_and_hide_no_row_without_a_sign(page, report):
    page.goto(f"{report.path.as_uri()}#diagnoses")
    table = page.locator("#table-diagnoses")
    expect(table.locator("tbody tr:visible")).to_have_count(15)
    table.get_by_role("button", name=f"Showing 15 of {DIAGNOSES} rows").click()
    table.get_by_role("button", name="AUC").click()
    cells = [text.split() for text in table.locator("td:last-child:visible").all_inner_texts()]
    expected = report.table("diagnoses").filter(run="second")["auc"].sort(descending=True)
    assert [float(value) for value, *_ in cells] == pytest.approx(list(expected), abs=0.00051)
    assert sorted(count for _, count, _ in cells) == ["7"] * 2 + ["8"] * 22  # two are invalid


def test_names_stay_in_view_while_numbers_scroll(page, report):
    open_everything(page, report.path)
    page.wait_for_function("() => document.querySelector('#table-build .fits')")
    found = page.eval_on_selector_all(
        ".sheet .box",
        """boxes => boxes.map(box => {
            box.scrollLeft = box.scrollWidth;
            const name = box.querySelector("td.name").getBoundingClientRect();
            const frame = box.getBoundingClientRect();
            return {
                scrolls: box.scrollLeft > 1,
                signed: getComputedStyle(box.parentElement, "::before").content.includes("Scroll"),
                named: name.left >= frame.left - 1 && name.right < frame.right - 80,
                hides_rows: box.scrollHeight > box.clientHeight + 1,
            };
        })""",
    )
    assert all(box["named"] and box["signed"] for box in found if box["scrolls"])
    assert not any(box["hides_rows"] for box in found)
    assert any(box["scrolls"] for box in found) or page.viewport_size["width"] > 390


@pytest.mark.parametrize("page", ["laptop"], indirect=True)
def test_the_dark_theme_reaches_the_figures_and_not_the_printer(page, report):
    page.goto(report.path.as_uri())
    paper, ink = page.locator("figure svg > g path").first, page.locator("figure text").first
    for media, theme, colours in (
        ("screen", "light", ("rgb(255, 255, 255)", "rgb(27, 36, 48)")),
        ("screen", "dark", ("rgb(19, 24, 31)", "rgb(228, 233, 240)")),
        ("print", "dark", ("rgb(255, 255, 255)", "rgb(27, 36, 48)")),
    ):
        page.emulate_media(media=media, color_scheme=theme)
        expect(page.locator("body")).to_have_css("background-color", colours[0])
        expect(paper).to_have_css("fill", colours[0])
        expect(ink).to_have_css("fill", colours[1])


@pytest.mark.parametrize("page", ["laptop"], indirect=True)
def test_a_printed_table_names_its_run_and_keeps_its_rows_and_columns(page, report):
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
    page.goto(report.path.as_uri())
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    table = page.locator("#table-diagnoses")
    expect(table.get_by_text(f"Run: second. {DIAGNOSES} rows.")).to_be_visible()
    expect(table.locator("tbody tr:visible")).to_have_count(DIAGNOSES)
    expect(table.locator("th:visible")).to_have_count(table.locator("th").count() - 1)
    edges = page.eval_on_selector_all(
        "table", "all => all.map(t => t.getBoundingClientRect().right)"
    )
    assert min(edges) > 0
    assert max(edges) <= 700


@pytest.mark.parametrize("page", ["phone"], indirect=True)
def test_a_figures_row_names_stay_in_view(page, report):
    page.goto(f"{report.path.as_uri()}#tasks")
    box = page.locator("[data-figure=tasks] .box")
    names, label = box.locator(".names use"), box.locator("text", has_text="second")
    start = label.bounding_box()
    assert box.evaluate("box => box.scrollLeft = 300") == 300
    assert label.bounding_box()["x"] < 0
    kept = names.bounding_box()
    assert kept["x"] <= start["x"] < start["x"] + start["width"] <= kept["x"] + kept["width"] + 1
    assert kept["y"] == pytest.approx(start["y"], abs=2)


def test_a_study_links_the_report_only_once_there_is_one(browser, tmp_path, no_figures):
    bench, page = write_ward(tmp_path / "ward", diagnoses=2, per_task=1), browser.new_page()
    folders = [bench.layout.study("early"), bench.layout.study("late"), tmp_path / "apart"]

    def link(folder):
        page.goto((folder / "index.html").as_uri())
        return page.get_by_role("link", name="Back to the report")

    publish_study(Study(title="Own"), folders[0], bench)
    supmimic.report(bench, out=tmp_path / "elsewhere")
    expect(link(folders[0])).to_have_count(0)
    supmimic.report(bench)
    publish_study(Study(title="Own"), folders[1], bench)
    publish_study(Study(title="Own"), folders[2])
    expect(link(folders[2])).to_have_count(0)
    for folder in folders[1::-1]:
        link(folder).click()
        expect(page).to_have_title("SUP-MIMIC results")
    expect(page.locator("#study-early")).to_have_attribute("open", "")
    page.close()


def test_a_studys_own_page_keeps_its_state_and_links_its_files(page, studied):
    folder = studied.layout.study("mistakes")
    page.goto((folder / "index.html").as_uri())
    table = page.locator("[data-table=modes]")
    table.get_by_role("button", name="Wrong").click()
    page.reload()
    place = table.locator("th").all_text_contents().index("Wrong") + 1
    expect(table.locator(f"td:nth-child({place})").nth(1)).to_have_text("24")
    expect(table.locator("th[aria-sort=descending]")).to_have_text("Wrong")
    links = page.eval_on_selector_all(".files a", "all => all.map(a => a.getAttribute('href'))")
    assert {"modes.csv", "modes.tex"} <= set(links)
    assert all((folder / link).is_file() for link in links)
