"""The fork server: imports modules once, then forks one worker per request. Its control socket is stdin."""

from __future__ import annotations

import importlib
import os
import pkgutil
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from device_agents.processes import memory
from device_agents.processes.errors import UnsupportedError, WorkerError
from device_agents.rpc import protocol


def serve() -> None:
    """Handle requests until the control socket closes, then kill the process group."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        _serve_requests(control, _ControlHandler(control).handle_request)
    finally:
        # The supervisor has exited, so no worker may outlive it.
        os.killpg(0, signal.SIGKILL)


class _ControlHandler:
    def __init__(self, control: socket.socket) -> None:
        self._control = control

    def handle_request(self, request: dict[str, Any]) -> Any:
        if "import" in request:
            is_new = request["import"] not in sys.modules
            importlib.import_module(request["import"])
            return is_new
        if "kill" in request:
            os.kill(request["kill"], signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(request["kill"], 0)[1])
        return self._fork_worker(request["prefault"])

    def _fork_worker(self, prefault: bool) -> int:
        _, (channel, output_fd), _, _ = socket.recv_fds(self._control, 1, 2)
        if prefault:
            memory.record_resident_pages()
        pid = os.fork()
        if pid == 0:
            self._control.close()
            _run_worker(socket.socket(fileno=channel), output_fd, prefault)
        os.close(channel)
        os.close(output_fd)
        return pid


def _run_worker(channel: socket.socket, output_fd: int, prefault: bool) -> NoReturn:
    instances: list[Any] = []

    def handle_request(request: dict[str, Any]) -> Any:
        if not request:  # the reply shows that this process is ready
            return None
        if "target" in request:
            return instances.append(pkgutil.resolve_name(request["target"])(**request["arguments"]))
        return getattr(instances[0], request["method"])(**request["arguments"])

    try:
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        # When memory runs out, the OOM killer should select this process and not the agent or sshd.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
            score.write("1000")
        if prefault:
            memory.prefault_pages()
        _serve_requests(channel, handle_request)
    finally:
        os._exit(1)


def _serve_requests(channel: socket.socket, handle_request: Callable[[dict[str, Any]], Any]) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            request = protocol.read_message(channel.recv)
            try:
                reply = protocol.encode_message({"value": handle_request(request)})
            except Exception as error:
                reply = protocol.encode_message(
                    {"error": _format_error(error), "unsupported": isinstance(error, UnsupportedError)}
                )
            channel.sendall(reply)


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "ran out of memory"
    if isinstance(error, (WorkerError, RuntimeError, ValueError)) and str(error):
        return str(error).strip()
    return f"{type(error).__name__}: {error}"
