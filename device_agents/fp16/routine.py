"""The supervisor's side of the conversion benchmark."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

from device_agents.processes.pool import WorkerPool
from device_agents.rpc.readings import Readings
from device_agents.telemetry.monitor import TelemetryMonitor

_TIMEOUT_S = 900


class JobResult(TypedDict):
    result: Any  # the return value of the method `job`
    readings: Readings


def run_monitored_job(
    workers: WorkerPool, environment: Mapping[str, Any], cpus: list[int] | None, threads: int, job: str, arguments: Any
) -> JobResult:
    """Call the benchmark's method `job` with `arguments` in a new worker, while monitoring telemetry."""
    with (
        workers.start(environment, "device_agents.fp16.bench:ConversionBenchmark", cpus=cpus) as worker,
        TelemetryMonitor(workers, cpus, threads) as monitor,
    ):
        result = worker.call(job, _TIMEOUT_S, **arguments)
    return {"result": result, "readings": monitor.get_readings()}
