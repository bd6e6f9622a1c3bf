"""The worker that loads one model and times its inferences. The other workers extend it."""

from __future__ import annotations

import encodings.cp437  # noqa: F401 (np.load imports these two lazily; here the fork server imports them once)
import gc
import os
import time
import zipfile  # noqa: F401
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from device_agents.processes import memory
from device_agents.rpc.messages import WorkloadSpec
from device_agents.runtimes.base import InferenceEngine
from device_agents.runtimes.registry import load_engine_class

_WINDOW_MS = 15
_MAX_WINDOW_RUNS = 2000
_STEADY_WINDOWS = 2
_IMPROVEMENT_RATIO = 0.98


class LatencyWorker:
    engine: InferenceEngine

    def __init__(self, spec: WorkloadSpec) -> None:
        self.spec = spec
        if spec["cpus"]:
            os.sched_setaffinity(0, spec["cpus"])
        if spec["compilation_cache"]:  # without it, a driver may fall back to the user's own cache
            Path(spec["compilation_cache"]).mkdir(parents=True, exist_ok=True)
        gc.disable()
        self._engine_class = load_engine_class(spec["engine"])
        with np.load(spec["inputs"]) as file:
            inputs = [file[f"input_{index}"] for index in range(spec["input_count"])]
        self.input_shapes = [array.shape[1:] for array in inputs]
        sample_count = len(inputs[0]) if inputs else 1
        self.input_samples = [[array[index, ...] for array in inputs] for index in range(sample_count)]

    def load_model(self) -> None:
        self.engine = self._engine_class(self.spec["engine"], self.spec["model"], self.input_shapes)

    def reset_memory_baseline(self) -> None:
        memory.reset_peak()
        self._baseline_bytes = memory.get_peak_bytes()

    def time_load(self) -> tuple[float, bool]:
        """Load the model. Return the time in ms, and whether the load read from the disk."""
        self.reset_memory_baseline()
        fault_count = memory.count_major_faults()
        start = time.perf_counter_ns()
        self.load_model()
        load_ms = (time.perf_counter_ns() - start) / 1e6
        return load_ms, memory.count_major_faults() > fault_count

    def time_first_inference(self, sample_index: int = 0) -> float:
        """Set the inputs for all following inferences, and return the latency of the first in ms."""
        self.engine.set_inputs(self.input_samples[sample_index % len(self.input_samples)])
        self._estimate_ms = float(self._time_inferences(1)[0]) / 1e6
        return self._estimate_ms

    def warm_up(self, runs: int | None, seconds: float) -> tuple[int, float]:
        """Run `runs` inferences or, if None, run until the latency stops falling or `seconds` have passed.

        Return the number of inferences and the latest latency estimate in ms.
        """
        if runs is not None:
            if runs:
                self._update_estimate(runs)
            return runs, self._estimate_ms
        deadline = time.monotonic() + seconds
        run_count, steady_windows, best_ms = 0, 0, float("inf")
        while steady_windows < _STEADY_WINDOWS and time.monotonic() < deadline:
            window_runs = min(max(1, round(_WINDOW_MS / max(self._estimate_ms, 1e-4))), _MAX_WINDOW_RUNS)
            self._update_estimate(window_runs)
            run_count += window_runs
            steady_windows = 0 if self._estimate_ms < best_ms * _IMPROVEMENT_RATIO else steady_windows + 1
            best_ms = min(best_ms, self._estimate_ms)
        return run_count, self._estimate_ms

    def sample(self, runs: int) -> bytes:
        """Return the latencies of `runs` inferences in ns, as little-endian int64."""
        return self._time_inferences(runs).tobytes()

    def resume_sampling(self, warmup_runs: int, runs: int) -> bytes:
        """Refill the CPU's caches with `warmup_runs` inferences, and return the `runs` samples that follow them."""
        return self.sample(warmup_runs + runs)[8 * warmup_runs :]

    def get_peak_mb(self) -> float:
        """Return the peak resident memory since `reset_memory_baseline`, minus the resident memory at that call."""
        return (memory.get_peak_bytes() - self._baseline_bytes) / 1e6

    def compute_outputs(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Return the outputs for `inputs`, starting from the model's initial state."""
        if self.spec["reload_to_reset"]:
            self.load_model()
        self.engine.reset_state()
        self.engine.set_inputs(inputs)
        self.engine.invoke()
        return self.engine.get_outputs()

    def _update_estimate(self, runs: int) -> None:
        # np.median imports numpy.ma on first use, which would count as the model's memory.
        self._estimate_ms = sorted(self._time_inferences(runs).tolist())[runs // 2] / 1e6

    def _time_inferences(self, runs: int) -> NDArray[np.int64]:
        times = [0] * runs
        invoke, clock = self.engine.invoke, time.perf_counter_ns
        for run in range(runs):
            start = clock()
            invoke()
            times[run] = clock() - start
        return np.array(times, "<i8")
