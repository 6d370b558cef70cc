"""The pages and reports in Chromium. Every test also fails if the console shows anything."""

import json
import signal
from urllib.parse import urlsplit

import pytest

from coordinator.dashboard.report import write_report
from coordinator.query_output.wording import visible
from coordinator.results import write_results
from tests.dashboard.lived_in import DEVICES, MARKUP, ROUNDS, WORDS
from tests.end_to_end.site import rounds_in
from tests.tasks import Regression

TASKS = ("line", "private", "waiting", "ages", "fine", "words")
PAGES = ("/", "/tasks", *(f"/tasks/{name}" for name in TASKS), "/releases", "/releases/line", "/devices")
INJECTED = "return document.querySelectorAll('main :is(img, script), main :not(.tooltip) > b').length"


def run_folder(fleet, name, tmp_path):
    write_results(fleet.store, fleet.store.tasks.named(name).id, tmp_path / name)
    return tmp_path / name


def hover(browser, selector):
    from selenium.webdriver import ActionChains

    ActionChains(browser.driver).move_to_element(browser.find(f"{selector} .u-over")).perform()
    return browser.wait(lambda: browser.text(f"{selector} .tooltip"))


def test_a_live_demo_gains_points_without_a_reload(browser, site, tmp_path):
    problem = Regression(tmp_path, [5] * 3)
    task = problem.task(rounds=100_000, learning_rate=0.001)
    demo = site.start("coordinator", "demo", task, "--data", problem.data, "--out", tmp_path / "run")
    try:
        browser.open(demo.wait_for("Dashboard:").split()[-1]).run("window.loadedOnce = true")
        browser.wait(lambda: browser.drawn("#charts")[0] and "Working\n3" in browser.text("#tiles"))
        assert browser.run("return window.loadedOnce")
        browser.follow("line")
        first = browser.wait(lambda: browser.drawn("#loss")[0])
        browser.wait(lambda: browser.drawn("#loss")[0][-1] > first[-1])
        numbers, losses = browser.drawn("#loss")
        assert browser.complaints() == []
    finally:
        demo.handle.send_signal(signal.SIGINT)
        demo.wait()
    browser.wait(lambda: browser.text("#pulse") == "Disconnected")
    assert all("Failed to load" in each for each in browser.open("about:blank").complaints())
    rounds = rounds_in(tmp_path / "run")
    assert losses == pytest.approx([rounds[number - 1]["loss"] for number in numbers], rel=1e-5)
    assert browser.open((tmp_path / "run/report.html").as_uri()).drawn("#loss")[0][-1] == len(rounds)


def test_every_page_draws_fits_a_phone_and_links_to_what_exists(browser, get):
    links = set()
    browser.resize(360, dark=True)
    for page in PAGES:
        browser.open(get.url + page)
        assert browser.run("return document.documentElement.scrollWidth") <= 360, page
        assert browser.run("return document.querySelectorAll('.plot:not(:has(canvas))').length") == 0, page
        assert browser.run(INJECTED) == 0, page
        links.update(browser.run("return [...document.links].map((link) => link.href)"))
    assert len(links) > 2 * len(PAGES)
    for link in links:
        assert link.startswith(get.url)
        assert get(urlsplit(link)._replace(scheme="", netloc="").geturl()).status == 200, link


def test_a_task_shows_its_scores_funnel_and_epsilon(browser, get):
    task = get("/api/v1/tasks/line").json
    browser.open(f"{get.url}/tasks/line")
    numbers, training, held_out, high, low = browser.drawn("#loss")
    assert numbers == list(range(1, ROUNDS + 1))
    assert training == pytest.approx([row["loss"] for row in task["history"]["rounds"]], rel=1e-5)
    scores = task["evaluation"]
    expected = [scores["loss"] + sign * scores["loss_spread"] for sign in (-1, 0, 1)]
    assert [low[-1], held_out[-1], high[-1]] == pytest.approx(expected, rel=1e-5)
    assert "Strategy fedavg" in browser.text(".heading")
    assert "Training" in hover(browser, "#loss")
    assert browser.text("#funnel .bars").split()[-3:] == ["Summed", "4", "67%"]
    assert browser.open(f"{get.url}/tasks/private").drawn("#epsilon")[2] == [4, 4, 4]


def test_a_refresh_keeps_zoom_and_typing(browser, get):
    browser.open(f"{get.url}/tasks/line")
    plot = "plots.get(document.querySelector('#loss .plot')).plot"
    browser.run(f"{plot}.setScale('x', {{min: 2, max: 4}})")
    browser.run("document.querySelector('#loss .plot').dataset.chart += ' '; drawCharts()")
    assert browser.run(f"return [{plot}.scales.x.min, {plot}.scales.x.max]") == [2, 4]
    browser.open(f"{get.url}/devices").find("input").send_keys("half a wo")
    browser.run("document.querySelector('h1').textContent = 'stale'; refresh()")
    browser.wait(lambda: browser.text("h1") == "Devices")
    assert browser.run("return document.activeElement.value") == "half a wo"


