"""Requests to a child process, with a timeout."""

from __future__ import annotations

import os
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

from device_agents.processes.errors import UnsupportedError, WorkerError, WorkerTimeoutError
from device_agents.rpc import protocol

_OUTPUT_TAIL_BYTES = 2000


class ChildConnection:
    """A socket to a child process, and the tail of its stdout and stderr."""

    def __init__(self) -> None:
        self.socket, self.child_socket = socket.socketpair()
        self._output, self.child_output = os.pipe()
        self._output_tail = b""
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._output, selectors.EVENT_READ)
        self._selector.register(self.socket, selectors.EVENT_READ)

    def close_child_ends(self) -> None:
        self.child_socket.close()
        os.close(self.child_output)

    def send_request(
        self, message: Any, timeout: float, describe_exit: Callable[[], str], fds: Sequence[int] = ()
    ) -> Any:
        deadline = time.monotonic() + timeout
        try:
            self.socket.settimeout(timeout)
            self.socket.sendall(protocol.encode_message(message))
            if fds:
                socket.send_fds(self.socket, [b"."], fds)
            reply = protocol.read_message(lambda size: self._receive_bytes(size, deadline))
        except socket.timeout:
            raise WorkerTimeoutError(f"hung: no response within {timeout:g} s") from None
        except (EOFError, OSError):
            raise WorkerError(describe_exit() + self._format_output_tail()) from None
        if "error" in reply:
            raise (UnsupportedError if reply["unsupported"] else WorkerError)(reply["error"])
        return reply["value"]

    def _receive_bytes(self, size: int, deadline: float) -> bytes:
        # Drain the output while waiting, or a verbose library would block on a full pipe.
        while (remaining_s := deadline - time.monotonic()) > 0:
            ready = [key.fileobj for key, _ in self._selector.select(remaining_s)]
            if self._output in ready:
                chunk = os.read(self._output, 1 << 16)
                self._output_tail = (self._output_tail + chunk)[-_OUTPUT_TAIL_BYTES:]
                if not chunk:
                    self._selector.unregister(self._output)
            if self.socket in ready:
                return self.socket.recv(size)
        raise socket.timeout

    def _format_output_tail(self) -> str:
        lines = [
            line for line in self._output_tail.decode(errors="replace").splitlines() if not line.startswith("INFO")
        ]
        return f"; last output: {' '.join(lines[-3:])}" if lines else ""

    def close(self) -> None:
        self._selector.close()
        self.socket.close()
        os.close(self._output)
