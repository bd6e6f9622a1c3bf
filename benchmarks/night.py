"""The false-alarm rate and the power of the gate, for a run of 1,200 cases on 30 devices.

The noise is recorded first: one model is measured on this machine repeatedly, as `run` would, flags included. Each
simulated measurement is an entry of that recording, or of a synthetic one. A remeasurement gets the entries that
followed, so a disturbance that lasts is still there. Verdicts come from the gate's own code, with all its tests of
unchanged cases, and an alarm is any `worse`. Only the store and the devices are left out.

Pooling a device's cases averages out only the noise that they do not share, so each kind of `Correlation` is reported.
"""

import argparse
import json
import math
import random
import statistics
import time
from collections import Counter
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from benchmarks.table import Figure, print_figures
from harness.blobs import Blob
from harness.config.device import Device
from harness.config.inputs import InputSettings
from harness.datasets.benchmark_inputs import make_inputs
from harness.devices.session import open_session
from harness.examples.synthetic_models import build_conv_chain
from harness.measurement.case_runner import measure_workload
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.workload import Workload
from harness.progress import NULL_PROGRESS
from harness.records.case import Case, CaseKey
from harness.records.gate import Timing
from harness.regression.gate import create_checks
from harness.regression.gate_input import GateInput
from harness.regression.noise_model import NoiseModel, pool_excursions
from harness.runtimes.model_loading import parse_model
from harness.stats.prediction import MIN_HISTORY_RUNS

RUNS_PER_LAB = 4  # nights that are drawn for each simulated history
GAP = 10  # measurements between a case's turn in the run and the check
COLUMNS = ("p50_ms", "p90_ms", "load_ms", "peak_mb", "flags")
KEY = CaseKey("night", "local", "ladder", "fp32")
DEVICES = [[replace(KEY, device=f"board{board}", model=f"model{model}") for model in range(40)] for board in range(30)]
SYNTHETIC_NOISE = {
    "normal, 15%": lambda rng: rng.gauss(0, 0.15),
    "normal, 0.5%": lambda rng: rng.gauss(0, 0.005),
    "heavy-tailed": lambda rng: rng.gauss(0, 0.004) / math.sqrt(rng.gammavariate(1.5, 1 / 1.5)),
    "bimodal, 5% apart": lambda rng: rng.gauss(0, 0.003) + 0.05 * (rng.random() < 0.2),
}
SLOWDOWNS = {"recorded": 1, "normal, 15%": 1, "normal, 0.5%": 0.03}  # that should be found, by noise


class Correlation(StrEnum):
    INDEPENDENT = "independent"  # each case draws its own entry
    COMMON = "common to a device"  # all cases of a device draw the same entry on a night
    PERSISTENT = "common, all night"  # and so do the remeasurements, which therefore add no information


def record_noise(seconds):
    model = parse_model(Blob(build_conv_chain(16)), "ladder.tflite")
    signature = model.signatures[0]
    workload = Workload(model, signature, make_inputs(model, signature, InputSettings()))
    recording, end = [], time.monotonic() + seconds
    with open_session(Device(name="local", host="local"), ssh_config=None, progress=NULL_PROGRESS) as session:
        while time.monotonic() < end:
            case, _ = measure_workload(session, workload, KEY, SamplingConfig())
            recording.append({name: getattr(case, name) for name in COLUMNS})
    return recording


def generate_recording(draw, rng):
    """Return synthetic entries. The tail and the load time have noise of their own, of the same distribution."""
    entries = []
    for _ in range(10_000):
        p50_ms = 10 * math.exp(draw(rng))
        p90_ms, load_ms = p50_ms * (1.05 + abs(draw(rng))), 50 * math.exp(draw(rng))
        entries.append({"p50_ms": p50_ms, "p90_ms": p90_ms, "load_ms": load_ms, "flags": []})
    return entries


class ReplayRemeasurer:
    """Returns, for each case, the entries of the recording that follow the one in `indices`."""

    def __init__(self, recording, indices, correlation, slowdown):
        self.recording, self.indices, self.slowdown = recording, indices, slowdown
        self.is_persistent = correlation == Correlation.PERSISTENT
        self.counts = Counter()

    def build_case(self, key, offset=0):
        case = Case(key, "tonight", **self.recording[(self.indices[key] + offset) % len(self.recording)])
        case.p50_ms *= 1 + self.slowdown
        return case

    def measure_case(self, case):
        self.counts[case.key] += 1
        return self.build_case(case.key, 0 if self.is_persistent else GAP + self.counts[case.key])


def draw_indices(entry_count, correlation, rng):
    """Return the index of one night's entry for each case."""
    indices = {}
    for keys in DEVICES:
        common = rng.randrange(entry_count)
        indices |= {
            key: rng.randrange(entry_count) if correlation == Correlation.INDEPENDENT else common for key in keys
        }
    return indices


