"""Prediction intervals and change points of a latency history."""

import math
from datetime import datetime

import numpy as np
import pytest

import harness
from harness.errors import UserError
from harness.stats.changepoints import find_steps
from harness.stats.prediction import predict_from_history
from tests.support.stored_runs import make_case, store_run

NOISES = {
    "normal": lambda random, count: random.normal(0, 0.004, count),
    "heavy-tailed": lambda random, count: 0.003 * random.standard_t(3, count),
    "bimodal": lambda random, count: random.normal(0, 0.002, count) + 0.04 * (random.random(count) < 0.3),
    "drifting": lambda random, count: random.normal(0, 0.004, count) + 0.003 * np.sin(np.arange(count) / 5),
}


@pytest.mark.parametrize("run_count", [5, 30])
@pytest.mark.parametrize("noise", ["normal", "heavy-tailed", "drifting"])
def test_the_interval_covers_an_unchanged_run(noise, run_count):
    random, misses = np.random.default_rng(1), 0
    for _ in range(1000):
        *earlier, current = NOISES[noise](random, run_count + 1).tolist()
        _, low, high = predict_from_history(earlier, 5, np.diff(earlier).tolist()).estimate_change(
            math.exp(current), 0.05
        )
        misses += not low < 0 < high
    assert 15 < misses < 80


def test_one_outlier_does_not_hide_a_shift():
    earlier = NOISES["normal"](np.random.default_rng(2), 40)
    earlier[2] += 0.5
    assert predict_from_history(earlier.tolist(), 5, np.diff(earlier).tolist()).estimate_change(1.05, 1e-5).low > 0


@pytest.mark.parametrize("noise", ["normal", "heavy-tailed", "drifting"])
def test_noise_has_hardly_any_steps(noise):
    random = np.random.default_rng(3)
    series = [np.exp(NOISES[noise](random, 120)) for _ in range(100)]
    assert sum(step.position < 119 for timings in series for step in find_steps(timings)) <= 5


def test_steps_and_excursions_are_located_exactly_and_spikes_are_ignored():
    timings = 10 * np.exp(NOISES["normal"](np.random.default_rng(4), 365))
    timings[100:] *= 1.03
    timings[200:203] *= 1.1
    timings[[0, 50, 300]] *= 1.4
    steps = find_steps(timings)
    assert [step.position for step in steps] == [100, 200, 203]
    assert steps[0].after_ms / steps[0].before_ms == pytest.approx(1.03, abs=0.003)


def test_change_points_name_the_runs_commits_and_cause(store, location):
    before = [store_run(store, make_case(ms=10), make_case("flat"), commit="old") for _ in range(5)]
    store_run(store, make_case(ms=30), branch="topic")
    store_run(store, make_case(ms=30, flags=["throttled"]))
    after = store_run(store, make_case(ms=12, facts={"kernel": "6.6"}), make_case("flat", ms=15), commit="new")
    (point,) = store.change_points().to_dict("records")
    assert (point["previous_run"], point["run"]) == (before[-1].id, after.id)
    assert (point["previous_commit"], point["commit"], point["cause"]) == ("old", "new", "kernel (6.1 -> 6.6)")
    assert (point["previous_facts"], point["change_pct"]) == ({"kernel": "6.1"}, pytest.approx(20))
    assert store.change_points(model="flat").empty

    store_run(store, make_case("flat", ms=15))
    history = harness.history(model="flat", store=location)
    assert history.change_points[["run", "cause"]].values.tolist() == [[after.id, None]]
    assert history.cases[["runs", "first_p50_ms", "latest_p50_ms"]].values.tolist() == [[7, 10, 15]]


def test_history_shows_flagged_and_failed_runs_with_verdicts_and_acceptances(store, location, boardbench):
    for _ in range(2):
        store_run(store, make_case(ms=10), make_case("other"), commit="a" * 40)
    failed = store_run(store, make_case(ms=None, status="failed"), make_case("other"), commit="b" * 40)
    assert harness.check(store=location).exit_code == 1
    slower = store_run(store, make_case(ms=16.3, flags=["unstable"]), make_case("other"), commit="c" * 40)
    harness.accept(store=location, model="net", reason="[red]more accurate")
    slower.labels = {"job": "41"}
    store.save_run(slower)

    history = harness.history(model="net", store=location)
    (case,) = history.get_rows("cases")
    assert (case["runs"], case["latest_p50_ms"], case["latest_flags"]) == (3, 16.3, ["unstable"])
    rows = history.get_rows("runs")
    assert [(row["commit"][0], row["verdict"], len(row["acceptances"])) for row in rows] == [
        *[("a", None, 0)] * 2,
        ("b", "worse", 0),
        ("c", None, 1),
    ]
    assert [row["run"] for row in harness.history(model="net", last=2, store=location).get_rows("runs")] == [
        failed.id,
        slower.id,
    ]
    assert not any(row["acceptances"] for row in harness.history(model="other", store=location).get_rows("runs"))
    output = boardbench("history", "--model", "net", "--store", location).out
    assert all(text in output for text in ("▁▁x█", "16.3", "unstable", "bbbbbbb", "[red]more"))
    assert max(map(len, output.splitlines())) <= 80

    assert [row["verdict"] for row in harness.runs(store=location).get_rows("runs")] == [None, None, "worse", None]
    assert all(text in boardbench("runs", "--store", location).out for text in ("worse", "job=41"))
    cases = store.cases(model="net")
    assert list(cases.labels) == [{}, {}, {}, {"job": "41"}]
    assert list(cases.measured_at.diff().dt.days[1:]) == [1, 1, 1]
    assert store.runs().started_at.iloc[-1] == datetime.fromisoformat(slower.started_at)


def test_a_renamed_model_continues_its_history(store, location):
    for _ in range(5):
        store_run(store, make_case("old", ms=10))
    renamed = store_run(store, make_case("new", ms=15, content="v2"), renamed_from={"new": ["old"]})
    assert harness.history(store=location).cases[["model", "runs", "changes"]].values.tolist() == [["new", 6, 1]]
    history = harness.history(model="new", store=location)
    assert list(history.runs.p50_ms) == [10] * 5 + [15]
    assert history.change_points[["run", "cause"]].values.tolist() == [[renamed.id, "model"]]


@pytest.mark.parametrize("flags", [[], ["unstable"]])
def test_the_report_of_a_renamed_model_has_its_earlier_history(store, location, flags):
    runs = [store_run(store, make_case("old", ms=ms, content=f"v{ms}")) for ms in [10] * 5 + [15] * 3]
    store_run(store, make_case("new", ms=15, content="v15", flags=flags), renamed_from={"new": ["old"]})
    for run, count in (None, 9 - len(flags)), (runs[-1].id, 8):
        report = harness.report(run, output=None, store=location)
        assert report.figures("history")[0].data[0].y == ((10,) * 5 + (15,) * 4)[:count]
        assert list(report.change_points.run) == [runs[5].id]


def test_figures_lists_the_valid_names_for_an_unknown_one(store, location):
    store_run(store, make_case(device="pi4", precision="fp32"), make_case(device="pi5", precision="fp32"))
    report = harness.report(output=None, store=location)
    assert report.figures("precisions", device="pi4")
    with pytest.raises(UserError, match=r"no device 'nope'\. Its devices are: pi4, pi5"):
        report.figures("precisions", device="nope")
    with pytest.raises(UserError, match="Its models are: net"):
        report.figures("precisions", model="nope")
