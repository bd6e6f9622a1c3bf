"""The CPU cost of monitoring telemetry during a trial.

A cost under 0.5% is smaller than the noise in a latency, so it is measured directly: the CPU time of the sampling, with
the programs that it starts, over the monitored time. That is the most that it can take from a model, which it does only
if no other core is free. The readings at a trial's start and end lie outside all timings, and are shown apart.
The boards are fake /sys trees, with a shell script for `vcgencmd`: a real sensor may be slower to read,
and is then read less often.
"""

import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.table import Figure, print_figures
from device_agents.processes.pool import WorkerPool
from device_agents.telemetry.monitor import TelemetryMonitor
from tests.support.fake_boards import BOARDS

SECONDS = 15
LIMIT_PCT = 0.5


def get_cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_figures(name, root):
    os.environ["BOARDBENCH_SYSROOT"] = str(root)
    start_stop_ms = []
    for _ in range(30):
        start = time.perf_counter()
        with TelemetryMonitor(WorkerPool(), None):
            pass
        start_stop_ms.append((time.perf_counter() - start) * 1e3)
    with TelemetryMonitor(WorkerPool(), None) as monitor:
        before = get_cpu_seconds()
        time.sleep(SECONDS)
        percent = (get_cpu_seconds() - before) / SECONDS * 100
        samples = len(monitor.samples) - 1
    assert samples
    measured = f"{percent:.2f}% of a core, {samples} readings in {SECONDS} s"
    yield Figure(f"{name}: sampling during a trial", measured, f"under {LIMIT_PCT}%", percent < LIMIT_PCT)
    yield Figure(f"{name}: starting and stopping, untimed", f"{statistics.median(start_stop_ms):.1f} ms")


def main():
    all_figures = list(measure_figures("this machine", Path("/")))
    for kind in BOARDS:
        with tempfile.TemporaryDirectory() as directory:
            all_figures += measure_figures(f"simulated {kind.__name__}", kind(Path(directory)).root)
    print_figures("The cost of monitoring telemetry", all_figures)


if __name__ == "__main__":
    main()
