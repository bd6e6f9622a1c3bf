"""Time a `boardbench` command in a new process, or a function in this one."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# The kernel carries a process's peak memory over exec, so a small launcher process starts each command.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - start, peak_mb, os.waitstatus_to_exitcode(status))
"""


class CommandCost(NamedTuple):
    wall_s: float
    peak_mb: float  # the resident set of the largest process that the command waited for


def time_command(*arguments, exit_codes=(0,)):
    """Run `boardbench` with `arguments`. Exit unless its exit code is in `exit_codes`."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "harness", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    wall_s, peak_mb, exit_code = map(float, process.stdout.split())
    if exit_code not in exit_codes or "Traceback" in process.stderr:
        sys.exit(f"`boardbench {arguments[0]}` exited with {exit_code:g}: {process.stderr[-2000:]}")
    return CommandCost(wall_s, peak_mb)


def time_call(function):
    """Return the duration of `function()` in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
