"""Run a device's `before`, `after` and `recover` shell commands on the host."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from typing import IO, Literal

from harness.config.device import Device
from harness.errors import DeviceError
from harness.progress import Progress

HOOK_TIMEOUT_S = 600
LOGGED_LINE_COUNT = 10

_SECRET_NAME = re.compile("PASS|TOKEN|SECRET|KEY|CREDENTIAL", re.IGNORECASE)


class HookError(DeviceError):
    """A hook failed or timed out. The message is stored, so it omits the hook's command and output."""


def run_hook(
    device: Device,
    hook: Literal["before", "after", "recover"],
    progress: Progress,
    stop_event: threading.Event | None = None,
) -> None:
    """Run the device's `hook` command, if set, and raise HookError if it fails.

    Setting `stop_event` terminates the command, which does not count as a failure.
    """
    command = getattr(device, hook)
    if not command:
        return
    progress.status(device.name, f"running its `{hook}` command")
    # Not a pipe: a daemon that the command starts would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=device.hook_directory,
            env=os.environ | {"BOARDBENCH_DEVICE": device.name, "BOARDBENCH_HOST": device.host},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        exit_code = _wait_for_exit(process, stop_event)
        if exit_code == 0 or (stop_event and stop_event.is_set()):
            return
        for line in _redact_secrets(_read_tail(output), device, command).splitlines()[-LOGGED_LINE_COUNT:]:
            progress.log(device.name, f"{hook}: {line}")
    failure = f"timed out after {HOOK_TIMEOUT_S} s" if exit_code is None else f"exited with {exit_code}"
    raise HookError(f"its `{hook}` command {failure}")


def _wait_for_exit(process: subprocess.Popen[bytes], stop_event: threading.Event | None) -> int | None:
    """Return the exit code, or None after terminating the process group on timeout or `stop_event`."""
    deadline = time.monotonic() + HOOK_TIMEOUT_S
    while time.monotonic() < deadline and not (stop_event and stop_event.is_set()):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(0.1)
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(2)
    return None


def _read_tail(output: IO[bytes], size: int = 1 << 16) -> str:
    start = max(0, output.seek(0, os.SEEK_END) - size)
    output.seek(start)
    if start:
        output.readline()  # a partial line could contain part of a secret, which would not be redacted
    return output.read(size).decode(errors="replace")


def _redact_secrets(text: str, device: Device, command: str) -> str:
    """Redact the device's credentials, variables that `command` references, and variables with a secret's name."""
    secret_names = {device.password_env, device.passphrase_env}
    referenced_names = set(re.findall(r"\$\{?(\w+)", command))
    for name, value in sorted(os.environ.items(), key=lambda variable: -len(variable[1])):
        may_be_secret = len(value) >= 4 and (name in referenced_names or _SECRET_NAME.search(name))
        if value and (name in secret_names or may_be_secret):
            text = text.replace(value, f"${name}")
    return text
