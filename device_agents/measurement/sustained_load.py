"""The handler that runs one model for a long time while it samples the sensors."""

from __future__ import annotations

import time
from contextlib import ExitStack

from device_agents.measurement.worker_startup import start_workload_worker
from device_agents.processes.pool import WorkerPool
from device_agents.rpc.messages import LaunchConfig, SustainedLoadRequest, SustainedLoadResult, WorkloadSpec
from device_agents.telemetry.monitor import TelemetryMonitor
from device_agents.telemetry.power import find_power_meter
from device_agents.telemetry.sampler import PeriodicSampler
from device_agents.telemetry.sysfs import get_system_root

_WORKER = "device_agents.measurement.sustained_load_worker:SustainedLoadWorker"
_TIMEOUT_S = 300
_MAX_WINDOWS = 300
_MIN_WINDOW_S = 0.25
_MAX_POWER_SAMPLES = 3000
_POWER_SAMPLING_CPU_SHARE = 0.05  # of one core


def run_sustained_load(
    workers: WorkerPool, launch: LaunchConfig, spec: WorkloadSpec, request: SustainedLoadRequest
) -> SustainedLoadResult:
    """Load the model, stay idle for the requested time, and then run the load."""
    seconds = request["seconds"]
    power: list[tuple[float, float]] = []
    meter = find_power_meter(get_system_root())

    def read_power() -> None:
        if meter and (watts := meter.watts()) is not None:
            power.append((time.monotonic(), watts))

    with ExitStack() as stack:
        worker = stack.enter_context(start_workload_worker(workers, launch, _WORKER, spec, _TIMEOUT_S))
        worker.call("time_load", _TIMEOUT_S)
        worker.call("time_first_inference", _TIMEOUT_S)
        if meter:
            meter.watts()  # sets the starting point of an energy counter
            period_s = max(0.05, seconds / _MAX_POWER_SAMPLES)
            stack.enter_context(PeriodicSampler(read_power, period_s, _POWER_SAMPLING_CPU_SHARE, spec["cpus"]))
        time.sleep(request["idle_seconds"])
        with TelemetryMonitor(workers, spec["cpus"], spec["engine"]["threads"], spec["compute_unit"]) as monitor:
            start = time.monotonic()
            window_s = max(seconds / _MAX_WINDOWS, _MIN_WINDOW_S)
            windows = worker.call(
                "run_load", seconds + _TIMEOUT_S, seconds=seconds, window_s=window_s, rate=request["rate"]
            )
    return {
        "windows": windows,
        "readings": monitor.get_readings(),
        "sensor_samples": [{**sample, "at": sample["at"] - start} for sample in monitor.samples],
        "power": [(timestamp - start, watts) for timestamp, watts in power],
    }
