"""A model's cases run in interleaved rounds."""

import itertools
import signal

import numpy as np
import pytest

import harness
from device_agents.measurement import latency
from device_agents.processes.pool import WorkerPool
from device_agents.processes.workers import Worker
from harness.devices.session import Session
from harness.errors import CaseError, LinkError
from harness.measurement import suite_runner
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.trials import TrialSeries
from harness.measurement.workload import deploy_workload
from tests.support.fake_boards import FakeBoard
from tests.support.models import build_conv_chain, write_model

QUICK = {"trials": 2, "warmup": 1, "runs": 6}


class Variants:
    """Writes a suite of one model, and records the variants in each batch. `on_batch` may alter a batch's results."""

    def __init__(self, directory, monkeypatch):
        self._directory, self._names_by_content, self.batches = directory, {}, []
        self.on_batch = lambda names, results: None
        run_trials = Session.run_trials

        def record_batch(session, jobs, requests):
            names = "".join(self._names_by_content[(directory / job["spec"]["model"]).read_bytes()] for job in jobs)
            self.batches.append(names)
            self.on_batch(names, results := run_trials(session, jobs, requests))
            return results

        monkeypatch.setattr(Session, "run_trials", record_batch)

    def write_suite(self, settings="", **sides):
        for seed, (name, side) in enumerate(sides.items()):
            path = write_model(self._directory / f"{name}.tflite", build_conv_chain(1, side=side, seed=seed))
            self._names_by_content[path.read_bytes()] = name
        files = ", ".join(f'{name} = "{name}.tflite"' for name in sides)
        (self._directory / "suite.toml").write_text(f"[models.net]\nfiles = {{ {files} }}\n{settings}")
        return "suite.toml"

    def script_latencies(self, get_latency_ms):
        """Replace each turn's samples with `get_latency_ms(name, round_index, turn_index)`, in a single batch."""

        def replace_samples(names, results):
            for name, result in zip(names, results, strict=True):
                turns_ms = [get_latency_ms(name, len(self.batches) - 1, turn) for turn in range(10)]
                result["turns_ns"] = [np.full(3, ms * 1e6).astype("<i8").tobytes() for ms in turns_ms]

        self.on_batch = replace_samples


@pytest.fixture
def variants(tmp_path, monkeypatch):
    return Variants(tmp_path, monkeypatch)


def test_peers_share_a_batch_and_keep_their_own_samples_and_memory(variants):
    cases = harness.run(variants.write_suite(a=4, b=400, c=4), threads=[1, 2], **QUICK).cases
    assert variants.batches == ["abc", "abc", "bca", "bca"]  # one batch for each thread count
    assert (set(cases.samples), set(cases.trials), cases.trial_group.nunique()) == ({12}, {2}, 1)
    a, b, _ = cases[cases.threads == 1].itertuples()
    assert b.peak_mb - a.peak_mb == pytest.approx(2 * 400 * 400 * 32 * 4 / 1e6, rel=0.1)
    assert a.speedup == 1 and b.speedup_low < b.speedup < 0.1


