"""CPU time of other processes, and available memory, read with psutil. Without psutil they are not measured."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from device_agents.telemetry.sysfs import CPU_DIRECTORY, read_cpu_list

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")  # the resolution of the kernel's CPU times, usually 10 ms
_MIN_INTERVAL_S = 0.1


class Usage(NamedTuple):
    """Cumulative CPU times in seconds, and the memory available, at one instant."""

    timestamp: float
    busy_s_by_cpu: dict[int, float]  # time in any process, by CPU number
    own_s: float  # time in boardbench's processes, on any CPU
    available_memory_mb: float | None = None


def read_usage(root: Path, worker_pids: Iterable[int]) -> Usage | None:
    """Read the system's counters under `root`, and those of the agent and `worker_pids`. None if unavailable."""
    try:
        import psutil  # installed by provisioning, after the supervisor has started
    except ImportError:
        return None

    busy_s: list[float] = []
    with _use_procfs(root), suppress(OSError):  # Android denies /proc/stat
        busy_s = [times.user + times.nice + times.system for times in psutil.cpu_times(percpu=True)]
    # The parent is the host's own process on `local`, and the process that relays messages over SSH.
    own_pids = {os.getpid(), *worker_pids}
    own_s = 0.0
    for pid in own_pids | {os.getppid()}:
        with suppress(psutil.Error, OSError):
            times = psutil.Process(pid).cpu_times()
            # The time of a child that has exited is accounted to its parent.
            own_s += times.user + times.system + (pid in own_pids) * (times.children_user + times.children_system)
    timestamp, available_mb = time.monotonic(), read_available_memory_mb(root)
    # psutil lists only the online CPUs, so an index is not a CPU number.
    cpus = read_cpu_list(root / CPU_DIRECTORY / "online") or range(len(busy_s))
    return Usage(timestamp, dict(zip(cpus, busy_s)) if len(cpus) == len(busy_s) else {}, own_s, available_mb)


def read_available_memory_mb(root: Path) -> float | None:
    """Return the memory that processes can allocate without swapping, or None if it is unknown."""
    with suppress(ImportError, OSError), _use_procfs(root):
        import psutil

        return round(psutil.virtual_memory().available / 1e6, 1)
    return None


@contextmanager
def _use_procfs(root: Path) -> Iterator[None]:
    """Make psutil read `root`/proc. It is restored afterwards, because the agent's own processes are always real."""
    import psutil

    psutil.PROCFS_PATH = str(root / "proc")
    try:
        yield
    finally:
        psutil.PROCFS_PATH = "/proc"


def compute_other_cpu_pct(start: Usage, end: Usage, cpus: list[int]) -> float | None:
    """Return other processes' CPU time on `cpus` between `start` and `end`, in percent of one core.

    The maximum rounding error is subtracted, so that it is never reported as load.
    """
    interval_s = end.timestamp - start.timestamp
    cpus = [cpu for cpu in cpus if cpu in start.busy_s_by_cpu and cpu in end.busy_s_by_cpu]
    if not cpus or interval_s < _MIN_INTERVAL_S:
        return None
    total_s = sum(end.busy_s_by_cpu[cpu] - start.busy_s_by_cpu[cpu] for cpu in cpus)
    other_s = total_s - max(end.own_s - start.own_s, 0) - (len(cpus) + 2) * _TICK_S
    return round(min(max(other_s, 0) / interval_s, len(cpus)) * 100, 1)
