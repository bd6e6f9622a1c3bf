"""End-to-end runs on fake boards whose sensors change during the run."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

import harness
from harness.devices.session import Session
from harness.measurement import sustained_load, trial_rounds
from tests.support import models
from tests.support.delegate import build_delegate, build_negating_model
from tests.support.fake_boards import BOARDS, CPUS, FakeBoard, Pi4, Pi5, Qcs6490
from tests.support.ssh_servers import wait_until

QUICK = {"trials": 2, "warmup": 1, "runs": 5}


@pytest.fixture
def model(tmp_path):
    return models.write_model(tmp_path / "first.tflite", models.build_tiny_model())


@pytest.fixture
def make_board(tmp_path, monkeypatch):
    def create_board(kind):
        monkeypatch.setenv("BOARDBENCH_SYSROOT", str(tmp_path / "board"))
        return kind(tmp_path / "board")

    return create_board


@contextmanager
def start_run(*arguments):
    command = [sys.executable, "-m", "harness", "run", *map(str, arguments), "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("kind", BOARDS)
def test_a_board_that_overheats_between_two_cases_flags_the_second(kind, make_board, model, tmp_path):
    board = make_board(kind)
    second = models.write_model(tmp_path / "second.tflite", models.build_conv_chain(4))
    with start_run(model, second, "--trials", 4, "--max-time", 2) as process:
        next(line for line in process.stderr if "first" in line and " ms" in line)
        board.heat()
        cool, hot = json.load(process.stdout)["cases"]
    assert (cool["temperature_c"], "throttled" in cool["flags"]) == (48.3, False)
    assert (hot["temperature_c"], "throttled" in hot["flags"], hot["status"]) == (84.2, True, "ok")


@pytest.mark.parametrize("kind", BOARDS)
def test_a_throttled_trial_is_repeated_once_the_board_has_cooled(kind, make_board, model, monkeypatch):
    board = make_board(kind)
    board.heat()
    waits, wait_for_cool_down = [], trial_rounds.wait_for_cool_down

    def cool_down_with_timer(*arguments):
        threading.Timer(0.4, board.cool).start()
        waits.append(wait_for_cool_down(*arguments))

    monkeypatch.setattr(trial_rounds, "wait_for_cool_down", cool_down_with_timer)
    [case] = harness.run(model, **QUICK).get_rows("cases")
    assert (waits, case["temperature_c"], case["trials"]) == ([True], 48.3, 2)
    assert "throttled" not in case["flags"]


def test_snapdragon_at_its_hardware_limit_is_throttled_with_no_active_cooling_device(make_board, model, boardbench):
    make_board(Qcs6490).set_unit_state("cpu", 96)
    [case] = boardbench("run", model, "--trials", 1, "--max-time", 1, "--sustain", "1s", "--json").json["cases"]
    assert (case["temperature_c"], case["throttled_after_s"], "throttled" in case["flags"]) == (96, 0, True)


def test_accelerator_case_reads_the_zones_of_its_own_unit(make_board, tmp_path):
    model = models.write_model(tmp_path / "negating.tflite", build_negating_model())
    make_board(Qcs6490).set_unit_state("npu", 102)
    (tmp_path / "devices.toml").write_text(f'[devices.local.backends.npu]\nlibrary = "{build_delegate(tmp_path)}"')
    cases = harness.run(model, backend=["cpu", "npu"], trials=1, max_time=1).get_rows("cases")
    assert [(case["temperature_c"], "throttled" in case["flags"]) for case in cases] == [(48.3, False), (102, True)]


def test_under_voltage_is_flagged_in_the_table(make_board, model, boardbench):
    make_board(Pi4).set_under_voltage()
    assert "under_voltage" in boardbench("run", model, "--trials", 1, "--max-time", 1).out


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores to pin to")
def test_threads_are_pinned_to_the_fastest_or_the_requested_cores(make_board, model):
    board = make_board(FakeBoard)
    *slow, fast = sorted(os.sched_getaffinity(0))
    for cpu in (*slow, fast):
        board.write(f"{CPUS}/cpu{cpu}", cpu_capacity=1024 if cpu == fast else 400)
    pinned = [
        harness.run(model, cores=cores, **QUICK).get_rows("cases")[0]["details"]["pinned"] for cores in (None, "little")
    ]
    assert pinned == [[fast], slow]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_governor_is_restored_when_the_command_is_stopped(signal_number, make_board, model):
    board = make_board(Pi4)
    with start_run(model, "--governor", "performance", "--sustain", "1m", "--rate", 1) as process:
        wait_until(lambda: board.read_governors() == ["performance"], "the governor")
        process.send_signal(signal_number)
        assert process.wait(30) == (3 if signal_number == signal.SIGINT else -signal_number)
        wait_until(lambda: board.read_governors() == ["ondemand"], "the governor")


def schedule_during_load(monkeypatch, delay_s, change):
    """Call `change` `delay_s` seconds after a sustained load is requested."""
    load = Session.run_sustained_load

    def load_with_change(*arguments, **keywords):
        threading.Timer(delay_s, change).start()
        return load(*arguments, **keywords)

    monkeypatch.setattr(Session, "run_sustained_load", load_with_change)


def test_sustained_load_finds_the_time_until_throttling(make_board, model, monkeypatch):
    board = make_board(Qcs6490)
    schedule_during_load(monkeypatch, 2, board.heat)
    [case] = harness.run(model, sustain="3s", rate=20, **QUICK).get_rows("cases")
    curve = case["details"]["sustain"]
    assert case["throttled_after_s"] > 0
    assert "throttled" not in case["flags"]  # its own trials came before
    assert curve["temperature_c"][-1] == 84.2
    assert min(curve["temperature_c"]) < 84.2
    assert {len(curve[name]) for name in ("p50_ms", "temperature_c", "frequency_mhz", "power_w")} == {len(curve["t_s"])}
    assert min(curve["p50_ms"]) <= case["settled_ms"] <= max(curve["p50_ms"])
    assert curve["frames"] == 60
    assert 60 - curve["inferences"] <= case["missed_deadlines"] < 60
    assert case["energy_mj"] is None


def test_a_rate_that_the_model_cannot_sustain_misses_every_deadline(tmp_path, boardbench):
    slow = models.write_model(tmp_path / "slow.tflite", models.build_conv_chain(60))
    result = boardbench("run", slow, "--trials", 1, "--runs", 3, "--sustain", "0.3s", "--rate", 10_000)
    assert "3,000/3,000" in result.out
    assert "unknown" in result.out  # whether it throttled


def test_energy(make_board, model, monkeypatch):
    board = make_board(Pi5)
    board.set_power(2)
    monkeypatch.setattr(sustained_load, "ENERGY_LOAD_S", 1.5)
    load = Session.run_sustained_load

    def load_with_higher_power(*arguments):
        result = load(*arguments)
        assert result["power"]
        assert [watts for _, watts in result["power"]] == pytest.approx([2] * len(result["power"]))
        latencies_ms.append(result["windows"]["t_s"][-1] * 1e3 / result["windows"]["inferences"])
        return result | {"power": [(-0.3, 2), (0.1, 2), (0.7, 4.5), (1.2, 5.5)]}

    latencies_ms = []
    monkeypatch.setattr(Session, "run_sustained_load", load_with_higher_power)
    [case] = harness.run(model, **QUICK).get_rows("cases")
    assert (case["energy_mj"], case["energy_above_idle_mj"]) == pytest.approx(
        (5 * latencies_ms[0], 3 * latencies_ms[0])
    )
    assert "PMIC" in case["power_sensor"]
