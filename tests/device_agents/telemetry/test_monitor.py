import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from device_agents.processes.pool import WorkerPool
from device_agents.telemetry import monitor
from device_agents.telemetry.usage import Usage, compute_other_cpu_pct, read_usage
from harness.analysis.condition_flags import detect_condition_flags
from tests.support.fake_boards import CPUS, FakeBoard, Pi4
from tests.support.ssh_servers import wait_until

MEMINFO = """MemTotal: 4000000 kB
MemFree: 500000 kB
MemAvailable: {available_kb} kB
Buffers: 0 kB
Cached: 0 kB
Active: 0 kB
Inactive: 0 kB
Shmem: 0 kB"""


def test_under_voltage_in_the_middle_of_a_trial_is_reported(tmp_path, monkeypatch):
    board = Pi4(tmp_path)
    monkeypatch.setenv("BOARDBENCH_SYSROOT", str(tmp_path))
    monkeypatch.setattr(monitor, "PERIOD_S", 0.01)
    monkeypatch.setattr(monitor, "_MAX_CPU_FRACTION", 1)
    with monitor.TelemetryMonitor(WorkerPool(), None) as telemetry:
        board.set_under_voltage()
        wait_until(lambda: telemetry.samples[-1]["under_voltage"], "a sample")
        board.set_under_voltage(False)
    assert [telemetry.samples[end]["under_voltage"] for end in (0, -1)] == [False, False]
    assert detect_condition_flags(telemetry.get_readings()) == ["under_voltage"]


def compute_flags(seconds, by_core, own, cpus, threads):
    """`by_core` and `own` are seconds of CPU time."""
    busy_s = dict(enumerate(by_core))
    percent = compute_other_cpu_pct(Usage(0, dict.fromkeys(busy_s, 0), 0), Usage(seconds, busy_s, own), cpus)
    return detect_condition_flags({"other_cpu_pct": percent, "spare_cores": len(cpus) - threads})


@pytest.mark.parametrize(
    ("seconds", "by_core", "own", "cpus", "threads", "busy"),
    [
        pytest.param(1, [1, 0], 0.5, [0], 1, True, id="sharing the pinned core"),
        pytest.param(1, [1, 1], 1, [0], 1, False, id="load on another core"),
        pytest.param(1, [1, 1], 1, [0, 1], 1, False, id="load that fits on the spare core"),
        pytest.param(1, [1, 1], 0.67, [0, 1], 1, True, id="load that does not"),
        pytest.param(1, [1, 1, 1, 1], 3.3, [0, 1, 2, 3], 4, True, id="one process against four threads"),
        pytest.param(1, [1, 1], 2, [0, 1], 2, False, id="our own threads"),
        pytest.param(0.02, [0.03, 0.03], 0.01, [0, 1], 2, False, id="a trial of two ticks"),
        pytest.param(0.11, [0.12, 0.12], 0.2, [0, 1], 2, False, id="rounding"),
    ],
)
def test_busy(seconds, by_core, own, cpus, threads, busy):
    assert compute_flags(seconds, by_core, own, cpus, threads) == ["busy"] * busy


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_counts_as_other_load_unless_it_is_a_worker():
    cpu, root = max(os.sched_getaffinity(0)), Path("/")
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy_loop:
        try:
            os.sched_setaffinity(busy_loop.pid, [cpu])
            start = [read_usage(root, pids) for pids in ([], [busy_loop.pid])]
            time.sleep(0.7)
            end = [read_usage(root, pids) for pids in ([], [busy_loop.pid])]
        finally:
            busy_loop.kill()
    as_other_pct, as_worker_pct = (compute_other_cpu_pct(*pair, [cpu]) for pair in zip(start, end, strict=True))
    assert detect_condition_flags({"other_cpu_pct": as_other_pct}) == ["busy"]
    assert as_worker_pct < as_other_pct


def write_cpu_times(board, ticks_by_cpu):
    lines = [f"cpu{cpu} {ticks} 0 0 5000 0 0 0 0 0 0" for cpu, ticks in {"": 0, **ticks_by_cpu}.items()]
    board.write("proc", stat="\n".join(lines))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_cpu_times_keep_their_numbers_when_a_core_is_offline(tmp_path):
    board, second = FakeBoard(tmp_path), os.sysconf("SC_CLK_TCK")
    write_cpu_times(board, {0: second, 2: 2 * second, 3: 3 * second})
    board.write(CPUS, online="0,2-3")
    assert read_usage(tmp_path, []).busy_s_by_cpu == {0: 1, 2: 2, 3: 3}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_load_and_memory_come_from_the_system_root_and_require_psutil(tmp_path, monkeypatch):
    board = FakeBoard(tmp_path)
    monkeypatch.setenv("BOARDBENCH_SYSROOT", str(tmp_path))

    def measure_under_load():
        write_cpu_times(board, {0: 0})
        board.write("proc", meminfo=MEMINFO.format(available_kb=2_000_000))
        with monitor.TelemetryMonitor(WorkerPool(), [0]) as telemetry:
            time.sleep(0.11)
            write_cpu_times(board, {0: 1_000_000})
            board.write("proc", meminfo=MEMINFO.format(available_kb=1_000_000))
        readings = telemetry.get_readings()
        return readings["other_cpu_pct"], readings["available_memory_mb"], detect_condition_flags(readings)

    assert measure_under_load() == (100, 1024, ["busy"])
    monkeypatch.setitem(sys.modules, "psutil", None)
    assert measure_under_load() == (None, None, [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_unreadable_counters_are_not_measured(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDBENCH_SYSROOT", str(tmp_path))
    readings = monitor.read_snapshot(WorkerPool())
    assert (readings["other_cpu_pct"], readings["available_memory_mb"]) == (None, None)
