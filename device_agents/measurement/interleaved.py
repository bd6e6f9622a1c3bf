"""The handler that times two workloads in alternating turns, each in a new worker process."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from device_agents.measurement.worker_startup import start_workload_worker
from device_agents.processes import memory
from device_agents.processes.errors import UnsupportedError, WorkerError, WorkerTimeoutError
from device_agents.processes.pool import WorkerPool
from device_agents.processes.workers import Worker
from device_agents.rpc.messages import PairFailure, PairRequest, PairResult, PairSide, WorkerJob
from device_agents.runtimes.registry import get_compilation_timeout
from device_agents.telemetry.monitor import TelemetryMonitor

TURN_MS = 0.7  # shorter than a typical disturbance of a few ms, and long enough for a fast model to warm the caches
MAX_RUNS_PER_TURN = 100
MIN_ROUNDS = 2
MAX_ROUNDS = 120
ROUNDS_PER_CHECK = 4
MAX_SETUP_MULTIPLE = 3  # after this, a new pair of processes adds more information than more rounds

_WORKER = "device_agents.measurement.interleaved_worker:InterleavedWorker"
_START_TIMEOUT_S = 60


def run_pair(workers: WorkerPool, jobs: Sequence[WorkerJob], request: PairRequest) -> PairResult:
    """Alternate the two `jobs` until their log latency ratio reaches the requested precision, or time runs out."""
    specs, start_time = [job["spec"] for job in jobs], time.monotonic()
    if request["restart_servers"]:
        workers.restart_servers()
    if request["reload_page_cache"]:
        # A file that was just written occupies larger page cache folios than one that was read, and loads faster.
        for spec in specs:
            for path in spec["model"], *spec["data_files"]:
                memory.evict_file(path)
                memory.cache_file(path)
    side = request["first_side"]
    order = [side, 1 - side]
    side_workers: dict[int, Worker] = {}
    results = [PairSide(load_ms=0, peak_mb=0, latencies_ms=[]) for _ in jobs]
    latencies_ms = [result["latencies_ms"] for result in results]
    estimates_ms = [0.0, 0.0]
    cpus = sorted({cpu for spec in specs for cpu in spec["cpus"] or ()})
    threads = max(spec["engine"]["threads"] or 1 for spec in specs)
    unit = specs[0]["compute_unit"] if specs[0]["compute_unit"] == specs[1]["compute_unit"] else None

    def call_side(index: int, method: str, timeout: float = request["timeout"], **arguments: Any) -> Any:
        return side_workers[index].call_and_stop(method, timeout, **arguments)

    with ExitStack() as stack:
        try:
            for side in order:
                launch, exclude = jobs[side]["launch"], request["exclude_preemption"]
                side_workers[side] = stack.enter_context(
                    start_workload_worker(
                        workers, launch, _WORKER, specs[side], _START_TIMEOUT_S, exclude_preemption=exclude
                    )
                )
                load_timeout = get_compilation_timeout(specs[side]["engine"], request["timeout"])
                results[side]["load_ms"], estimates_ms[side] = call_side(side, "prepare_model", load_timeout)
            runs = choose_runs_per_turn(estimates_ms)
            remaining_ms, setup_s = 1000 * request["seconds"], time.monotonic() - start_time
            with TelemetryMonitor(workers, cpus, threads, unit) as monitor:
                while request["seconds"] and not has_enough_rounds(
                    latencies_ms[0],
                    latencies_ms[1],
                    request["precision"],
                    setup_multiple=(time.monotonic() - start_time) / setup_s - 1 if remaining_ms > 0 else math.inf,
                ):
                    for side in order:
                        latencies_ms[side].append(call_side(side, "run_turn", runs=runs[side]))
                        remaining_ms -= latencies_ms[side][-1] * runs[side]
            for side in order:
                results[side]["peak_mb"] = call_side(side, "get_peak_mb")
        except WorkerError as error:
            failure = PairFailure(
                side=side,
                error=str(error),
                unsupported=isinstance(error, UnsupportedError),
                timed_out=isinstance(error, WorkerTimeoutError),
            )
            return {"failure": failure, "sides": [], "readings": {}}
    return {"failure": None, "sides": results, "readings": monitor.get_readings()}


def choose_runs_per_turn(estimates_ms: list[float]) -> list[int]:
    """Return each side's inferences per turn.

    Sides of similar latency get the same count, so that the cold caches at the start of a turn affect both equally.
    """
    if max(estimates_ms) < 3 * min(estimates_ms):
        estimates_ms = [min(estimates_ms)] * 2
    counts = [min(1 + int(TURN_MS / max(estimate, 1e-6)), MAX_RUNS_PER_TURN) for estimate in estimates_ms]
    return [count | 1 for count in counts]  # odd, because the median of two values is their mean


def has_enough_rounds(
    baseline_ms: list[float], candidate_ms: list[float], precision: float, *, setup_multiple: float
) -> bool:
    """Return whether to stop, when the rounds have taken `setup_multiple` times as long as starting the pair did.

    Noisy pairs get more rounds. Those cost little until they have taken as long as the start; after that, twice the
    standard error `precision` is enough.
    """
    round_count = len(baseline_ms)
    if setup_multiple > MAX_SETUP_MULTIPLE or round_count >= MAX_ROUNDS:
        return round_count >= MIN_ROUNDS
    is_costly = setup_multiple >= 1
    if round_count % ROUNDS_PER_CHECK or round_count < ROUNDS_PER_CHECK * (1 if is_costly else 3):
        return False
    log_ratios = [math.log(candidate / baseline) for baseline, candidate in zip(baseline_ms, candidate_ms)]
    median = statistics.median(log_ratios)
    deviation = statistics.median(abs(ratio - median) for ratio in log_ratios)
    standard_error = 1.86 * deviation / math.sqrt(round_count)  # of a median
    return standard_error < max(precision, abs(median) / 20) * (2 if is_costly else 1)
