"""The controller's own cost on a large farm, and how soon a repeated run starts measuring.

Scale: the real `boardbench run` drives 3, 30 and 100 devices over SSH, through one sshd on loopback. The agents are
STUBS: they are the real supervisor, but instead of measuring they sleep and replay the responses recorded from one real
agent. The cost is the CPU time of the controller's own process, less that of the same command on the
same devices with a single case each, divided by the further cases. So it leaves out starting Python and connecting,
which are shown apart. Memory is that process's peak resident set.

Second run: a real agent, on the default runtime, behind a relay that adds 20 ms to each round trip. The time is from
starting the command until the first process that loads the model is forked on the board. The relay counts the bytes.

Heartbeat timeout: the relay drops all traffic while an agent holds the lock and has a fork server.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.table import Figure, print_figures
from harness.config.device import Device
from harness.devices.session import open_session
from harness.errors import LinkError
from harness.examples.synthetic_models import build_conv_chain, build_demo_model
from tests.support.relay import Relay
from tests.support.ssh_servers import Sshd, read_public_key, wait_until

ROOT = Path(__file__).parent.parent
COUNTS = ("--trials", "3", "--warmup", "5", "--runs", "200")

# Each of these runs on the board, ahead of the command that starts the agent.
REPLAY_STUB = """
import os, pathlib, time, zlib
from device_agents.rpc import protocol
from device_agents.supervisor import Supervisor

def wrap_handler(real):
    def handle(self, **request):
        arguments = request.get("arguments", {})
        model = os.path.basename(arguments.get("jobs", [arguments])[0].get("spec", {}).get("model", ""))
        request_key = (real.__name__, request.get("target"), request.get("method"), model)
        response = pathlib.Path.home() / f"response-{zlib.crc32(repr(request_key).encode())}"
        if os.environ.get("RECORD"):
            response.write_bytes(protocol.encode_message([real(self, **request)]))
        time.sleep(0.05)
        with response.open("rb") as file:
            return protocol.read_message(file.read)[0]
    return handle

for name in ("routine", "start_worker", "call_worker", "close_worker"):
    setattr(Supervisor, name, wrap_handler(getattr(Supervisor, name)))
"""
RECORD_START_TIME = """
import pathlib, time
from device_agents.processes.pool import WorkerPool

def start(self, *given, real=WorkerPool.start, **named):
    worker = real(self, *given, **named)
    if "spec" in named:
        with (pathlib.Path.home() / "started").open("a") as log:
            print(time.time(), file=log)
    return worker

WorkerPool.start = start
"""
CONTROLLER = """
import atexit, resource
from harness.cli import main

def report():
    own = resource.getrusage(resource.RUSAGE_SELF)
    with open("usage", "w") as file:
        print(own.ru_utime + own.ru_stime, own.ru_maxrss, file=file)

atexit.register(report)
main()
"""


@dataclass
class Usage:
    cpu_s: float
    peak_mb: float


def install_prelude(server, prelude):
    """Make the server's `python3` run `prelude` first whenever it starts an agent.

    The device must set `python = "python3"`, or the agent starts on the interpreter that is recorded on the board.
    """
    python, code = shlex.quote(sys.executable), shlex.quote(f"import sys; sys.path.append({str(ROOT)!r})\n{prelude}\n")
    server.add_program("python3", f'[ "$3" = boardbench-agent ] && exec {python} -c {code}"$2"\nexec {python} "$@"')


def run_controller(directory, *arguments):
    command = [sys.executable, "-c", CONTROLLER, "run", *map(str, arguments), "--json"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if process.returncode or "reconnecting" in process.stderr:
        raise SystemExit(f"the run failed or reconnected:\n{process.stderr[-3000:]}")
    cpu_s, peak = map(float, (directory / "usage").read_text().split())
    return Usage(cpu_s, peak / 1e6 * (1 if sys.platform == "darwin" else 1024))


def write_inventory(directory, count, server, record=False):
    entry = """
