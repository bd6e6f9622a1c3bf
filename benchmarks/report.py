"""Time the report, the history and the gate on a year of daily runs: 30 devices × 40 cases, 438,000 cases.

The store is synthetic (tests/support/synthetic.py), so only the host's work is timed. Only the last run has samples.
Commands are timed as new processes, best of three; memory is the peak resident set size.
Time to interactive is from navigating an open window to the file until a device filter has rendered its first chart.
The offline part of `check` is the whole command on a run that needs no remeasurement.
`run` measures small models on `local`, alternating between the full store and one with a tenth of its runs.
With `--nights 3650` the stores hold ten years and one year, which takes about 4 GB of disk.
"""

import argparse
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.table import Figure, print_figures
from benchmarks.timing import time_call, time_command
from harness.api.accept import accept
from harness.examples.synthetic_models import build_conv_chain
from harness.store import open_store
from tests.support.browser import ReportPage, launch_chromium
from tests.support.synthetic import add_history, add_run, make_farm_cases, make_run


def generate_store(directory, run_count, device_count):
    store, cases = open_store(directory), make_farm_cases(device_count)
    add_history(store, cases, run_count - 1)
    add_run(store, cases, run_count - 1)
    # Accept a run after the last generated kernel upgrade, so that `check` needs no device for a remeasurement.
    accept(make_run((run_count - 1) * 7 // 8).id, store=directory)
    return store, cases


# Scripts in the page, because Playwright's own selectors would spend longer on its 150,000 nodes than the page does.
SELECT_DEVICE = """async (name) => {
    const choice = document.getElementById("device");
    choice.value = name;
    choice.dispatchEvent(new Event("change"));
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
}"""
HAS_CHART = "() => document.querySelector('#overview figure:not([hidden]) .point') !== null"


def time_page(path):
    """Return the time to interactive, and the time for a second filter change to reach the tables, in seconds."""
    with launch_chromium() as browser:
        report = ReportPage(browser, path, startup_delay_s=3)  # excludes the window's startup
        report.page.evaluate(SELECT_DEVICE, "unit2")
        while not report.page.evaluate(HAS_CHART):
            time.sleep(0.02)
        usable = report.page.evaluate("performance.now()") / 1000
        report.wait_for_charts()
        filtering = time_call(lambda: report.page.evaluate(SELECT_DEVICE, "unit3"))
        if report.errors or report.requests:
            raise SystemExit(f"The page reported errors or made requests: {report.errors} {report.requests}")
    return usable, filtering


def time_runs(directory, stores):
    models = []
    for layers in range(1, 11):
        models.append(directory / f"ladder{layers}.tflite")
        models[-1].write_bytes(build_conv_chain(layers))
    options = ("--runtime", "system", "--trials", 1, "--warmup", 2, "--runs", 20, "--threads", "1,2")
    rounds = [[time_command("run", *models, *options, "--store", store)[0] for store in stores] for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def check_limit(description, value, limit, unit):
    return Figure(description, f"{value:.3g} {unit}", f"at most {limit:g} {unit}", value <= limit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", dest="run_count", type=int, default=365)
    parser.add_argument("--devices", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chdir(name):  # away from any real devices.toml
        directory = Path(name)
        year, tenth, page = directory / "year", directory / "tenth", directory / "report.html"
        store, cases = generate_store(year, options.run_count, options.devices)
        generate_store(tenth, max(options.run_count // 10, 1), options.devices)
        checking = min(time_command("check", "--store", year, exit_codes=(0, 1))[0] for _ in range(3))
        writing, memory = min(time_command("report", "--store", year, "-o", page) for _ in range(3))
        usable, filtering = min(time_page(page) for _ in range(3))
        history = min(time_call(lambda case=case: store.cases(**vars(case.key))) for case in cases[:3])
        short, long = time_runs(directory, (tenth, year))
        figures = [
            check_limit("writing the report", writing, 10, "s"),
            check_limit("memory while writing it", memory / 1000, 1, "GB"),
            check_limit("the file", page.stat().st_size / 1e6, 15, "MB"),
            check_limit("from opening it to a filtered chart", usable, 3, "s"),
            Figure("changing a filter", f"{filtering:.2g} s"),
            check_limit("one case's history as a DataFrame", history, 0.2, "s"),
            check_limit("the offline part of check", checking, 3, "s"),
            Figure(
                "run at ten times the history", f"{long:.2f} s against {short:.2f} s", "within 5%", long <= 1.05 * short
            ),
        ]
    print_figures(f"A generated history of {options.run_count * len(cases):,} cases", figures)


if __name__ == "__main__":
    main()