def test_workers_take_turns_and_are_stopped_between_them(shared_session, planned, monkeypatch):
    deployed = deploy_workload(shared_session, planned(build_conv_chain(1, side=4)).workload)
    request = TrialSeries(deployed, SamplingConfig(runs=10, warmup=1)).build_request()
    workers, events, send_signal = WorkerPool(), [], Worker._send_signal
    monkeypatch.setattr(
        Worker,
        "_send_signal",
        lambda worker, number: (events.append((worker.pid, number)), send_signal(worker, number)),
    )
    try:
        results = latency.run_trials(workers, [deployed.job] * 2, [request] * 2)
    finally:
        workers.close()
    assert [[len(turn) // 8 for turn in result["turns_ns"]] for result in results] == [[4, 3, 3]] * 2
    first, second = dict.fromkeys(pid for pid, _ in events)
    assert events[-12:] == list(itertools.product([first, second] * 3, [signal.SIGCONT, signal.SIGSTOP]))


def test_cases_that_do_not_fit_in_memory_together_alternate_by_trial(variants, tmp_path, monkeypatch):
    board = FakeBoard(tmp_path / "board")
    kilobytes = {"MemTotal": 900_000, "MemFree": 250_000, "MemAvailable": 250_000}
    kilobytes |= dict.fromkeys(["Buffers", "Cached", "Shmem", "Active", "Inactive"], 0)
    board.write("proc", meminfo="\n".join(f"{name}: {value} kB" for name, value in kilobytes.items()))
    monkeypatch.setenv("BOARDBENCH_SYSROOT", str(board.root))
    cases = harness.run(variants.write_suite(a=4, b=4, c=400), **QUICK).cases
    assert variants.batches == ["ab", "c", "b", "c", "a"]
    assert cases.speedup_low[1:].notna().all()


@pytest.mark.parametrize(
    ("is_failing", "batches", "statuses"),
    [
        (lambda names: "b" in names, ["abc", "a", "b", "c", "ca"], ["ok", "failed", "ok"]),
        (lambda names: len(names) > 1, ["abc", "a", "b", "c", "b", "c", "a"], ["ok"] * 3),
    ],
    ids=["one case", "only together"],
)
def test_a_failed_batch_is_repeated_one_case_at_a_time(variants, is_failing, batches, statuses):
    def fail_batch(names, _):
        if is_failing(names):
            raise CaseError("the process was killed")

    variants.on_batch = fail_batch
    cases = harness.run(variants.write_suite(a=4, b=4, c=4), **QUICK).cases
    assert (variants.batches, list(cases.status)) == (batches, statuses)
    assert set(cases.trials.dropna()) == {2}


def test_a_variant_that_crashes_the_board_fails_alone_and_resumes(variants):
    def crash_board(names, _):
        if "b" in names:
            raise LinkError("connection lost")

    variants.on_batch = crash_board
    first = harness.run(variants.write_suite(a=4, b=4, c=4), **QUICK).get_rows("cases")
    assert variants.batches == ["abc", "abc", "a", "a", "b", "b", "c", "c"]
    assert [case["reason_code"] for case in first] == [None, "connection_lost", None]
    variants.on_batch = lambda *_: None
    a, b, c = harness.run(resume=True).get_rows("cases")
    assert (a, b["status"], b["trial_group"], c) == (first[0], "ok", None, first[2])
    assert b["speedup"] == pytest.approx(a["p50_ms"] / b["p50_ms"])


def test_a_connection_lost_after_the_trials_keeps_them_paired(variants, monkeypatch):
    errors, add_measurements = [None, LinkError("connection lost"), None], suite_runner.add_optional_measurements

    def add_or_fail(session, planned, case, *arguments):
        add_measurements(session, planned, case, *arguments)
        if error := errors.pop(0):
            case.flags.append("partial")
            raise error

    monkeypatch.setattr(suite_runner, "add_optional_measurements", add_or_fail)
    a, b = harness.run(variants.write_suite(a=4, b=4), **QUICK).get_rows("cases")
    assert (variants.batches, errors, b["trial_group"]) == (["ab", "ba"], [], a["trial_group"])
    assert "partial" not in b["flags"]


def test_drift_leaves_the_speedup_exact_and_does_not_prolong_sampling(variants):
    costs_ms, drift = {"a": 1.05, "b": 1.0}, [1, 2, 1.1, 1.9]
    variants.script_latencies(lambda name, index, turn: costs_ms[name] * drift[index] * (1 + turn / 50))
    result = harness.run(variants.write_suite(a=4, b=4), warmup=1, runs=6)
    a, b = result.get_rows("cases")
    assert (a["trials"], b["flags"], b["p50_high_ms"] > a["p50_low_ms"]) == (4, ["unstable"], True)
    assert (b["speedup_low"], b["speedup"], b["speedup_high"]) == pytest.approx((1.05,) * 3, rel=1e-3)
    assert "1.05 to 1.05× as fast" in result.recommendations.reason[0]


@pytest.mark.parametrize(("budget", "trial_count"), [("", 4), ("budget = { p50_ms = 1.04 }", 6)])
def test_sampling_continues_until_a_budget_is_decided(variants, budget, trial_count):
    variants.script_latencies(lambda name, index, turn: 1.03 ** (-1) ** index)
    [case] = harness.run(variants.write_suite(budget, a=4), warmup=1, runs=6).get_rows("cases")
    assert case["trials"] == trial_count


def test_medians_that_fall_in_different_modes_get_another_round(variants):
    def get_latency_ms(name, index, turn):
        # The device slows down in the third round, between the first turns of the two cases.
        return 1.0 if (index, turn, name) <= (2, 0, "a") else 1.5

    variants.script_latencies(get_latency_ms)
    a, b = harness.run(variants.write_suite(a=4, b=4), warmup=1, runs=6).get_rows("cases")
    assert (a["trials"], a["p50_ms"], b["p50_ms"]) == (5, 1.5, 1.5)
