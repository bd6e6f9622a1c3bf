"""The handler that reports a model's outputs and the placement of its operators."""

from __future__ import annotations

import shutil

from device_agents.measurement.worker_startup import start_workload_worker
from device_agents.processes import memory
from device_agents.processes.pool import WorkerPool
from device_agents.rpc.messages import InspectionRequest, InspectionResult, LaunchConfig, WorkloadSpec
from device_agents.runtimes.registry import get_compilation_timeout
from device_agents.telemetry.sysfs import get_system_root
from device_agents.telemetry.usage import read_available_memory_mb

WORKER = "device_agents.measurement.inspection_worker:InspectionWorker"


def run_inspection(
    workers: WorkerPool, launch: LaunchConfig, spec: WorkloadSpec, request: InspectionRequest
) -> InspectionResult:
    """Load the model, by default with an empty compilation cache, and run its input samples."""
    is_cold = request["cold_load"] and not spec["compilation_cache"]
    if spec["compilation_cache"] and not request["keep_compilation_cache"]:
        shutil.rmtree(spec["compilation_cache"], ignore_errors=True)
    for path in spec["model"], *spec["data_files"]:
        (memory.evict_file if is_cold else memory.cache_file)(path)
    timeout = get_compilation_timeout(spec["engine"], request["timeout"])
    with start_workload_worker(workers, launch, WORKER, spec, timeout) as worker:
        load_ms, read_from_disk = worker.call("time_load", timeout)
        first_ms = worker.call("time_first_inference", timeout)
        outputs, all_finite = worker.call("collect_outputs", timeout, seconds=request["seconds"])
        peak_mb = worker.call("get_peak_mb", timeout)
        placement = worker.call("get_placement", timeout)
    return {
        "outputs": outputs,
        "all_finite": all_finite,
        "load_ms": load_ms,
        "read_from_disk": is_cold and read_from_disk,
        "first_ms": first_ms,
        "peak_mb": peak_mb,
        "available_memory_mb": read_available_memory_mb(get_system_root()),
        "placement": placement,
    }
