"""Handlers for load time and latency. Each load uses a new worker process."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from device_agents.measurement.worker_startup import start_workload_worker
from device_agents.processes import memory
from device_agents.processes.pool import WorkerPool
from device_agents.processes.workers import Worker
from device_agents.rpc.messages import LaunchConfig, TrialRequest, TrialResult, WorkerJob, WorkloadSpec
from device_agents.telemetry.monitor import TelemetryMonitor

MAX_TURNS = 20
_MIN_RUNS_PER_TURN = 3
_MAX_ADAPTIVE_RUNS = 2_000
# Another model's turn evicts this one from the CPU's caches, so a turn starts with untimed inferences for this long.
_REWARM_MS = 0.5
_CACHE_INSENSITIVE_MS = 100  # refilling the caches is a negligible part of a longer inference
_WORKER = "device_agents.measurement.latency_worker:LatencyWorker"


def measure_cold_load(workers: WorkerPool, launch: LaunchConfig, spec: WorkloadSpec, timeout: float) -> float | None:
    """Return the load time in ms from the disk, or None if the page cache cannot drop the file, as on a tmpfs."""
    with start_workload_worker(workers, launch, _WORKER, spec, timeout) as worker:
        for path in spec["model"], *spec["data_files"]:
            memory.evict_file(path)
        load_ms, read_from_disk = worker.call("time_load", timeout)
    return float(load_ms) if read_from_disk else None


def run_trials(workers: WorkerPool, jobs: Sequence[WorkerJob], requests: Sequence[TrialRequest]) -> list[TrialResult]:
    """Run one trial of each of `jobs`, which have the same cores, threads and compute unit, while monitoring the board.

    The workers load and warm up one after another. They then sample in turns, so that drift affects them equally.
    """
    spec = jobs[0]["spec"]
    monitor = TelemetryMonitor(workers, spec["cpus"], spec["engine"]["threads"], spec["compute_unit"])
    with ExitStack() as stack:
        trials = []
        for job, request in zip(jobs, requests):
            for path in job["spec"]["model"], *job["spec"]["data_files"]:
                memory.cache_file(path)
            worker = start_workload_worker(workers, job["launch"], _WORKER, job["spec"], request["timeout"])
            trials.append(_Trial(stack.enter_context(worker), request))
        with monitor:
            for trial in trials:
                trial.prepare_model()
            turn_count = min(trial.count_turns() for trial in trials) if len(trials) > 1 else 1
            for turn in range(turn_count):
                for trial in trials:
                    trial.run_turn(turn, turn_count, is_interleaved=len(trials) > 1)
    return [{**trial.result, "readings": monitor.get_readings()} for trial in trials]


class _Trial:
    def __init__(self, worker: Worker, request: TrialRequest) -> None:
        self._worker, self._request = worker, request
        self._runs, self._estimate_ms = 0, 0.0
        self.result = TrialResult(
            turns_ns=[], load_ms=0, first_ms=0, peak_mb=0, warmup_runs=0, duration_s=0, readings={}
        )

    def prepare_model(self) -> None:
        """Load the model from the page cache, warm it up, and choose its number of samples."""
        request, result, timeout = self._request, self.result, self._request["timeout"]
        result["load_ms"], _ = self._call("time_load", timeout)
        result["first_ms"] = self._call("time_first_inference", timeout, sample_index=request["sample_index"])
        result["warmup_runs"], estimate_ms = self._call(
            "warm_up",
            self._get_timeout(request["warmup_runs"] or 1),
            runs=request["warmup_runs"],
            seconds=request["warmup_seconds"],
        )
        result["peak_mb"] = self._call("get_peak_mb", timeout)
        self._estimate_ms = max(estimate_ms, 1e-4)
        self._runs = request["runs"] or _choose_run_count(request, self._estimate_ms / 1e3)

    def count_turns(self) -> int:
        """Return the most turns that its samples can be split into, without mostly rewarming."""
        runs_per_turn = _MIN_RUNS_PER_TURN if self._count_rewarm_runs() else 1
        return max(1, min(self._runs // runs_per_turn, MAX_TURNS))

    def run_turn(self, turn: int, turn_count: int, *, is_interleaved: bool) -> None:
        runs = len(range(turn, self._runs, turn_count))
        warmup_runs = self._count_rewarm_runs() if is_interleaved else 0
        self.result["turns_ns"].append(
            self._call("resume_sampling", self._get_timeout(runs), warmup_runs=warmup_runs, runs=runs)
        )

    def _count_rewarm_runs(self) -> int:
        return math.ceil(_REWARM_MS / self._estimate_ms) if self._estimate_ms < _CACHE_INSENSITIVE_MS else 0

    def _get_timeout(self, runs: int) -> float:
        request = self._request
        return float(round(request["timeout"] + request["warmup_seconds"] + 3 * runs * self.result["first_ms"] / 1e3))

    def _call(self, method: str, timeout: float, **arguments: Any) -> Any:
        start = time.monotonic()
        result = self._worker.call_and_stop(method, timeout, **arguments)
        self.result["duration_s"] += time.monotonic() - start
        return result


def _choose_run_count(request: TrialRequest, latency_s: float) -> int:
    runs_to_fill_time = min(math.ceil(request["sampling_seconds"] / latency_s), _MAX_ADAPTIVE_RUNS)
    return max(3, runs_to_fill_time, min(request["min_runs"], int(request["max_sampling_seconds"] / latency_s)))
