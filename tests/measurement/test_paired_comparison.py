import time
from dataclasses import replace

import psutil
import pytest

from device_agents.measurement import interleaved, interleaved_worker
from device_agents.processes.pool import WorkerPool
from harness.config.thresholds import Thresholds
from harness.measurement import paired_comparison
from harness.measurement.paired_comparison import compare_paired
from harness.measurement.workload import deploy_workload
from tests.support.fake_boards import Pi4
from tests.support.models import build_conv_chain, build_custom_op_model
from tests.support.sessions import open_local_session
from tests.support.ssh_servers import wait_until

WIDE_THRESHOLDS = Thresholds(latency_pct=30)


@pytest.fixture
def ladders(planned):
    return planned(build_conv_chain(10, side=16), "short"), planned(build_conv_chain(30, side=16), "long")


def compare_cases(session, a, b, **options):
    return {
        row.metric: row for row in compare_paired(session, a.workload, b.workload, b.key, WIDE_THRESHOLDS, **options)
    }


def test_every_metric_is_compared_in_both_directions(shared_session, ladders):
    short, long = ladders
    rows = compare_cases(shared_session, short, long)
    assert list(rows) == ["latency", "load", "memory", "size"]
    assert rows["latency"].verdict == "worse"
    assert 0 < rows["latency"].low_pct < rows["latency"].change_pct < rows["latency"].high_pct
    assert (rows["size"].before, rows["size"].after) == (short.workload.model.blob.size, long.workload.model.blob.size)
    assert (1 - rows["latency"].confidence) + (1 - rows["load"].confidence) == pytest.approx(0.01)
    assert compare_cases(shared_session, long, short)["latency"].verdict == "better"
    rows = compare_cases(shared_session, long, long)
    assert rows["latency"].verdict == "same"
    assert all(row.verdict == "same" or row.reason_code == "below_floor" for row in rows.values())


def test_an_inconclusive_result_suggests_a_longer_max_time(shared_session, ladders):
    latency = compare_cases(shared_session, *ladders, max_time=0.001)["latency"]
    assert (latency.verdict, latency.pairs, latency.low_pct) == ("inconclusive", 1, None)
    assert "--max-time" in latency.note


def test_a_side_that_fails_is_named(shared_session, planned, ladders):
    broken = planned(build_custom_op_model())
    (row,) = compare_cases(shared_session, ladders[0], broken).values()
    assert (row.metric, row.verdict) == ("status", "worse")
    assert row.note.startswith("B failed: needs the custom operator MysteryOp")
    (row,) = compare_cases(shared_session, broken, ladders[0]).values()
    assert (row.verdict, row.note[:8]) == ("inconclusive", "A failed")


def test_side_order_alternates_and_differing_environments_get_new_servers(shared_session, ladders, monkeypatch):
    calls = []

    def record_request(_, request):
        calls.append(request)
        return {"failure": None, "sides": [{"latencies_ms": [1.0], "load_ms": 1.0, "peak_mb": 1.0}] * 2, "readings": {}}

    deployed = deploy_workload(shared_session, ladders[0].workload)
    other_job = deployed.job | {"launch": deployed.job["launch"] | {"env": {"OTHER": "1"}}}
    deployments = iter([deployed, replace(deployed, job=other_job)])
    monkeypatch.setattr(paired_comparison, deploy_workload.__name__, lambda *_: next(deployments))
    monkeypatch.setattr(shared_session, "run_pair", record_request)
    compare_cases(shared_session, *ladders)
    assert [call["first_side"] for call in calls] in ([0, 1] * 3, [1, 0] * 3)
    assert [call["restart_servers"] for call in calls] == [False] + [True] * 5
    assert [call["reload_page_cache"] for call in calls] == [True] + [False] * 5


