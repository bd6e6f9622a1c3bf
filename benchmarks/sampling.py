"""The fairness and the duration of `run` with default sampling. Times are of the whole command, on `local`.

    python -m benchmarks.sampling [fairness] [duration] [--tries N]

Fairness: one model with six variants of equal cost and different weights, beside a process that is busy for 4 s in
every 8. The spread is the largest p50, or speed-up, over the smallest. An interval covers if it holds 1.

Duration: twenty small models, against the same command with the maximum of 20 trials each. The two alternate. The
deviation is the standard deviation of a model's log p50 from run to run, which limits the gate's test against history.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.table import Figure, print_figures
from harness.examples.synthetic_models import build_conv_chain

PERIODIC_LOAD = """
import os, time
parent = os.getppid()
while os.getppid() == parent:
    if time.monotonic() % 8 >= 4:
        time.sleep(0.01)
"""


def time_run(*arguments):
    start = time.monotonic()
    process = subprocess.run(
        [sys.executable, "-m", "harness", "run", *arguments, "--json"], capture_output=True, check=True
    )
    return json.loads(process.stdout)["cases"], time.monotonic() - start


def measure_fairness(tries):
    for index in range(6):
        Path(f"v{index}.tflite").write_bytes(build_conv_chain(100, side=16, seed=index))
    Path("six.toml").write_text("[models.net.files]\n" + "".join(f'v{i} = "v{i}.tflite"\n' for i in range(6)))
    with ExitStack() as stack:
        stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", PERIODIC_LOAD])).kill)
        runs = [time_run("six.toml") for _ in range(tries or 20)]
    for column in "p50_ms", "speedup":
        spreads = [max(values) / min(values) - 1 for values in ([case[column] for case in cases] for cases, _ in runs)]
        count = sum(spread <= 0.03 for spread in spreads)
        measured = f"{count} of {len(runs)}; median {statistics.median(spreads):.1%}, at most {max(spreads):.1%}"
        yield Figure(f"six equal variants: `{column}` within 3%", measured, "19 of 20", count >= 0.95 * len(runs))
    covered = [case["speedup_low"] <= 1 <= case["speedup_high"] for cases, _ in runs for case in cases[1:]]
    yield Figure("95% intervals of the speed-up that cover", f"{sum(covered)} of {len(covered)}")
    times = [seconds for _, seconds in runs]
    measured = f"median {statistics.median(times):.1f} s, at most {max(times):.1f} s"
    yield Figure(f"their time, at {runs[0][0][0]['p50_ms']:.2g} ms each", measured, "15 s", max(times) <= 15)


def measure_duration(tries):
    files = [f"small{index:02}.tflite" for index in range(20)]
    for index, file in enumerate(files):
        Path(file).write_bytes(build_conv_chain(10 + 3 * index, side=16, seed=index))
    runs = [[time_run(*files, *options) for options in ([], ["--trials", "20"])] for _ in range(tries or 3)]
    default, maximum = ([statistics.median(seconds for _, seconds in side), side] for side in zip(*runs, strict=True))
    measured = f"{default[0] / maximum[0]:.2f} ({default[0]:.0f} s against {maximum[0]:.0f} s)"
    yield Figure("twenty small models ÷ 20 trials each", measured, "at most a third", default[0] <= maximum[0] / 3)
    for name, (_, side) in ("default", default), ("20 trials", maximum):
        cases = [case for cases, _ in side for case in cases]
        log_p50 = np.log([case["p50_ms"] for case in cases]).reshape(len(side), -1)
        deviation = np.sqrt(log_p50.var(axis=0, ddof=1).mean()) if len(side) > 1 else np.nan
        unstable_count = sum("unstable" in case["flags"] for case in cases)
        measured = f"{statistics.mean(case['trials'] for case in cases):.1f} trials; deviation {deviation:.1%}"
        yield Figure(f"… {name}", f"{measured}; {unstable_count} of {len(cases)} unstable")


SECTIONS = {"fairness": measure_fairness, "duration": measure_duration}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--tries", type=int, help="default: 20 for fairness, and 3 for duration")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["BOARDBENCH_STORE"] = "results"
        for name in arguments.sections or SECTIONS:
            print_figures(f"Sampling: {name}", list(SECTIONS[name](arguments.tries)))


if __name__ == "__main__":
    main()
