"""Sample the board's telemetry while a measurement runs."""

from __future__ import annotations

import time

from device_agents.processes.pool import WorkerPool
from device_agents.rpc.readings import BatteryState, ComputeUnit, Readings, SensorSample
from device_agents.telemetry.cores import get_allowed_cpus
from device_agents.telemetry.sampler import PeriodicSampler
from device_agents.telemetry.sensors import find_sensors
from device_agents.telemetry.sysfs import combine_flags, get_system_root
from device_agents.telemetry.usage import compute_other_cpu_pct, read_usage

PERIOD_S = 0.5
_MAX_CPU_FRACTION = 0.003  # of one core; slow sensors are read less often
_SNAPSHOT_S = 0.25


class TelemetryMonitor:
    """A context manager that samples telemetry for a workload with `threads` threads pinned to `cpus`.

    `unit` is the compute unit that runs the workload, or None if that is not known.
    """

    def __init__(
        self, workers: WorkerPool, cpus: list[int] | None, threads: int | None = 1, unit: ComputeUnit | None = "cpu"
    ) -> None:
        self._workers, self._unit = workers, unit
        self._cpus = cpus or get_allowed_cpus()
        self._spare_cores = max(len(self._cpus) - (threads or 1), 0)
        self._root = get_system_root()
        self._sensors = find_sensors(self._root)
        self._sampler = PeriodicSampler(self._record_sample, PERIOD_S, _MAX_CPU_FRACTION, self._cpus)
        self._other_cpu_pct: float | None = None
        self._available_memory_mb: float | None = None
        self._battery: BatteryState = {}
        self.samples: list[SensorSample] = []

    def __enter__(self) -> TelemetryMonitor:
        self._record_sample(frequency=False)  # an idle core's frequency is not representative
        self._start_usage = read_usage(self._root, self._workers.list_pids())
        self._sampler.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._sampler.__exit__()
        start, end = self._start_usage, read_usage(self._root, self._workers.list_pids())
        if start and end:
            self._other_cpu_pct = compute_other_cpu_pct(start, end, self._cpus)
            available_mb = start.available_memory_mb, end.available_memory_mb
            self._available_memory_mb = min((value for value in available_mb if value is not None), default=None)
        self._record_sample()
        self._battery = self._sensors.android.read_battery_state()

    def get_readings(self) -> Readings:
        """Return the summary of all samples. Call it after the context has exited."""
        frequencies = sorted(value for sample in self.samples if (value := sample["frequency_mhz"]) is not None)
        temperatures = [value for sample in self.samples if (value := sample["temperature_c"]) is not None]
        statuses = [value for sample in self.samples if (value := sample["thermal_status"]) is not None]
        return {
            "temperature_c": max(temperatures, default=None),
            "frequency_mhz": frequencies[len(frequencies) // 2] if frequencies else None,
            "throttled": _summarize_throttling([sample["throttled"] for sample in self.samples]),
            "under_voltage": combine_flags(sample["under_voltage"] for sample in self.samples),
            "thermal_status": max(statuses, default=None),
            "other_cpu_pct": self._other_cpu_pct,
            "spare_cores": self._spare_cores,
            "available_memory_mb": self._available_memory_mb,
            **self._battery,
        }

    def _record_sample(self, frequency: bool = True) -> None:
        self.samples.append({"at": time.monotonic(), **self._sensors.read(self._cpus, self._unit, frequency=frequency)})


def _summarize_throttling(values: list[bool | None]) -> bool | None:
    """An interval is unthrottled only if every sample is: one above an unknown hardware limit makes it unknown."""
    return any(values) or (None if None in values else False)


def read_snapshot(
    workers: WorkerPool, cpus: list[int] | None = None, threads: int | None = 1, unit: ComputeUnit | None = "cpu"
) -> Readings:
    """Return the current readings. Blocks for `_SNAPSHOT_S`, to measure other processes' CPU usage."""
    with TelemetryMonitor(workers, cpus, threads, unit) as monitor:
        time.sleep(_SNAPSHOT_S)
    return monitor.get_readings()
