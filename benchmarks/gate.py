"""The power and the false-alarm rate of `compare` on slowdowns of known size, against other tools' rules.

    python -m benchmarks.gate [ROW ...] [--trials N] [--peer-trials N] [--max-time SECONDS]

A is a ladder of 100 equal layers, sized on this machine to take the row's time. B has 100 to 103 layers and other
weights, so the true change is 0% to 3%. Every trial is a real comparison with default settings:

- Rows with a time target run the whole command, one at a time.
- The others call `compare_paired`, several lanes at once, with a new agent every 10 trials. On a quiet
  machine each lane has a core to itself; under load there are eight lanes.
- "Load" is six processes that each spin and sleep for random periods of up to 100 ms.
- An alarm is `worse` or `better` on any metric. An interval covers if it holds the ratio of the layer counts.
- "Noise" is half the range that holds 68% of A's inferences in a bare loop, before and after the row, without load.
- The peers (see gate_peers.py) get the median time that boardbench took in that row, and the same lanes.

All rows take 25 minutes on two idle cores, and hours on noisy ones. Each is printed as it ends.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks import gate_peers
from benchmarks.table import Figure, print_figures
from harness.config.device import LOCAL, Device
from harness.config.thresholds import Thresholds
from harness.devices.session import open_session
from harness.examples.synthetic_models import build_conv_chain
from harness.measurement.paired_comparison import compare_paired
from harness.measurement.planning.plan import make_plan
from harness.records.case import flatten_record

LAYERS = 100
LOADED_LANES = 8
TRIALS_PER_SERVER = 10
SPINNER = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.uniform(0, 0.1)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0, 0.1))
"""


@dataclass(frozen=True)
class Scenario:
    ms: float
    change: int
    trials: int
    peer_trials: int = 0
    loaded: bool = False
    threshold: float = 2
    max_time: int | None = None
    target_s: float | None = None  # for the whole command

    def __str__(self):
        change = f"+{self.change}%" if self.change else "equal cost"
        threshold = f" at threshold {self.threshold:g}" if self.threshold != 2 else ""
        limit = f", stopped at {self.max_time} s" if self.max_time else ""
        return f"{change}{threshold}, {self.ms:g} ms, {'under load' if self.loaded else 'quiet'}{limit}"


ROWS = {
    "plus2": Scenario(1, 2, 40, 10, target_s=2),
    "plus1": Scenario(1, 1, 40, 10, threshold=1, target_s=3),
    "plus3-load": Scenario(1, 3, 20, 5, loaded=True, target_s=10),
    "plus2-0.1ms": Scenario(0.1, 2, 20),
    "plus2-20ms": Scenario(20, 2, 20),
    "equal-1ms": Scenario(1, 0, 200, 20),
    "equal-1ms-load": Scenario(1, 0, 200, 16, loaded=True),
    "equal-20ms": Scenario(20, 0, 200),
    "equal-20ms-load": Scenario(20, 0, 20, loaded=True, target_s=60),
    "equal-20ms-crowded": Scenario(20, 0, 200, loaded=True),
}


def time_bare_loop(model, runs):
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        interpreter.invoke()
        times.append(1000 * (time.perf_counter() - start))
    return times


def write_ladders(directory, row):
    side = max(1, round(16 * (row.ms / min(time_bare_loop(build_conv_chain(LAYERS, side=16), 100))) ** 0.5))
    paths = directory / "a.tflite", directory / "b.tflite"
    for seed, (path, layers) in enumerate(zip(paths, (LAYERS, LAYERS + row.change), strict=True)):
        path.write_bytes(build_conv_chain(layers, side=side, seed=seed))
    return paths


@contextmanager
def start_background_load(count):
    with ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", SPINNER])).kill)
        yield


def run_in_lanes(lanes, count, device, trial):
    """Each trial's result and its seconds. `trial` gets a session, and the cores of a lane that it has to itself."""
    numbers, results = iter(range(count)), []

    def run_lane(cores):
        for _ in numbers:
            with open_session(device) as session:
                session.get_environment()
                for _ in chain([None], islice(numbers, TRIALS_PER_SERVER - 1)):
                    start = time.monotonic()
                    results.append((trial(session, cores), time.monotonic() - start))

    with ThreadPoolExecutor(len(lanes)) as pool:
        list(pool.map(run_lane, lanes))
    return results


