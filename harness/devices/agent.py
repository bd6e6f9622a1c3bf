"""The host's client for one agent: starting it over a channel, and sending it requests."""

import itertools
import json
import re
import shlex
import sys
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from device_agents import bootstrap
from device_agents.cache import INTERPRETERS_FILE
from device_agents.rpc.connection import HEARTBEAT_TIMEOUT_S, NORMAL_CLOSE_REASON, ConnectionClosedError, RpcConnection
from harness.config.device import LOCAL, MANAGED, Device
from harness.devices.host_python import AGENT_SOURCE
from harness.devices.shell import build_script_command, create_login_error, quote_path, summarize_output
from harness.errors import CaseError, CaseSkippedError, CaseTimeoutError, DeviceError, LinkError
from harness.transports import Channel

# Executes the first line of standard input without reading further, and removes the working directory from
# `sys.path`. It is valid in every shell and every Python version.
_LOADER = 'import os,sys;sys.path=[p for p in sys.path if p];exec(eval(os.fdopen(os.dup(0),"rb",0).readline()))'
_START_RECORDED_SCRIPT = """
    [ -f "$file" ] && while read -r key value; do [ "$key" = "$1" ] && python=$value; done < "$file";
    [ -n "$python" ] && exec "$python" -c "$2" boardbench-agent "$python"
"""
_ANSWER_PATTERN = re.compile(re.escape(bootstrap.MARKER.encode()) + rb"(\[.*\])\n")
_ERROR_TYPES = {"case": CaseError, "skipped": CaseSkippedError, "timeout": CaseTimeoutError, "device": DeviceError}
_MAX_LOGIN_OUTPUT_BYTES = 1 << 20
_MAX_PENDING_REQUESTS = 8
_EXIT_TIMEOUT_S = 5


class AgentStartError(DeviceError):
    """The start command exited before the agent was ready. Another interpreter may work."""

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


def get_configured_python(device: Device) -> str | None:
    """Return the interpreter for the agent, or None if the host must select one."""
    if device.python == MANAGED:
        return None
    return device.python or (sys.executable if device.host == LOCAL else None)


def get_interpreter_key(device: Device) -> str:
    """Return the key under which the device records its interpreter. Each `python` mode has its own."""
    return MANAGED if device.python == MANAGED else "auto"


def build_start_command(device: Device, python: str | None = None) -> str:
    """Return the shell command that starts the agent.

    It uses `python`, else the configured interpreter, else the one recorded on the device, else `python3`.
    """
    if python := python or get_configured_python(device):
        return f"exec {quote_path(python)} -c {shlex.quote(_LOADER)} boardbench-agent {quote_path(python)}"
    default = "" if device.python == MANAGED else "python3"
    variables = f"python={default}; file={quote_path(f'{device.workdir}/{INTERPRETERS_FILE}')};"
    return build_script_command(variables + _START_RECORDED_SCRIPT, get_interpreter_key(device), _LOADER)


