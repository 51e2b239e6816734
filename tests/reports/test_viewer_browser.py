"""The viewer in a browser, on every task, several views, and a hard set. One page serves all."""

import random
import shutil
from collections import defaultdict

import polars as pl
import pytest
import scipy

import supmimic
from supmimic.reports.results import Results
from supmimic.reports.viewer import write_viewer
from supmimic.store import load_run
from supmimic.store.studies import load_hard_set
from supmimic.tasks import read_edits
from tests.planted.workup import MENU, orders_everything, write_clinic
from tests.reports.made_up import HOSTILE, RATIONALE, add_run
from tests.servers import prompt_of, scored, serve
from tests.stats.synthetic import answers

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.slow
expect = playwright.expect
expect.set_options(timeout=30_000)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
EVENTS = ("request", "pageerror", "console")
TASKS = ["ba", "ddt", "dct", "dct_control", "differential", "comparison", "counterfactual"]
SETTINGS = {
    "tasks": ",".join(TASKS),
    "diagnoses.count": 4,
    "diagnoses.min_positives": 30,
    "pairs.per_task": 2,
    "ranking.trees": 2,
    "split.train": 0.3,
}
TEMPLATES = {
    "sentences": 'style = "sentences"\nranges = true',
    "json": 'style = "json"',
    "findings": 'style = "findings"',
    "top": "top_only = true",
    "own": 'hide = ["Vital signs"]\norder = "shuffled"\nranges = true\nexamples = 2\nsystem = ""\n'
    'score = "</script>模型 😀 {diagnosis}?\\t{record} {diagnosis}"',
}
CASE = pl.coalesce("pair_id", "item_id").alias("case")
WRONG = pl.col("answer") != pl.when("label").then(pl.lit("yes")).otherwise(pl.lit("no"))


def scripted(body):
    draw = random.Random(body["model"] + prompt_of(body)).random()
    if body.get("logprobs"):
        return scored(draw)
    if body["model"] == "second" and draw < 0.1:
        return "I would rather not say."
    reasons = f"{RATIONALE} " + "The lactate rose while the pressure fell. " * 3
    return {"rationale": reasons, "answer": "yes" if draw > 0.5 else "no", "probability": draw}


def make_studied(source, folder):
    bench = supmimic.build(source, folder / "bench", protocol="strict", overrides=SETTINGS)
    with serve(scripted, keep_bodies=False) as server:

        def ask(name, **how):
            supmimic.evaluate(bench, f"openai/{name}", name=name, base_url=server.url, **how)

        ask("first", mode="reason")
        ask("second", mode="reason")
        supmimic.mistakes(bench)
        ask("hard", items="mistakes")
        for name, text in TEMPLATES.items():
            (folder / f"{name}.toml").write_text(text, encoding="utf-8")
            ask(name, template=folder / f"{name}.toml", limit=150)  # reaches every task
    supmimic.evaluate(bench, "baseline/always-yes", name="always-yes")
    # It stopped after one item of a pair, with the right answer, and its hash is of no prompt.
    pair = bench.items.filter(task="dct").sort("pair_id").head(2)
    template = load_run(bench, "hard").info.template
    add_run(bench, HOSTILE, answers(pair.head(1), 1), pair, limit=2, template=template)
    write_viewer(bench, Results(bench).every_entry)
    return bench


@pytest.fixture(scope="module")
def studied(simulated_source, tmp_path_factory):
    return make_studied(simulated_source, tmp_path_factory.mktemp("viewer"))


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET).new_page()


@pytest.fixture
def visit(page, studied):
    """Afterwards checks that the page asked for nothing, and ran no one's markup."""
    seen = defaultdict(list)
    listeners = {kind: lambda event, kind=kind: seen[kind].append(event) for kind in EVENTS}
    for kind, listener in listeners.items():
        page.on(kind, listener)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(color_scheme="light")
    address = studied.layout.viewer.as_uri()
    page.goto("about:blank")
    yield lambda state="": page.goto(f"{address}#{state}")
    for kind, listener in listeners.items():
        page.remove_listener(kind, listener)
    assert seen["pageerror"] == seen["console"] == []
    assert all(sent.url.startswith((address, "data:")) for sent in seen["request"])
    assert page.evaluate("window.hit") is None