def draw_history(recording, run_count, correlation, rng):
    """Return the baseline and the noise model of each case, after `run_count` clean nights."""
    clean = [entry for entry in recording if Case(KEY, **entry).clean]
    runs = [draw_indices(len(clean), correlation, rng) for _ in range(run_count)]
    baselines, noise_models = {}, {}
    for key, index in runs[0].items():
        timings = [Timing(f"{run:03}", clean[indices[key]]["p50_ms"], "ladder") for run, indices in enumerate(runs)]
        baselines[key] = Case(key, "first", **clean[index])
        noise_models[key] = NoiseModel.from_timings(timings[0], timings, timings, MIN_HISTORY_RUNS)
    return baselines, pool_excursions(noise_models)


def simulate_checks(recording, run_count, correlation, lab_count, rng, slowdown=0):
    """Count the nights with an alarm or an inconclusive verdict, the devices that were worse, and remeasurements."""
    counts = Counter()
    for _ in range(lab_count):
        baselines, noise_models = draw_history(recording, run_count, correlation, rng)
        for _ in range(RUNS_PER_LAB):
            remeasurer = ReplayRemeasurer(
                recording, draw_indices(len(recording), correlation, rng), correlation, slowdown
            )
            gate_inputs = [
                GateInput(remeasurer.build_case(key), baselines[key], noise_models[key]) for key in baselines
            ]
            rows = [row for check in create_checks(gate_inputs) for row in check.collect_comparisons(remeasurer)]
            worse = [row for row in rows if row.verdict == "worse"]
            counts.update(nights=1, alarms=bool(worse), remeasurements=remeasurer.counts.total())
            counts.update(devices=len(DEVICES), worse_devices=sum(row.metric == "device" for row in worse))
            counts.update(inconclusive=any(row.verdict == "inconclusive" for row in rows))
    return counts


def measure_false_alarms(name, recording, run_count, correlation, lab_count, rng):
    counts = simulate_checks(recording, run_count, correlation, lab_count, rng)
    measured = (
        f"{counts['alarms']} of {counts['nights']} nights; {counts['inconclusive']} with an inconclusive verdict; "
        f"{counts['remeasurements'] / counts['nights']:.1f} remeasurements a night"
    )
    description = f"false alarms: {name} noise, {correlation}, {run_count} nights of history"
    return Figure(description, measured, "at most 1 in 100", 100 * counts["alarms"] <= counts["nights"])


def measure_power(name, recording, correlation, lab_count, rng):
    counts = simulate_checks(recording, 60, correlation, lab_count, rng, SLOWDOWNS[name])
    power = counts["worse_devices"] / counts["devices"]
    description = f"a board {SLOWDOWNS[name]:.0%} slower is found on its first night: {name} noise, {correlation}"
    return Figure(description, f"{power:.0%} of {counts['devices']:,} boards", "at least 95%", power >= 0.95)


def load_recording(path, seconds):
    """Return the recording in the file `path`. If there is none, record one, and write it there."""
    if path and path.exists():
        return json.loads(path.read_text())
    recording = record_noise(seconds)
    if path:
        path.write_text(json.dumps(recording))
    return recording


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="of recording; 0 uses only synthetic noise")
    parser.add_argument("--labs", type=int, default=2, help=f"histories for each line, of {RUNS_PER_LAB} nights each")
    parser.add_argument("--recording", type=Path, help="read this file if it exists, and else write it")
    options = parser.parse_args()
    rng, figures, recordings = random.Random(0), [], {}
    if options.seconds:
        recording = recordings["recorded"] = load_recording(options.recording, options.seconds)
        clean = [math.log(entry["p50_ms"]) for entry in recording if Case(KEY, **entry).clean]
        if len(clean) < 20:
            raise SystemExit(f"Only {len(clean)} of {len(recording)} measurements were clean. Use a quieter machine.")
        measured = f"{statistics.stdev(clean):.1%}; {len(clean)} of {len(recording)} clean"
        figures.append(Figure("recorded noise: standard deviation", measured))
    recordings |= {name: generate_recording(draw, rng) for name, draw in SYNTHETIC_NOISE.items()}
    for name, recording in recordings.items():
        for correlation in Correlation:
            for run_count in (1, MIN_HISTORY_RUNS, 60) if name in ("recorded", "normal, 15%") else (15,):
                figures.append(measure_false_alarms(name, recording, run_count, correlation, options.labs, rng))
            if name in SLOWDOWNS:
                figures.append(measure_power(name, recording, correlation, options.labs, rng))
    print_figures("A night of 1,200 cases (simulated)", figures)


if __name__ == "__main__":
    main()