def measure_scenario(row, directory):
    """A's bare times, boardbench's trials as rows and seconds, and each peer's verdicts."""
    paths = write_ladders(directory, row)
    bare = partial(time_bare_loop, paths[0].read_bytes(), round(1000 / row.ms))
    ms = statistics.median(before := bare())
    cases = [make_plan([path]).cases[0] for path in paths]
    own_cores = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:4]]
    lanes = ["fastest"] if row.target_s else ["fastest"] * LOADED_LANES if row.loaded else own_cores
    device = Device(name=LOCAL, host=LOCAL, workdir=str(directory / "workdir"))

    def build_workloads(cores):
        return [replace(case.workload, cores=cores) for case in cases]

    def run_command(*_):
        options = ["--json", "--threshold", str(row.threshold), *["--max-time", str(row.max_time)] * bool(row.max_time)]
        process = subprocess.run([sys.executable, "-m", "harness", "compare", *paths, *options], stdout=subprocess.PIPE)
        return json.loads(process.stdout)["comparisons"]

    def run_paired(session, cores):
        thresholds = Thresholds(latency_pct=row.threshold)
        rows = compare_paired(session, *build_workloads(cores), cases[1].key, thresholds, max_time=row.max_time)
        return [flatten_record(comparison) for comparison in rows]

    def run_peers(session, cores):
        verdicts = gate_peers.apply_sequential_rules(session, build_workloads(cores), ms, seconds)
        return verdicts | gate_peers.run_litert_benchmark(paths, ms, seconds, row.threshold)

    with start_background_load(6 * row.loaded):
        trials = run_in_lanes(lanes, row.trials, device, run_command if row.target_s else run_paired)
        seconds = statistics.median(elapsed_s for _, elapsed_s in trials)
        others = [verdicts for verdicts, _ in run_in_lanes(lanes, row.peer_trials, device, run_peers)]
    return before + bare(), trials, others


def build_figures(row, bare, trials, peers):
    def count_verdicts(verdicts):
        expected = {"worse"} if row.change else {"worse", "better"}
        count = sum(bool(expected & each) for each in verdicts)
        return count / len(verdicts), f"{'worse' if row.change else 'alarms'} in {count} of {len(verdicts)}"

    judged = [rows[:1] if row.change else rows for rows, _ in trials]
    share, text = count_verdicts([{comparison["verdict"] for comparison in rows} for rows in judged])
    undecided = sum(any(comparison["verdict"] == "inconclusive" for comparison in rows) for rows, _ in trials)
    seconds = statistics.median(elapsed_s for _, elapsed_s in trials)
    low, ms, high = np.percentile(bare, [16, 50, 84])
    what = f"{row} (measured: {ms:.2g} ms, noise {(high - low) / 2 / ms:.0%})"
    text += f", {undecided} inconclusive, median {seconds:.1f} s"
    if not row.change:
        yield Figure(what, text, "at most 1% of 200", share <= 0.01 if len(trials) >= 200 else None)
        if row.target_s:
            decided = len(trials) - undecided
            yield Figure(
                "… decided in the default time", f"{decided} of {len(trials)}", "95%", decided >= 0.95 * len(trials)
            )
    elif row.target_s:
        yield Figure(what, text, f"95%, {row.target_s:g} s", share >= 0.95 and seconds <= row.target_s)
    else:
        yield Figure(what, text)
    for name in peers[0] if peers else ():
        yield Figure(f"… {name}", count_verdicts([{verdicts[name]} for verdicts in peers])[1])


def measure_coverage(latencies):
    """From each trial's true change and its latency row."""
    bounded = [(change, comparison) for change, comparison in latencies if comparison["low_pct"] is not None]
    covered = sum(comparison["low_pct"] <= change <= comparison["high_pct"] for change, comparison in bounded)
    if not bounded:
        return Figure("intervals that cover the true change", "no trial had a bounded interval")
    claimed = bounded[0][1]["confidence"]
    text = f"{covered} of {len(bounded)}, {covered / len(bounded):.1%}"
    return Figure("intervals that cover the true change", text, f"{claimed:.1%}", covered >= claimed * len(bounded))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--trials", type=int, help="for each row")
    parser.add_argument("--peer-trials", type=int, help="for each row")
    parser.add_argument("--max-time", type=int, help="for each trial, to get through many on a noisy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    counts = {name: value for name, value in vars(arguments).items() if isinstance(value, int)}
    table, latencies = [], []
    with tempfile.TemporaryDirectory(prefix="boardbench-") as directory:
        os.environ["BOARDBENCH_LOCK_DIR"] = directory
        for name in arguments.rows or ROWS:
            row, start = replace(ROWS[name], **counts), time.monotonic()
            bare, trials, peers = measure_scenario(row, Path(directory))
            latencies += [(row.change, rows[0]) for rows, _ in trials]
            table += (row_figures := list(build_figures(row, bare, trials, peers)))
            lines = "; ".join(f"{figure.description}: {figure.measured}" for figure in row_figures)
            print(f"[{time.monotonic() - start:.0f} s] {lines}", file=sys.stderr, flush=True)
    print_figures("Paired comparison", [*table, measure_coverage(latencies)])


if __name__ == "__main__":
    main()