[devices.board{0}]
host = "board"
tags = ["farm"]
python = "python3"
runtime = "system"
env = {{ BOARDBENCH_LOCK_DIR = "{1}/{0}", RECORD = "{2}" }}
"""
    entries = (entry.format(index, server.lock_dir, "1" * record) for index in range(count))
    (directory / "devices.toml").write_text("".join(entries))


def measure_scaling(directory, sizes, cases):
    models = [directory / f"model{index}.tflite" for index in range(cases)]
    for seed, model in enumerate(models):
        model.write_bytes(build_conv_chain(4, side=8, seed=seed))
    figures, costs = [], []
    with Sshd() as server:
        install_prelude(server, REPLAY_STUB)
        options = ("--on", "tag:farm", "--ssh-config", server.ssh_config, *COUNTS)
        write_inventory(directory, 1, server, record=True)
        run_controller(directory, *models, *options)
        for size in sizes:
            write_inventory(directory, size, server)
            repeats = range(3 if size < 10 else 1)  # a small farm's cost is a small difference
            short = statistics.median(run_controller(directory, models[0], *options).cpu_s for _ in repeats)
            long = [run_controller(directory, *models, *options) for _ in repeats]
            costs.append((statistics.median(usage.cpu_s for usage in long) - short) / (size * (cases - 1)))
            peak_mb, largest = max(usage.peak_mb for usage in long), size == sizes[-1]
            cost = f"{costs[-1] * 1e3:.1f} ms of CPU ({costs[-1] / costs[0]:.2f}×)"
            target_result = (
                (f"flat: at most 1.25× that at {sizes[0]}", costs[-1] <= 1.25 * costs[0]) if costs[1:] else ()
            )
            figures += [
                Figure(f"{size} stub devices: per case", cost, *target_result),
                Figure(f"{size} stub devices: starting, connecting and one case each", f"{short:.2f} s of CPU"),
                Figure(f"{size} stub devices: memory", f"{peak_mb:.0f} MB", *("under 300 MB", peak_mb < 300) * largest),
            ]
    return figures


def measure_second_run(directory, repeats):
    (directory / "demo.tflite").write_bytes(build_demo_model())
    (directory / "large.tflite").write_bytes(build_conv_chain(14, channels=512, side=4))
    (directory / "suite.toml").write_text(
        '[models.demo]\nfiles = "demo.tflite"\n[models.large]\nfiles = "large.tflite"\n'
    )
    with Sshd() as server, Relay(server.port, round_trip_s=0.02) as relay:
        install_prelude(server, RECORD_START_TIME)
        (directory / "devices.toml").write_text('[devices.far]\nhost = "far"\npython = "python3"\n')
        server.known_hosts.write_text(f"* {read_public_key(server.host_key)}\n")
        server.ssh_config.write_text(server.format_host_block("far", Port=relay.port))

        def time_run():
            (server.home / "started").unlink(missing_ok=True)
            sent, start_time = relay.uploaded, time.time()
            run_controller(
                directory, "suite.toml", "--on", "far", "--ssh-config", server.ssh_config, "--trials", 1, "--runs", 20
            )
            return float((server.home / "started").read_text().split()[0]) - start_time, relay.uploaded - sent

        def list_cached_files():
            return {file: file.stat().st_mtime_ns for file in server.workdir.glob("*-" + "?" * 64)}

        _, first_sent = time_run()
        files = list_cached_files()
        delays, sent = zip(*(time_run() for _ in range(repeats)), strict=True)
        written = len(list_cached_files().items() - files.items())
    delay = statistics.median(delays)
    traffic = f"{written} ({max(sent) / 1e3:.0f} kB of requests; the first run sent {first_sent / 1e6:.1f} MB)"
    return [
        Figure("second run: files uploaded", traffic, "none", written == 0 and max(sent) < 100_000),
        Figure("second run: from the command to measuring, 20 ms round trip", f"{delay:.2f} s", "1.5 s", delay <= 1.5),
    ]


def measure_heartbeat_timeout():
    with Sshd() as server, Relay(server.port) as relay:
        server.known_hosts.write_text(f"* {read_public_key(server.host_key)}\n")
        server.ssh_config.write_text(server.format_host_block("far", Port=relay.port))
        with open_session(Device(name="far", host="far"), ssh_config=server.ssh_config) as session:
            session.wait_for_lock(0)
            session.run_smoke_test(session.get_environment("system").launch)
            relay.drop_traffic()
            with ThreadPoolExecutor() as pool:
                detection = pool.submit(time_link_error, session, relay.fault_time)
                wait_until(lambda: not server.list_processes() and not any(server.lock_dir.iterdir()), "the clean-up")
                cleanup_s, detection_s = time.monotonic() - relay.fault_time, detection.result()
    return [
        Figure("dropped traffic: detected by the controller", f"{detection_s:.1f} s", "20 s", detection_s <= 20),
        Figure("dropped traffic: no lock or process left on the board", f"{cleanup_s:.1f} s", "30 s", cleanup_s <= 30),
    ]


def time_link_error(session, since):
    try:
        session.get_status()
    except LinkError:
        return time.monotonic() - since
    raise SystemExit("the agent responded through the blocked relay")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="*", default=[3, 30, 100])
    parser.add_argument("--cases", type=int, default=11, help="per device")
    parser.add_argument("--repeats", type=int, default=5, help="of the second run")
    arguments = parser.parse_args()
    for name in ("BOARDBENCH_STORE", "PYTHONDONTWRITEBYTECODE"):  # an installed package has its bytecode
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
        figures = measure_scaling(Path(large), arguments.devices, arguments.cases) if arguments.devices else []
        print_figures(
            "A farm", figures + measure_second_run(Path(small), arguments.repeats) + measure_heartbeat_timeout()
        )


if __name__ == "__main__":
    main()
