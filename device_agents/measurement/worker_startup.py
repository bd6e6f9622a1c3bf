"""Starts a worker for a workload."""

from __future__ import annotations

from typing import Any

from device_agents.processes.pool import WorkerPool
from device_agents.processes.workers import Worker
from device_agents.rpc.messages import LaunchConfig, WorkloadSpec
from device_agents.runtimes.registry import get_engine_module


def start_workload_worker(
    workers: WorkerPool, launch: LaunchConfig, target: str, spec: WorkloadSpec, timeout: float, **arguments: Any
) -> Worker:
    """Start the worker class `target` ("module:Class") in a process that has already imported the engine of `spec`."""
    preload = [get_engine_module(spec["engine"])]
    return workers.start(launch, target, timeout, preload=preload, prefault=True, spec=spec, **arguments)