def test_devices_are_searched_filtered_and_paged(browser, get, fleet):
    def shown():
        return browser.run("return [...document.querySelectorAll('th.id')].map((cell) => cell.textContent)")

    browser.open(f"{get.url}/devices?per_page=5")
    first = shown()
    browser.follow("Next")
    assert sorted(first + shown()) == sorted(fleet.ids)
    assert f"{DEVICES} devices · page 2 of 2" in browser.text(".pager")
    browser.follow("Ineligible")
    assert {*shown()} == {*fleet.ids[:2]}
    browser.find("input").send_keys(f"{MARKUP}\n")
    browser.wait(lambda: shown() == fleet.ids[:1])
    assert browser.find("input").get_property("value") == MARKUP
    browser.open(f"{get.url}/devices").follow(MARKUP)
    assert shown() == fleet.ids[:1]


def test_markup_in_a_label_a_blocker_or_a_platform_is_text(browser, get):
    assert browser.open(f"{get.url}/devices").text().count(MARKUP) == 5
    assert f"Held by {MARKUP}" in browser.open(get.url).text("#obstacles")
    assert f"waiting for devices labelled {MARKUP!r}" in browser.text("#tasks")
    assert "<img" not in get("/devices").text


@pytest.mark.parametrize("offline", [False, True])
def test_markup_in_a_heavy_hitter_is_text(browser, get, fleet, tmp_path, offline):
    report = run_folder(fleet, "words", tmp_path) / "report.html"
    browser.open(report.as_uri() if offline else f"{get.url}/tasks/words")
    for text in (browser.text("#figures"), browser.text("#series .u-legend"), hover(browser, "#series")):
        assert all(visible(word) in text for word in WORDS)
    assert browser.run(INJECTED) == 0


def test_a_query_has_its_intervals_to_scale(browser, get):
    figures = get("/api/v1/tasks/ages").json["summary"]["figures"]
    script = (
        "return [...document.querySelectorAll('#figures line:first-of-type')].map((l) => l.x2.baseVal.value)"
    )
    ends = browser.open(f"{get.url}/tasks/ages").run(script)
    highs = [figure["high"] for figure in figures if figure["low"] != figure["high"]]
    assert [end / max(ends) for end in ends] == pytest.approx([high / max(highs) for high in highs], abs=0.01)


def test_a_report_has_the_dashboards_charts_and_fetches_nothing(browser, get, fleet, tmp_path):
    keys = ("#loss", "#phases", "#bytes", "#devices", "#epsilon")
    browser.open(f"{get.url}/tasks/private")
    live = [browser.drawn(key) for key in keys]
    browser.open((run_folder(fleet, "private", tmp_path) / "report.html").as_uri())
    assert [browser.drawn(key) for key in keys] == live
    assert all(columns[0] for columns in live)
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


def test_a_report_shows_the_strategy_what_was_undone_and_simulated_time(browser, fleet, tmp_path):
    run = run_folder(fleet, "line", tmp_path)
    summary = json.loads((run / "result.json").read_text())
    summary["evaluation"] |= {"accuracy": 0.9, "accuracy_spread": 0.1, "accuracy_worst_tenth": 0.625}
    summary |= {
        "strategy": {"name": ["fedprox", MARKUP], "mu": 0.5},
        "personalization": {"name": "fedper"},
        "undone": 2,
        "simulated": True,
        "seed": 1,
    }
    rounds = [row | {"elapsed": 1200 * row["round"]} for row in rounds_in(run)]
    rounds[-1]["evaluation"] = summary["evaluation"]
    write_report(run, summary, rounds)
    text = " ".join(browser.open((run / "report.html").as_uri()).text().split())
    for words in (
        f"Strategy fedprox + {MARKUP} · mu 0.5",
        "Personalization fedper",
        "personal model, not of model.onnx",
        "Worst tenth of devices 62.5%",
        "Undone 2 rounds",
        "Simulated time 2 h 20 min a round",
    ):
        assert words in text
    assert browser.drawn("#accuracy")[:3] == [[1, ROUNDS], [None, 0.9], [None, 0.625]]
    assert " h" in hover(browser, "#elapsed")


def test_a_comparison_has_its_table_and_a_line_for_each_run(browser, fleet, edgefed, tmp_path):
    runs = [run_folder(fleet, name, tmp_path) for name in ("line", "private")]
    printed = edgefed(tmp_path, "compare", *runs, "--out", tmp_path / "both")
    browser.open((tmp_path / "both/report.html").as_uri())
    assert browser.text("#table").lower().split() == printed.lower().split()
    assert browser.text("#training-loss .u-legend") == "line" + "private"
    for run, column in zip(runs, browser.drawn("#training-loss")[1:], strict=True):
        losses = [row["loss"] for row in rounds_in(run)]
        assert column[: len(losses)] == pytest.approx(losses, rel=1e-5)
