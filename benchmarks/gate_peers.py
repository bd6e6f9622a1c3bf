"""Other tools' tests of whether B is slower than A. Each gives `worse`, `better` or `same` within `seconds`.

pyperf and asv time one side and then the other, and take every value as independent. Here both rules read the same
values: 3 from each fresh process, after one for warm-up, each the mean of about 20 ms of inferences. The processes are
forked, so the rules get nearly all the time for measuring, which the tools themselves would not.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

from device_agents.rpc.messages import TrialRequest
from harness.measurement.workload import deploy_workload

VALUE_MS = 20
START_UP_S = 0.25  # of one call of litert-benchmark; an underestimate, in its favour


def apply_sequential_rules(session, workloads, ms, seconds):
    before, after = (_measure_values(session, workload, ms, seconds / 2) for workload in workloads)
    mean_ratio = statistics.mean(after) / statistics.mean(before)
    ratio = statistics.median(after) / statistics.median(before)
    asv = max(ratio, 1 / ratio) > 1.1 and stats.mannwhitneyu(before, after).pvalue < 0.002
    return {
        "pyperf's rule": _classify_ratio(mean_ratio, stats.ttest_ind(before, after).pvalue < 0.05),
        "asv's rule": _classify_ratio(ratio, asv),
    }


def run_litert_benchmark(paths, ms, seconds, threshold):
    """It has no rule of its own, so its two medians get boardbench's: a change past half the threshold."""
    runs = max(50, int((seconds / 2 - START_UP_S) * 1000 / ms))
    medians = []
    with tempfile.TemporaryDirectory() as directory:
        result = Path(directory, "result.json")
        for path in paths:
            options = ["--model", path, "--num_runs", str(runs), "--result_json", result]
            subprocess.run(
                [Path(sys.executable).with_name("litert-benchmark"), *options], check=True, capture_output=True
            )
            medians.append(json.loads(result.read_text())["latency"]["median_ms"])
    ratio = medians[1] / medians[0]
    return {"litert-benchmark twice": _classify_ratio(ratio, abs(ratio - 1) > threshold / 200)}


def _measure_values(session, workload, ms, seconds):
    staged, runs, values = deploy_workload(session, workload), max(1, round(VALUE_MS / ms)), []
    durations = {"warmup_seconds": 0, "sampling_seconds": 0, "max_sampling_seconds": 0}
    request = TrialRequest(sample_index=0, warmup_runs=0, runs=4 * runs, min_runs=0, timeout=60, **durations)
    end = time.monotonic() + seconds
    while time.monotonic() < end or not values:
        samples = np.frombuffer(session.run_trials([staged.job], [request])[0]["turns_ns"][0], "<i8")
        values += samples.reshape(4, runs).mean(axis=1)[1:].tolist()
    return values


def _classify_ratio(ratio, significant):
    return "same" if not significant else "worse" if ratio > 1 else "better"
