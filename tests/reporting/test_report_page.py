"""The HTML report in Chromium."""

import csv
import io
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import harness
from harness.store import open_store
from tests.support.browser import ReportPage
from tests.support.synthetic import (
    add_run,
    add_studies,
    make_case,
    make_comparison,
    make_unsuccessful_case,
    with_sensors,
)

TRACES = "plots => plots.flatMap(plot => plot.data.map(trace => trace.meta))"


@pytest.fixture(scope="module")
def report_path(farm, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    harness.report(store=farm, output=path)
    return path


@pytest.fixture(scope="module")
def shared_page(browser, report_path):
    return ReportPage(browser, report_path)


def download_csv(report, table):
    return list(csv.DictReader(io.StringIO(report.download_file(f"#table-{table} .csv").decode("utf-8-sig"))))


@pytest.fixture
def report(shared_page):
    shared_page.page.locator("#reset").dispatch_event("click")
    yield shared_page
    assert shared_page.errors == shared_page.requests == []


def test_every_chart_is_drawn(report):
    page = report.wait_for_charts()
    marks = page.eval_on_selector_all(
        "figure:visible", "all => all.map(one => one.querySelectorAll('.trace .point, .trace .js-line').length)"
    )
    assert len(marks) > 20
    assert all(marks)
    assert page.locator("section:has(.charts):not(:has(figure:visible))").count() == 0


def test_summary_fits_the_first_screen_and_leads_with_regressions(report):
    assert report.page.locator(".headline").all_inner_texts() == [
        "1 case regressed",
        "Ship int8 on every device, with caveats",
        "2 warnings",
    ]
    assert [row[1] for row in report.get_rows("doubts")] == ["throttled", "slow variant"]
    summary = report.page.locator("#summary").bounding_box()
    assert summary["y"] + summary["height"] < 900


def test_it_prints_every_chart_within_the_page(report):
    page = report.wait_for_charts()
    assert page.pdf(prefer_css_page_size=True).startswith(b"%PDF")
    page.emulate_media(media="print")
    fits = page.eval_on_selector_all(
        "figure:visible, table",
        """all => all.map(part => {
            const inner = (part.querySelector('.main-svg') ?? part).getBoundingClientRect();
            return inner.height > 20 && inner.right <= document.body.clientWidth + 1;
        })""",
    )
    page.emulate_media(media="null")
    assert all(fits)


def test_filters_narrow_tables_and_charts_to_the_stores_numbers(report, farm):
    page = report.page
    page.select_option("#device", "unit3")
    page.select_option("#model", "anomaly")
    page.click("#precision .int8")
    report.wait_for_charts()
    stored = open_store(farm).cases(device="unit3", model="anomaly", precision="int8").tail(2).sort_values("threads")
    rows = report.get_rows("cases")
    assert [row[:3] for row in rows] == [["unit3", "anomaly", "int8"]] * 2
    assert [float(row[4]) for row in rows] == pytest.approx(list(stored.p50_ms), rel=0.005)
    assert set(page.eval_on_selector_all("figure:visible .plot", TRACES)) - {None} == {"int8"}
    assert page.locator("#precisions figure:visible .gtitle").all_text_contents() == ["anomaly on unit3"]
    assert [len(row) for row in report.get_rows("matrix")] == [2]
    downloaded = download_csv(report, "cases")
    assert [float(row["p50_ms"]) for row in downloaded] == list(stored.p50_ms)


def test_a_matrix_cell_filters_by_keyboard(report):
    report.page.locator("#table-matrix tbody tr:visible", has_text="Pair").locator("a").nth(1).press("Enter")
    report.page.wait_for_selector("#filtered")
    assert [row[:2] for row in report.get_rows("recommendations")] == [["Pair", "segmenter"]]
    assert {row[0] for row in report.get_rows("cases")} == {"unit1", "unit2"}


def test_tables_sort_by_value_over_all_their_rows(report):
    heading = report.page.locator("#table-tails th", has_text="p90")
    heading.click()
    report.page.click("#table-tails .more")
    ascending = [float(row[4]) for row in report.get_rows("tails")]
    assert len(ascending) == 32
    assert ascending == sorted(ascending)
    heading.click()
    assert [float(row[4]) for row in report.get_rows("tails")] == ascending[::-1]


def test_charts_save_as_images(report):
    report.wait_for_charts()
    image = Image.open(io.BytesIO(report.download_file("#precisions figure:visible [value=png]")))
    assert image.width > 2000
    assert (0, 0x9E, 0x73) in {color for _, color in image.convert("RGB").getcolors(100_000)}
    assert b"anomaly on Pair" in report.download_file("#precisions figure:visible [value=svg]")


@pytest.mark.parametrize(("device", "model"), [("unit1", "anomaly"), ("Pair", "segmenter")])
def test_page_filters_select_the_same_records_as_the_command_line(report, farm, device, model):
    report.page.select_option("#device", device)
    report.page.select_option("#model", model)
    expected = harness.report(store=farm, output=None, on=device, model=model)
    for table in "recommendations", "precisions", "tails", "cases":
        records = [(row["device"], row["model"], float(row["p50_ms"])) for row in download_csv(report, table)]
        assert sorted(records) == sorted(
            (row["device"], row["model"], row["p50_ms"]) for row in expected.get_rows(table)
        )
    assert [(row["device"], row["model"]) for row in download_csv(report, "matrix")] == [(device, model)]
    assert {row[0] for row in report.get_rows("precisions")} == {device}
    titles = report.wait_for_charts().locator(
        ":is(#precisions, #tradeoff, #distribution, #threads) figure:visible .gtitle"
    )
    assert titles.all_text_contents() == [f"{model} on {device}"] * 4


def test_warnings_follow_the_filters(browser, store):
    models = "anomaly", "keyword", "detector"
    flagged = [make_case(model=model, precision=name, flags=["busy"]) for model in models for name in ("fp32", "fp16")]
    add_run(store, [*flagged, make_case(precision="int8")])
    harness.report()
    report = ReportPage(browser, "report.html")
    page, summary = report.page, report.page.locator("#table-doubts summary")
    assert summary.inner_text() == "anomaly fp32 and 5 more"
    page.select_option("#model", "keyword")
    summary.click()
    assert page.locator("#table-doubts li:visible").all_inner_texts() == ["keyword fp32", "keyword fp16"]
    assert [row["model"] for row in download_csv(report, "doubts")] == ["keyword"] * 2
    page.select_option("#model", "")
    page.click("#precision .int8")
    assert report.get_rows("doubts") == []
    page.close()


def test_filters_are_restored_from_the_url(report):
    page = report.page
    page.select_option("#device", "unit3")
    page.click("#precision .int8")
    page.click(".links a:last-child")
    page.goto("about:blank")
    page.go_back()
    assert "#device=unit3&precision=int8" in page.url
    assert page.input_value("#device") == "unit3"
    assert {(row[0], row[2]) for row in report.get_rows("cases")} == {("unit3", "int8")}


def test_chart_file_names_are_unique(report):
    names = report.page.eval_on_selector_all("figure", "figures => figures.map(figure => figure.dataset.fileName)")
    assert len(set(names)) == len(names) > 20


def test_printed_tables_repeat_their_headings(report):
    pdf = report.wait_for_charts().pdf(prefer_css_page_size=True)
    pages = subprocess.run(["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True).stdout.split(
        b"\f"
    )
    case_pages = [page for page in pages if b".tflite" in page]
    assert len(case_pages) > 1
    assert [page[:600] for page in case_pages if b"Trials" not in page] == []


def test_collapsed_lists_are_printed_in_full(browser, store):
    add_run(store, [make_case(model=f"model{index}", flags=["busy"]) for index in range(5)])
    harness.report()
    page = ReportPage(browser, "report.html").wait_for_charts()
    text = subprocess.run(["pdftotext", "-", "-"], input=page.pdf(), capture_output=True, check=True).stdout.decode()
    assert "; ".join(f"model{index} fp32" for index in range(5)) in " ".join(text.split())
    assert page.locator("details[open]").count() == 0
    page.close()


def test_budget_lines_do_not_cross_value_labels(browser, store):
    budgets = [{"p50_ms": 13, "peak_mb": 30}, {"p90_ms": 3}, {"p50_ms": 12, "p90_ms": 16}, {"p50_ms": 5}]
    cases = [
        make_case(model=f"model{index}", precision=name, details={"budget": budget})
        for index, budget in enumerate(budgets)
        for name in ("fp32", "dynamic", "int8")
    ]
    add_run(store, cases)
    harness.report()
    page = ReportPage(browser, "report.html", 1280).wait_for_charts()
    crossed_labels = page.eval_on_selector_all(
        "#precisions figure:visible .shapelayer path",
        """lines => lines.map(line => {
            const { left, right } = line.getBoundingClientRect(), x = (left + right) / 2;
            return [...line.closest('figure').querySelectorAll('.textpoint text')]
                .filter(text => text.getBoundingClientRect().left + 3 < x && x < text.getBoundingClientRect().right)
                .map(text => text.textContent);
        })""",
    )
    assert crossed_labels == [[]] * 6
    page.close()


def test_budget_captions_near_zero_stay_inside_their_panels(browser, store):
    add_run(store, [make_case(details={"budget": {"p50_ms": 0.01, "peak_mb": 0.25}})])
    harness.report()
    page = ReportPage(browser, "report.html", 1280).wait_for_charts()
    is_inside = page.eval_on_selector_all(
        "#precisions figure:visible .shape-label-text",
        """captions => captions.map(caption => {
            const { left, right } = caption.getBoundingClientRect();
            return [...caption.closest('figure').querySelectorAll('.nsewdrag')]
                .map(panel => panel.getBoundingClientRect())
                .some(panel => panel.left <= left && right <= panel.right);
        })""",
    )
    assert is_inside == [True, True]
    page.close()


def test_dark_theme_follows_the_system(report):
    page = report.wait_for_charts()
    get_colors = """() => [getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector('.gtitle')).fill].map(color => Number(color.match(/\\d+/)))"""
    page.emulate_media(color_scheme="dark")
    dark_background, dark_text = page.evaluate(get_colors)
    page.emulate_media(color_scheme="light")
    light_background, light_text = page.evaluate(get_colors)
    assert max(dark_background, light_text) < 64
    assert min(dark_text, light_background) > 192


def test_phone_layout_fits_tables_and_lets_charts_scroll(browser, report_path):
    report = ReportPage(browser, report_path, 390, 844, is_mobile=True, has_touch=True)
    page = report.wait_for_charts()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".table .scrollable").count() == 0
    assert page.locator("#table-recommendations td.prose").first.bounding_box()["width"] > 300
    assert page.locator("#precisions figure:visible .scroll-hint").first.is_visible()
    assert page.locator(".plot .nsewdrag").count() == 0  # plotly's handler for zooming
    page.close()


def test_long_model_names_do_not_widen_the_summary(browser, store):
    models = [f"efficientnet_lite4_imagenet_300x300_finetuned_warehouse_v{index}" for index in range(4)]
    add_run(store, [make_case(model=model, precision=name) for model in models for name in ("fp32", "int8")])
    harness.report()
    page = ReportPage(browser, "report.html", 1280).wait_for_charts()
    assert (
        page.eval_on_selector_all(".table .scroll", "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).length")
        == 0
    )
    page.close()


def test_names_and_errors_stay_text(browser, store):
    name = '=</script><a href="//x.invalid">$a$</a>|'
    error = "<img src=x.png onerror=alert(1)> **[a](b)** {{ 7*7 }}\n# <!--"
    facts = {"board": error}
    cases = [make_case(name, name, kind, variant=f"<b>{kind}", facts=facts) for kind in ("fp32", "int8")]
    cases[0] = replace(with_sensors(cases[0]), power_sensor="<i>s</i>")
    cases.append(make_unsuccessful_case(make_case(name, name, "fp16"), "failed", error))
    runs = [add_run(store, cases, run_index, command=error, labels={name: error}) for run_index in (0, 1)]
    store.add_rows(runs[1].id, "comparisons", [make_comparison(cases[0], "worse", 9, cause=error)])
    add_studies(store, runs[1], cases[0], layer="<br><i>l")
    for output in "report.html", "report.md":
        harness.report([run.id for run in runs], output=output, title=f"</title>{error}")

    report = ReportPage(browser, "report.html")
    page = report.wait_for_charts()
    page.select_option("#device", name)
    report.wait_for_charts()
    assert page.locator("main a, main img, main b, main i").count() == 0
    assert page.locator("script").count() == 2
    assert page.title().startswith("</title><img")
    assert page.locator("#precisions .gtitle").text_content() == f"{name} on {name}"
    assert set(page.locator("#precisions .ytick").all_text_contents()) == {"<b>fp32", "★ <b>int8"}
    assert "<br><i>l_0" in page.locator("#layers .ytick").all_text_contents()
    assert report.get_rows("doubts")[0] == [name, "failed", error.replace("\n", " ")]
    assert download_csv(report, "cases")[0]["device"] == f"'{name}"
    assert report.errors == report.requests == []

    tokens = MarkdownIt("commonmark").enable("table").parse(Path("report.md").read_text())
    parts = [child for token in tokens for child in token.children or ()]
    assert {part.type for part in parts} == {"text", "strong_open", "strong_close"}
    assert name in {part.content for part in parts}