@pytest.mark.parametrize(("fault", "flag"), [("heat", "throttled"), ("set_under_voltage", "under_voltage")])
def test_a_flagged_board_gives_no_verdict(tmp_path, ladders, monkeypatch, fault, flag):
    board = Pi4(tmp_path / "root")
    getattr(board, fault)()
    monkeypatch.setattr(paired_comparison, "COOL_DOWN_S", 0.01)
    with open_local_session(tmp_path, env=board.env) as session:
        latency = compare_cases(session, *ladders)["latency"]
    assert (latency.verdict, latency.flags) == ("inconclusive", [flag])
    assert flag in latency.note


def test_a_flagged_pair_is_retried_after_the_cool_down(tmp_path, ladders, monkeypatch):
    board, waits = Pi4(tmp_path / "root"), []
    board.set_under_voltage()
    monkeypatch.setattr(
        paired_comparison,
        paired_comparison.wait_for_cool_down.__name__,
        lambda _, flags, *__, **___: (waits.append(flags), board.set_under_voltage(False)),
    )
    with open_local_session(tmp_path, env=board.env) as session:
        latency = compare_cases(session, *ladders)["latency"]
    assert (latency.verdict, latency.flags, waits) == ("worse", [], [["under_voltage"]])


def test_the_idle_side_is_stopped(shared_session, ladders, monkeypatch):
    job = deploy_workload(shared_session, replace(ladders[0].workload, threads=2)).job
    workers, pids = WorkerPool(), []

    def wait_until_both_stopped(*_, **__):
        pids.extend(workers.list_pids()[-2:])
        wait_until(lambda: all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids), "a stop", 30)
        return True

    monkeypatch.setattr(interleaved, "has_enough_rounds", wait_until_both_stopped)
    try:
        options = {"exclude_preemption": False, "restart_servers": False, "reload_page_cache": True, "timeout": 60}
        interleaved.run_pair(workers, [job, job], {"first_side": 0, "seconds": 1, "precision": 0.01, **options})
        assert len(pids) == 2
        assert not any(map(psutil.pid_exists, pids))
    finally:
        workers.close()


def test_blocked_time_is_not_excluded_as_preemption(monkeypatch):
    monkeypatch.setattr(interleaved_worker.time, "perf_counter_ns", iter([0, 10**10] * 2).__next__)
    assert interleaved_worker._time_call_ms(lambda: time.sleep(0.01), exclude_preemption=True) == 10_000
    monkeypatch.setattr(interleaved_worker, "_count_voluntary_switches", lambda: 0)
    monkeypatch.setattr(interleaved_worker.time, "thread_time_ns", iter([0, 10**6]).__next__)
    assert interleaved_worker._time_call_ms(lambda: None, exclude_preemption=True) == 1


def test_noisy_turns_get_more_rounds():
    steady, noisy = [1.0] * 12, [1.0, 1.2, 0.8, 1.1, 0.9, 1.0] * 2
    assert interleaved.has_enough_rounds(steady, steady, 0.004, setup_multiple=0.5)
    assert not interleaved.has_enough_rounds(steady, noisy, 0.004, setup_multiple=2)
    assert interleaved.has_enough_rounds(steady, noisy, 0.004, setup_multiple=4)


def test_rounds_that_outlast_the_setup_need_less_precision():
    steady, noisy = [1.0] * 12, [1.0, 1.2, 0.8, 1.1, 0.9, 1.0] * 2  # a standard error of 5.4%
    assert not interleaved.has_enough_rounds(steady, noisy, 0.03, setup_multiple=0.5)
    assert interleaved.has_enough_rounds(steady, noisy, 0.03, setup_multiple=1)
    assert not interleaved.has_enough_rounds(steady[:4], steady[:4], 0.03, setup_multiple=0.5)
    assert interleaved.has_enough_rounds(steady[:4], steady[:4], 0.03, setup_multiple=1)


def test_similar_sides_get_the_same_odd_run_count():
    assert interleaved.choose_runs_per_turn([0.3, 0.4]) == [3, 3]
    assert interleaved.choose_runs_per_turn([0.09, 20]) == [9, 1]
