"""The harness's effect on the measured values, and its own running time.

For latency, load and memory, the harness and a plain script in a newly started interpreter alternate on one model, one
process each per round, on the same file. The figure is the median over the rounds of their difference, with its 95%
interval.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scipy import stats

import harness
from benchmarks.table import Figure, print_figures
from harness.devices.session import open_session
from harness.examples.synthetic_models import build_conv_chain
from harness.measurement.case_runner import measure_workload
from harness.measurement.planning.plan import make_plan
from harness.measurement.sampling_config import SamplingConfig

BIN = Path(sys.executable).parent
# Layers, side and channels; then timed runs per process, and rounds.
MODELS = [((4, 10, 32), 2000, 41), ((8, 20, 32), 500, 41), ((50, 40, 32), 50, 41), ((24, 52, 384), 4, 41)]

PLAIN_SCRIPT = """
import json, sys, time
import numpy as np
from ai_edge_litert.interpreter import Interpreter

def read_memory_mb(name):
    return int(open("/proc/self/status").read().partition(name)[2].split()[0]) * 1024 / 1e6

path, runs, shape = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
values = np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)
open("/proc/self/clear_refs", "w").write("5")
before, start = read_memory_mb("VmRSS:"), time.perf_counter_ns()
interpreter = Interpreter(path, num_threads=1)
interpreter.allocate_tensors()
load = time.perf_counter_ns() - start
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values)

def time_inferences(runs):
    times = []
    for _ in range(runs):
        start = time.perf_counter_ns()
        interpreter.invoke()
        times.append(time.perf_counter_ns() - start)
    return times

time_inferences(1 + runs // 2)
peak = read_memory_mb("VmHWM:") - before
print(json.dumps({"p50_ms": np.median(time_inferences(runs)) / 1e6, "load_ms": load / 1e6, "peak_mb": peak}))
"""


def measure_disturbance(directory):
    for index, ((layers, side, channels), runs, rounds) in enumerate(MODELS):
        path = directory / f"model_{index}.tflite"
        path.write_bytes(build_conv_chain(layers, channels, side))
        [planned] = make_plan([path]).cases
        device = planned.device.model_copy(update={"workdir": str(directory / "board")})
        pairs = []
        for _ in range(rounds):
            with open_session(device) as session:  # a new fork server, and so a new address layout
                sampling = SamplingConfig(trials=1, warmup=runs // 2, runs=runs)
                ours = measure_workload(session, planned.workload, planned.key, sampling)[0].to_row()
                [remote_path] = session.upload_files([planned.workload.model.blob])
            plain_command = [
                sys.executable,
                "-c",
                PLAIN_SCRIPT,
                remote_path,
                str(runs),
                json.dumps([1, side, side, channels]),
            ]
            pairs.append((ours, json.loads(subprocess.check_output(plain_command, stderr=subprocess.DEVNULL))))
        name = f"a {statistics.median(plain['p50_ms'] for _, plain in pairs):.3g} ms model"
        yield compare_metric(f"p50, {name}", pairs, "p50_ms", 0.01, 0.0003, "1% or 0.3 µs")
        yield compare_metric(f"load, {name}", pairs, "load_ms", 0.1, 0.3, "10% or 0.3 ms")
        yield compare_metric(f"memory, {name}", pairs, "peak_mb", 0.1, 1, "10% or 1 MB")


def compare_metric(description, pairs, column, relative_tolerance, absolute_tolerance, target):
    plain = statistics.median(plain[column] for _, plain in pairs)
    differences = [ours[column] - plain[column] for ours, plain in pairs]
    difference, (low, high) = statistics.median(differences), stats.quantile_test(differences).confidence_interval()
    unit = {"ms": "ms", "mb": "MB"}[column[-2:]]
    interval = f"{low / plain:+.1%} to {high / plain:+.1%}"
    measured = f"{difference / plain:+.1%} ({interval}), {difference:+.2g} {unit} on {plain:.3g}"
    return Figure(
        description,
        measured,
        f"within {target}",
        abs(difference) <= max(relative_tolerance * plain, absolute_tolerance),
    )


def time_command(*command, **options):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - start


def measure_startup():
    help_s = statistics.median(time_command(BIN / "boardbench", "--help") for _ in range(9))
    yield Figure("boardbench --help", f"{help_s:.2f} s", "at most 0.3 s", help_s <= 0.3)
    measuring_s = harness.demo().cases.wall_s.sum()
    yield Figure("the demo's measuring", f"{measuring_s:.1f} s", "at most 20 s", measuring_s <= 20)


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["BOARDBENCH_STORE"] = str(directory / "results")
        os.chdir(directory)
        print_figures("Overhead", [*measure_disturbance(directory), *measure_startup()])


if __name__ == "__main__":
    main()