class AgentClient:
    """Requests raise CaseError if a worker fails, LinkError if the connection does, and DeviceError otherwise."""

    def __init__(self, channel: Channel, device: Device, startup_timeout_s: float = 0) -> None:
        """Start the agent on `channel`, which runs `start_command(device)`. Login scripts get `startup_timeout_s`."""
        self._channel = channel
        self._link = RpcConnection(
            channel.read, channel.write, channel.close, HEARTBEAT_TIMEOUT_S, startup_timeout_s=startup_timeout_s
        )
        self._request_ids = itertools.count()
        self._receive_lock = threading.Lock()
        self._responses: dict[int, Any] = {}  # by request id; None until the response arrives
        self._is_closed_by_host = False
        try:
            self._run_bootstrap(device)
        except BaseException:
            self.close()
            raise
        self._link.start()

    def send_request(self, handler: str, /, **arguments: Any) -> Any:
        """Call the supervisor's method `handler` and return its result."""
        [result] = self.stream_requests(handler, [arguments])
        return result

    def post_request(self, handler: str, /, **arguments: Any) -> None:
        """Send a request and ignore its response. The agent handles requests in order."""
        request_id = next(self._request_ids)
        self._link.send_message({"id": request_id, "series": request_id, "do": handler, "with": arguments})

    def stream_requests(self, handler: str, argument_sets: Iterable[dict[str, Any]]) -> Iterator[Any]:
        """Yield the results of pipelined requests, one per element of `argument_sets`, until the first failure."""
        series_id = next(self._request_ids)
        pending: deque[int] = deque()
        try:
            for arguments in argument_sets:
                pending.append(next(self._request_ids))
                self._responses[pending[-1]] = None
                self._link.send_message({"id": pending[-1], "series": series_id, "do": handler, "with": arguments})
                if len(pending) == _MAX_PENDING_REQUESTS:
                    yield self._receive_result(pending.popleft())
            while pending:
                yield self._receive_result(pending.popleft())
        finally:
            for request_id in pending:
                del self._responses[request_id]

    def shut_down(self) -> None:
        """Wait for the agent to restore the device's settings and release the lock, then close the channel."""
        try:
            self._link.send_shutdown()
            self._link.closed.wait(_EXIT_TIMEOUT_S)
        finally:
            self.close()

    def close(self) -> None:
        """Close the channel immediately."""
        self._is_closed_by_host = True
        self._link.close()
        self._channel.close()

    def _receive_result(self, request_id: int) -> Any:
        try:
            with self._receive_lock:
                while (response := self._responses[request_id]) is None:
                    if (message := self._link.receive_message())["id"] in self._responses:
                        self._responses[message["id"]] = message
            if "error" in response:
                raise _ERROR_TYPES[response["error"]](response["text"])
            return response["result"]
        except ConnectionClosedError:
            raise self._create_link_error() from None
        except (KeyError, TypeError) as error:
            raise LinkError(f"malformed response to request {request_id}: {error!r}") from None
        finally:
            del self._responses[request_id]

    def _create_link_error(self) -> LinkError:
        stderr = "" if self._is_closed_by_host else self._channel.get_stderr_tail()
        if self._link.close_reason == NORMAL_CLOSE_REASON and "Traceback" in stderr:
            return LinkError(f"the agent crashed: {stderr.splitlines()[-1]}")
        detail = f" (standard error: {summarize_output(stderr)})" if stderr else ""
        return LinkError(f"connection lost: {self._link.close_reason}{detail}")

    def _run_bootstrap(self, device: Device) -> None:
        files, bundle = _load_agent_source()
        # Settings are sent on standard input, because every user of the device can read a command line.
        settings = {
            "hash": get_agent_source_hash(),
            "names": list(files),
            "size": len(bundle),
            "silence_s": HEARTBEAT_TIMEOUT_S,
            "workdir": device.workdir,
            "cache_bytes": device.cache_mb * 1e6,
            "env": device.env,
        }
        program = f"{files['device_agents/bootstrap.py']}\nmain(json.loads({json.dumps(settings)!r}))"
        status, message = self._send_and_read_answer(f"{program!a}\n".encode(), device)
        if status == bootstrap.SEND_SOURCE:
            status, message = self._send_and_read_answer(bundle, device)
        if status != bootstrap.READY:
            raise (AgentStartError if status == bootstrap.UNSUPPORTED_PYTHON else DeviceError)(message)

    def _send_and_read_answer(self, data: bytes, device: Device) -> list[str]:
        """Send `data`, and return the status and the message of the bootstrap's next answer."""

        def write_data() -> None:
            try:
                self._channel.write(data)
            except OSError:
                return  # the reader reports the closed channel

        # In a thread, because a login script may fill the output buffer before Python reads any input.
        threading.Thread(target=write_data, daemon=True).start()
        stdout = b""
        while not (answer := _ANSWER_PATTERN.search(stdout)):
            if len(stdout) > _MAX_LOGIN_OUTPUT_BYTES:
                raise DeviceError("its login scripts print more than 1 MB. Silence them for non-interactive shells")
            if not (chunk := self._link.read(1 << 16)):
                raise self._create_start_error(device, stdout.decode(errors="replace"))
            stdout += chunk
        return list(json.loads(answer[1]))

    def _create_start_error(self, device: Device, stdout: str) -> DeviceError:
        if self._link.closed.is_set():
            return self._create_link_error()
        exit_code = self._channel.wait_for_exit(_EXIT_TIMEOUT_S)
        stderr, python = self._channel.get_stderr_tail(), get_configured_python(device)
        if python and exit_code in (126, 127):
            return AgentStartError(f"cannot start {python} ({summarize_output(stderr)}). Correct or unset `python`")
        if "Traceback" in stderr:
            return AgentStartError(f"the agent cannot start on {python or 'this Python'}: {stderr.splitlines()[-1]}")
        error = self._create_link_error() if exit_code is None else create_login_error(exit_code, stderr or stdout)
        # SSH gives no exit code for a crashed interpreter either. If the connection is lost, the next command fails.
        return error if python else AgentStartError(str(error), is_transient=isinstance(error, LinkError))


@cache
def get_agent_source_hash() -> str:
    return bootstrap.compute_source_hash(_load_agent_source()[0])


@cache
def _load_agent_source() -> tuple[dict[str, str], bytes]:
    """Return the agent's source files by name, and the same compressed for sending."""
    paths = sorted(path for path in AGENT_SOURCE.rglob("*") if path.suffix in (".py", ".c"))
    files = {str(path.relative_to(AGENT_SOURCE.parent)): path.read_text("utf-8") for path in paths}
    return files, zlib.compress(json.dumps(files).encode())
