"""The first code to run on the device. It arrives on standard input, installs the agent's source, and starts it.

Python 2.7 can parse this file, so that an unsupported interpreter can report its version.
"""

import atexit
import hashlib
import json
import marshal
import os
import signal
import sys
import zlib

MARKER = "boardbench-bootstrap:"  # the host skips whatever a login script prints before it
MIN_PYTHON = (3, 9)

# The statuses of an answer.
SEND_SOURCE = "send"
READY = "ready"
UNSUPPORTED_PYTHON = "unsupported_python"
UNUSABLE_WORKDIR = "unusable_workdir"


def send_answer(status, message=""):
    # type: (str, str) -> None
    os.write(1, ("\n" + MARKER + json.dumps([status, message]) + "\n").encode())


def compute_source_hash(files):
    # type: (dict[str, str]) -> str
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def read_stdin(size, timeout_s):
    # type: (int, float) -> bytes
    """Read `size` bytes. SIGALRM terminates the process if no data arrives for `timeout_s`."""
    data = b""
    while len(data) < size:
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        chunk = os.read(0, size - len(data))
        if not chunk:
            sys.exit(1)
        data += chunk
        os.write(1, b".")  # a heartbeat
    signal.setitimer(signal.ITIMER_REAL, 0)
    return data


def install_source(settings):
    # type: (dict[str, str]) -> str
    """Return the directory of the agent's source, after requesting it from the host if its hash does not match."""
    from pathlib import Path

    directory = Path(settings["workdir"]).expanduser().absolute() / ("agent-" + settings["hash"])

    if os.pathsep in str(directory):
        raise OSError("Python cannot import from a path that contains a colon")

    def is_source_valid():
        # type: () -> bool
        try:
            files = {name: (directory / name).read_text("utf-8") for name in settings["names"]}
        except (OSError, ValueError):
            return False
        return compute_source_hash(files) == settings["hash"]

    if not is_source_valid():
        directory.mkdir(parents=True, exist_ok=True)
        for bytecode_path in directory.rglob("*.pyc"):
            bytecode_path.unlink(missing_ok=True)
        send_answer(SEND_SOURCE)
        bundle = read_stdin(int(settings["size"]), float(settings["silence_s"]))
        for name, text in json.loads(zlib.decompress(bundle)).items():
            temporary_path = directory / (name + "." + str(os.getpid()))
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_text(text, "utf-8")
            temporary_path.replace(directory / name)
        if not is_source_valid():
            raise OSError("the files written there fail their checksum")
    for bytecode_path in directory.rglob("*." + sys.implementation.cache_tag + ".pyc"):
        try:
            marshal.loads(bytecode_path.read_bytes()[16:])
        except Exception:  # Python validates only the header, and would fail on a corrupt body at every start
            bytecode_path.unlink(missing_ok=True)
    return str(directory)


def main(settings):
    # type: (dict[str, str]) -> None
    if sys.version_info < MIN_PYTHON:
        actual = sys.version.split()[0] + " (" + sys.executable + ")"
        remedy = "Set `python` to another interpreter, or unset it"
        send_answer(UNSUPPORTED_PYTHON, "its Python is " + actual + ", and boardbench needs 3.9 or newer. " + remedy)
        return
    try:
        directory = install_source(settings)
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        remedy = "Free disk space, or set `workdir` to another directory"
        send_answer(UNUSABLE_WORKDIR, "cannot write to " + settings["workdir"] + ": " + cause + ". " + remedy)
        return
    # The last exit handler to run. The host waits for this process, and need not wait for the interpreter's teardown.
    atexit.register(os._exit, 0)
    sys.path.insert(0, directory)
    from device_agents.supervisor import serve_requests

    # The command that started this interpreter. Behind a launcher script, `sys.executable` may not be runnable.
    settings["python"] = sys.argv[-1]
    send_answer(READY)
    serve_requests(directory, settings)
