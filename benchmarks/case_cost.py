"""The time for 40 small cases over SSH, against a Fabric script that calls `litert-benchmark` with the same counts.

The server is an sshd on loopback, and times are of the whole command. Each try has a new server and new models, and
the tools alternate. In the first run both upload the models, the script by SFTP, and boardbench also sends its agent
and computes the expected outputs. In the second run the models are already on the board. Both tools use the runtime
that is installed there. Each figure is the median of the tries.
"""

import argparse
import os
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead import BIN, time_command
from benchmarks.table import Figure, print_figures
from harness.examples.synthetic_models import build_conv_chain
from tests.support.ssh_servers import Sshd

FABRIC_SCRIPT = """
import sys, fabric
target, key, benchmark, directory, upload, *models = sys.argv[1:]
with fabric.Connection(target, connect_kwargs={"key_filename": key, "look_for_keys": False, "allow_agent": False},
                       config=fabric.Config(lazy=True)) as board:
    for index, model in enumerate(models):
        if upload:
            board.put(model, f"{directory}/{index}.tflite")
        board.run(f"{benchmark} --model {directory}/{index}.tflite --result_json {directory}/{index}.json "
                  "--warmup_runs 5 --num_runs 50", hide=True, in_stream=False)
"""


def time_both_runs(directory):
    """Return the seconds of boardbench and of the script, for the first run and for the second."""
    paths = [directory / f"small_{index}.tflite" for index in range(40)]
    for index, path in enumerate(paths):
        path.write_bytes(build_conv_chain(4 + index % 8, side=16, seed=time.time_ns()))
    counts = ["--trials", "1", "--warmup", "5", "--runs", "50"]
    with Sshd() as board, Sshd(ForceCommand="none", Subsystem="sftp internal-sftp") as peer:
        command = BIN / "boardbench", "run", *paths, "--on", "board", "--ssh-config", board.ssh_config, *counts
        script = sys.executable, "-c", FABRIC_SCRIPT, peer.target, peer.key, shlex.quote(str(BIN / "litert-benchmark"))
        return [(time_command(*command), time_command(*script, peer.home, upload, *paths)) for upload in ("1", "")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=3)
    tries = parser.parse_args().tries
    with tempfile.TemporaryDirectory() as name:
        os.environ["BOARDBENCH_STORE"] = f"{name}/results"
        runs = zip(*[time_both_runs(Path(name)) for _ in range(tries)], strict=True)
    figures = []
    for description, times in zip(("both upload the models", "the models are on the board"), runs, strict=True):
        ours, script = map(statistics.median, zip(*times, strict=True))
        measured = f"{script / ours:.1f}× ({ours:.1f} s against {script:.1f} s)"
        figures.append(Figure(f"faster than the script, when {description}", measured, "5×", script >= 5 * ours))
    print_figures("The cost per case", figures)


if __name__ == "__main__":
    main()
