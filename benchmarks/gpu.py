"""Whether the latency on `gpu` includes the computation.

The harness and a bare loop on LiteRT's Python API, which reads the output back, alternate on one model, one process
each per round. The figure is the median over the rounds of their ratio, with its 95% interval. `litert-benchmark
--use_gpu` is shown beside it: it does not wait for the GPU.

It uses Mesa's software driver, or with --system-driver the machine's own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from scipy import stats

from benchmarks.table import Figure, print_figures
from harness.devices.session import open_session
from harness.examples.synthetic_models import build_conv_chain
from harness.measurement.case_runner import inspect_workload
from harness.measurement.planning.plan import make_plan
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.trial_rounds import run_rounds
from harness.measurement.trials import TrialSeries
from harness.measurement.workload import deploy_workload
from tests.support.software_gpu import get_lavapipe_manifest

MODELS = [((2, 8, 16), 400), ((16, 32, 40), 25)]  # layers, channels and side; then timed runs per process
TOLERANCE = 0.03

BARE_LOOP = """
import sys, time
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, Options

path, runs = sys.argv[1], int(sys.argv[2])
model = CompiledModel.from_file(path, options=Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU))
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
inputs[0].write(np.random.default_rng(0).uniform(-1, 1, inputs[0].get_tensor_details()["shape"]).astype(np.float32))
size = int(np.prod(outputs[0].get_tensor_details()["shape"]))
times = []
for _ in range(1 + runs // 2 + runs):
    start = time.perf_counter_ns()
    model.run_by_index(0, inputs, outputs)
    outputs[0].read(size, np.float32)
    times.append(time.perf_counter_ns() - start)
print(np.median(times[-runs:]) / 1e6)
"""


def measure_model(path, runs, rounds):
    [planned] = make_plan([path], backend="gpu", allow_emulation=True).cases
    sampling = SamplingConfig(trials=1, warmup=runs // 2, runs=runs)
    with open_session(planned.device.model_copy(update={"workdir": str(path.parent / "board")})) as session:
        case = inspect_workload(session, planned.workload, planned.key, sampling)
        if case.status != "ok":
            sys.exit(case.error)
        deployed = deploy_workload(session, planned.workload)
        environment = os.environ | deployed.backend.get_environment_variables()  # the same warm shader cache
        pairs = []
        for _ in range(rounds):
            series = TrialSeries(deployed, sampling)
            run_rounds(session, [series], memory_limit_mb=0)
            series.write_summary(case)
            pairs.append((case.p50_ms, float(run_peer(environment, sys.executable, "-c", BARE_LOOP, path, runs))))
    results = path.with_suffix(".json")
    benchmark = Path(sys.executable).with_name("litert-benchmark")
    run_peer(environment, benchmark, "--model", path, "--use_gpu", "--num_runs", runs, "--result_json", results)
    peer_ms = json.loads(results.read_text())["latency"]["median_ms"]

    ours_ms, bare_ms = map(statistics.median, zip(*pairs, strict=True))
    errors = [ours / bare - 1 for ours, bare in pairs]
    error, (low, high) = statistics.median(errors), stats.quantile_test(errors).confidence_interval()
    name = f"a {bare_ms:.3g} ms model on {case.accelerator}"
    measured = f"{error:+.1%} ({low:+.1%} to {high:+.1%}), {ours_ms:.3g} ms"
    yield Figure(f"p50 against a bare loop, {name}", measured, f"within {TOLERANCE:.0%}", abs(error) <= TOLERANCE)
    yield Figure("litert-benchmark --use_gpu, the same model", f"{peer_ms / bare_ms - 1:+.0%}, {peer_ms:.3g} ms")


def run_peer(environment, *command):
    return subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True, text=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--system-driver", action="store_true")
    arguments = parser.parse_args()
    if not arguments.system_driver:
        os.environ["VK_ICD_FILENAMES"] = get_lavapipe_manifest()
    figures = []
    with tempfile.TemporaryDirectory() as directory:
        for index, (shape, runs) in enumerate(MODELS):
            path = Path(directory, f"model_{index}.tflite")
            path.write_bytes(build_conv_chain(*shape))
            figures += measure_model(path, runs, arguments.rounds)
    print_figures("GPU latency", figures)


if __name__ == "__main__":
    main()