def every_item(bench):
    tables = [bench.items, load_hard_set(bench, "mistakes").items]
    return pl.concat(tables, how="diagonal").unique("item_id").with_columns(CASE)


def answered(bench, *names):
    tables = [load_run(bench, name).answers.with_columns(run=pl.lit(name)) for name in names]
    return every_item(bench).join(pl.concat(tables), on="item_id")


def case_of(bench, task):
    items = bench.items.with_columns(CASE).filter(task=task)
    return items.filter(case=items["case"].min())


def expect_count(page, count):
    expect(page.locator("#count")).to_have_text(f"{count} case{'s' * (count != 1)}")


def expect_open(page, case):
    expect(page.locator("#about")).to_contain_text(case)


def run_rows(page, name):
    return page.locator("#answers tbody").filter(has=page.locator(f"th:text-is('{name}')"))


def test_back_reload_and_a_bookmark_draw_what_the_controls_say(page, visit, studied):
    wrong = answered(studied, "second").filter(WRONG, task="ddt")["case"].unique()
    visit()
    page.locator("#task").select_option("ddt")
    page.locator("#run").select_option("second")
    page.locator("#outcome").select_option("wrong")
    page.locator("#rows a").nth(1).click()
    case = page.locator("#rows a").nth(1).get_attribute("data-case")
    assert case in wrong
    expect_open(page, case)
    page.locator("#differs").check()
    bookmark = page.url

    def elsewhere_and_back():
        page.goto("about:blank")
        page.go_back()

    for arrive in (elsewhere_and_back, page.reload):
        arrive()
        expect_open(page, case)
        expect_count(page, len(wrong))
        expect(page.locator("#run")).to_have_value("second")
        expect(page.locator("#differs")).to_be_checked()
    for _ in range(3):
        page.go_back()
    expect(page.locator("#outcome")).to_have_value("")
    expect(page.locator("#differs")).not_to_be_checked()
    expect_count(page, studied.items.filter(task="ddt").height // 2)
    page.goto(bookmark)
    expect(page.locator("#position")).to_have_text(f"2 of {len(wrong)}")


def test_search_finds_an_item_a_pair_a_stay_or_a_diagnosis(page, visit, studied):
    items = every_item(studied)
    item = case_of(studied, "ddt").row(1, named=True)
    title = studied.diagnoses.filter(diagnosis_id=item["diagnosis_id"])["title"].item()
    visit()
    for query, found in (
        (f" {item['item_id'].upper()}", items.filter(item_id=item["item_id"])),
        (f"stay {item['stay_id']}", items.filter(stay_id=item["stay_id"])),
        (item["pair_id"], items.filter(pair_id=item["pair_id"])),
        (title.upper(), items.filter(diagnosis_id=item["diagnosis_id"])),
        (item["diagnosis_id"], items.filter(diagnosis_id=item["diagnosis_id"])),
    ):
        page.locator("#q").fill(query)
        expect_count(page, found["case"].n_unique())
    page.locator("#q").fill(item["item_id"])
    expect(page.locator("#item")).to_have_value(item["item_id"])
    page.locator("#task").select_option("ba")
    expect(page.locator("#why")).to_contain_text("The filters hide the 1 case")
    page.locator("#clear").click()
    expect_open(page, item["pair_id"])


def test_an_unknown_id_says_so_and_opens_nothing(page, visit, studied):
    nearly = studied.items["item_id"][0][:-1]
    for key in ("q", "case", "item", "run", "diagnosis"):
        visit(f"{key}={nearly}{key[0] * 2}")
        expect(page.locator("#why")).to_contain_text(f"“{nearly}{key[0] * 2}”")
        expect(page.locator("#case")).to_be_hidden()
    page.locator("#clear").click()
    expect(page.locator("#case")).to_be_visible()


def test_arrow_keys_walk_the_list_beside_the_open_case(page, visit):
    visit()
    expect(page.locator("#position")).to_contain_text("1 of")
    for key in ["ArrowRight"] * 20 + ["ArrowDown", "ArrowDown", "ArrowUp", "ArrowLeft"]:
        page.keyboard.press(key)
    expect(page.locator("#position")).to_contain_text("21 of")
    current = page.locator("#rows [aria-current=true]")
    expect(current).to_be_in_viewport(ratio=0.9)
    expect_open(page, current.get_attribute("data-case"))
    assert current.bounding_box()["x"] < page.locator("#case").bounding_box()["x"]


@pytest.mark.parametrize("name", ["first", "hard", *TEMPLATES])
def test_the_prompt_is_the_one_that_was_sent(page, visit, studied, name):
    run = load_run(studied, name)
    template = studied.path.parent / f"{name}.toml" if name in TEMPLATES else None
    items = run.items.unique("task", keep="last")
    assert items.height >= 5
    for item_id in items["item_id"]:
        visit(f"run={name}&item={item_id}")
        expect(page.locator("#proof")).to_contain_text(f"{item_id}. ✓ Exactly what was sent")
        how = {"mode": run.info.mode, "template": template, "items": run.info.item_set}
        assert page.locator("#messages").text_content() == supmimic.show(studied, item_id, **how)


def test_a_prompt_that_is_not_known_is_not_claimed(page, visit, studied):
    sent = load_run(studied, HOSTILE).answers["item_id"].item()
    visit(f"item={sent}")
    page.locator("#prompt").select_option(HOSTILE)
    expect(page.locator("#proof")).to_contain_text("not what was sent")
    page.locator("#prompt").select_option("always-yes")
    expect(page.locator("#proof")).to_contain_text("reads no prompt")
    expect(page.locator("#messages")).to_be_hidden()


def record_rows(page):
    """Each row's cells as (feature, text, whether marked)."""
    return page.locator("#record tbody tr:not(.group)").evaluate_all(
        """rows => rows.map(row => [...row.querySelectorAll("td[title]")].map(
            cell => [cell.title.split(",")[0], cell.textContent, !!cell.querySelector("mark")]))"""
    )


def test_what_differs_by_a_margin_is_marked_and_listed_largest_first(page, visit, studied):
    pair = case_of(studied, "dct")
    both = studied.features.join(pair, on="stay_id", how="semi")
    visit(f"case={pair['case'][0]}")
    expect_open(page, pair["case"][0])
    rows, gaps = record_rows(page), {}
    columns = {column["feature"]: column for column in studied.columns.to_dicts()}
    for feature, _, marked in (cell for row in rows for cell in row[: len(row) // 2]):
        values, column = both[feature].drop_nulls(), columns[feature]
        if len(values) < 2 or values.n_unique() < 2:
            assert not marked or column["group"] == "vasopressors", feature  # a dose is unknown
        elif values.dtype.is_float() and not column["levels"] and not feature.endswith("_avg"):
            cohort = studied.features[feature].drop_nulls().to_numpy()
            spread = scipy.stats.iqr(cohort) or cohort.std(ddof=1)
            ends = column["normal_low"], column["normal_high"]
            is_normal = any(ends) and values.is_between(ends[0] or -1e9, ends[1] or 1e9).all()
            gap = (values.max() - values.min()) / spread
            assert marked == (gap > 1 and not is_normal) or gap == pytest.approx(1, 0.01), feature
            gaps[feature] = gap * marked
    assert 0 < sum(map(bool, gaps.values())) < len(gaps) / 2
    expect(page.locator("#legend")).to_contain_text("interquartile range")
    expect(page.locator("#record .top").first).to_be_visible()
    differing = [row for row in rows if any(marked for *_, marked in row)]
    page.locator("#differs").check()
    expect(page.locator("#record tbody tr:not(.group)")).to_have_count(len(differing))
    listed = record_rows(page)
    assert sorted(listed) == sorted(differing)
    assert max(gaps, key=gaps.get) in [feature for feature, *_ in listed[0]]
    first = columns[listed[0][0][0]]["display"]
    expect(page.locator("#largest")).to_contain_text(f"Largest differences: {first} · ")


def test_the_next_case_opens_at_the_same_measurement(page, visit):
    visit("task=ddt")
    row = page.locator("#record tbody tr", has_text="Creatinine").first
    row.evaluate("row => { row.scrollIntoView(); row.closest('#case').scrollTop -= 60 }")
    place = row.bounding_box()["y"] - page.locator("#case").bounding_box()["y"]
    for position in (2, 3):
        page.locator("#next").click()
        expect_open(page, page.locator("#rows a").nth(position - 1).get_attribute("data-case"))
        now = row.bounding_box()["y"] - page.locator("#case").bounding_box()["y"]
        assert now == pytest.approx(place, abs=30)


def test_the_start_of_an_id_finds_it(page, visit, studied):
    items, item = every_item(studied), case_of(studied, "ddt").row(1, named=True)
    visit()
    for key, length in ("item_id", 9), ("case", 9), ("stay_id", 7), ("diagnosis_id", -1):
        start = str(item[key])[:length]
        keys = [key, "other_stay_id"] if key == "stay_id" else [key]
        found = items.filter(pl.any_horizontal(pl.col(keys).cast(str).str.starts_with(start)))
        page.locator("#q").fill(start)
        expect_count(page, found["case"].n_unique())
    visit(f"item={item['item_id'][:9]}")
    expect(page.locator("#item")).to_have_value(item["item_id"])
    visit("case=x")  # the start of many, so they are listed
    expect(page.locator("#q")).to_have_value("x")


def test_a_counterfactual_case_marks_just_its_edits(page, visit, studied):
    case = case_of(studied, "counterfactual")
    edits = {role: read_edits(text)[0] for role, text in case["role", "edits"].rows()}
    real = studied.features.filter(stay_id=case["stay_id"][0]).row(0, named=True)
    visit(f"case={case['case'][0]}&differs=1")
    expect(page.locator("#answers .edits")).to_have_count(2)
    rows = record_rows(page)
    for place, role in enumerate(("original", "flipped", "misleading")):
        expect(page.locator("#record thead div").nth(place)).to_contain_text(role.capitalize())
        cells = [cell for row in rows for cell in row[place * len(row) // 3 :][: len(row) // 3]]
        before = real | edits["original"]
        changed = {name for name, value in edits[role].items() if value != before[name]}
        marked = {feature for feature, _, marked in cells if marked}
        assert marked <= changed
        assert marked >= {name for name in changed if not name.endswith("_avg")}


def test_a_differential_case_shows_two_by_two_answers(page, visit, studied):
    case = case_of(studied, "differential")["case"][0]
    titles = studied.diagnoses.select("diagnosis_id", "title")
    given = answered(studied, "first").filter(case=case).join(titles, on="diagnosis_id")
    visit(f"case={case}")
    expect_open(page, case)
    stays = page.locator("#answers thead small").all_text_contents()
    shown = {
        (row.locator(".asks").text_content(), stay): text
        for row in run_rows(page, "first").locator("tr").all()
        for stay, text in zip(stays, row.locator(".answer").all_text_contents(), strict=True)
    }
    assert shown == {
        (title, f"stay {stay}"): f"{'✗' if wrong else '✓'} {answer}"
        for title, stay, answer, wrong in given.select(
            "title", "stay_id", "answer", wrong=WRONG
        ).rows()
    }


def test_a_run_filters_the_cases_and_every_run_is_still_shown(page, visit, studied):
    invalid = answered(studied, "second").filter(answer="invalid")["case"].n_unique()
    assert invalid
    visit("run=second&outcome=invalid")
    expect_count(page, invalid)
    expect(page.locator("#answers tfoot")).to_contain_text(HOSTILE)
    expect(run_rows(page, "always-yes")).to_contain_text("P(yes) 1.000")
    expect(page.locator("#answers .chosen")).to_contain_text("I would rather not say.")
    expect(run_rows(page, "first").locator(".rationale").first).to_contain_text(RATIONALE)
    page.locator("#brief").check()
    expect(page.locator(".rationale")).to_have_count(0)


def test_the_filters_over_models_say_whom_they_count(page, visit, studied):
    models = ["first", "second", "hard", *TEMPLATES]
    cases = answered(studied, *models).group_by("case", "run").agg(wrong=WRONG.any())
    cases = cases.group_by("case").agg(some=pl.any("wrong"), every=pl.all("wrong"))
    some, every = cases["some"].sum(), cases["every"].sum()
    for outcome, count in (("wrong", some), ("all-wrong", every), ("split", some - every)):
        visit(f"outcome={outcome}")
        expect_count(page, count)
    counted = page.locator("#counted").text_content()
    assert all(name in counted for name in models)
    assert "always-yes" not in counted
    assert "leaves out 1 baseline" in counted


def test_not_asked_or_unfinished_is_not_no_mistakes(page, visit, studied):
    visit()
    page.locator("#run").select_option(HOSTILE)
    expect_count(page, 1)
    expect(page.locator("#rows .verdict")).to_have_text("unfinished")
    expect(page.locator("#answers .chosen .absent")).to_have_text("no answer")
    page.locator("#outcome").select_option("right")
    expect_count(page, 0)
    page.locator("#outcome").select_option("unanswered")
    page.locator("#task").select_option("ba")
    expect(page.locator("#rows .verdict").first).to_have_text("not asked")
    expect(page.locator("#answers .chosen .absent")).to_have_text("not asked")


def test_a_hard_set_is_a_filter(page, visit, studied):
    visit("set=mistakes")
    expect_count(page, load_hard_set(studied, "mistakes").items.select(CASE).n_unique())
    expect_open(page, "hard set mistakes")


@pytest.mark.parametrize("width", [1280, 390])
def test_headings_and_row_names_stay_in_view(page, visit, studied, width):
    page.set_viewport_size({"width": width, "height": 800})
    pair = case_of(studied, "ddt").sort("label", descending=True)
    visit(f"case={pair['case'][0]}")
    expect_open(page, pair["case"][0])
    row = page.locator("#record tbody tr:not(.group)").nth(40)
    row.locator("td").last.evaluate("cell => cell.scrollIntoView({block: 'center'})")
    assert (page.evaluate("document.getElementById('case').scrollLeft") > 100) == (width == 390)
    headings = page.locator("#record .statistics th")
    expect(headings).to_have_text(["first", "last", "lowest", "highest", "mean"] * 2)
    stay = page.locator("#record thead").get_by_text(f"stay {pair['stay_id'][1]}")
    for kept in (row.locator("th"), headings.last, stay, page.locator("#title")):
        expect(kept).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_on_a_phone_the_list_and_the_case_take_turns(page, visit):
    page.set_viewport_size({"width": 390, "height": 800})
    visit()
    expect(page.locator("#case")).to_be_visible()
    page.locator("#find").click()
    page.locator("#rows a").nth(2).click()
    expect(page.locator("#position")).to_contain_text("3 of")
    expect(page.locator("#case")).to_be_visible()


def test_the_dark_theme_has_light_text_on_dark(page, visit):
    page.emulate_media(color_scheme="dark")
    visit("task=ddt&outcome=split")
    for selector in ("body", ".answer.right", ".answer.wrong", "#record mark", "#q", "#messages"):
        text, behind = page.locator(selector).first.evaluate(
            """part => ["color", "backgroundColor"].map(
                name => getComputedStyle(part)[name].match(/\\d+/g).slice(0, 3).map(Number))"""
        )
        assert sum(text) > 2 * sum(behind), selector


def test_a_workup_shows_each_panel_in_the_order_asked(page, tmp_path):
    bench = write_clinic(tmp_path, tasks="workup")
    with serve(orders_everything) as server:
        supmimic.evaluate(bench, "openai/a", name="a", base_url=server.url, limit=4)
    supmimic.evaluate(bench, "baseline/always-no", name="last")
    write_viewer(bench, Results(bench).every_entry)
    item = load_run(bench, "a").items.row(0, named=True)
    row = bench.features.filter(stay_id=item["stay_id"]).row(0, named=True)
    page.goto(f"{bench.layout.viewer.as_uri()}#run=a&case={item['pair_id']}")
    for name in ("a", "last"):
        cell = run_rows(page, name).locator("td", has_text=f"Creatinine: {row['creatinine']:g}")
        turns = [f"Turn {turn}: {order}" for turn, order in enumerate(MENU[::-1], 1)]
        expect(cell.first.locator("summary")).to_have_text(turns)
        expect(cell.first.locator(".panel")).to_contain_text(["Toxicology", "Platelets", "Sofa"])
    expect(run_rows(page, "a").locator(".answer.right")).to_have_count(4)
    expect(run_rows(page, "a").locator(".panel").first).to_be_visible()
    expect(page.locator("#proof")).to_contain_text("Exactly what was sent")
