"""Worker processes. Each holds one object, whose methods are called over a socket.

A crash or a hang affects only one worker. One fork server per environment imports the modules once.
"""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from device_agents.processes.child_connection import ChildConnection
from device_agents.processes.errors import WorkerError

SERVER_TIMEOUT_S = 180  # a first import from an SD card is slow


class ForkServer:
    def __init__(self, environment: Mapping[str, Any]) -> None:
        self._lock = threading.Lock()
        self._modules: set[str] = set()
        self._connection = ChildConnection()
        variables = {
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin, and do not survive a fork
            "PYTHONPATH": os.pathsep.join(environment["path"]),
            **environment["env"],
        }
        try:
            self.process = subprocess.Popen(
                [*environment["python"], "-c", _SERVER_SCRIPT],
                stdin=self._connection.child_socket.fileno(),
                stdout=self._connection.child_output,
                stderr=self._connection.child_output,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            self._connection.close()
            raise WorkerError(f"cannot start {environment['python'][0]}: {error.strerror}") from None
        finally:
            self._connection.close_child_ends()

    def import_modules(self, modules: Sequence[str]) -> bool:
        """Return whether any of `modules` had not been imported."""
        with self._lock:
            results = [self._send_request({"import": module}) for module in modules if module not in self._modules]
        self._modules.update(modules)
        return any(results)

    def fork_worker(self, child: ChildConnection, prefault: bool) -> int:
        with self._lock:
            return int(self._send_request({"prefault": prefault}, [child.child_socket.fileno(), child.child_output]))

    def kill_worker(self, pid: int) -> int:
        """Kill the worker `pid` if it is running, and return its exit code."""
        with self._lock:
            return int(self._send_request({"kill": pid}))

    def _send_request(self, message: Any, fds: Sequence[int] = ()) -> Any:
        return self._connection.send_request(
            message, SERVER_TIMEOUT_S, lambda: f"Python {_describe_exit_code(self.process.wait())}", fds
        )

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._connection.close()


# The working directory is removed from sys.path, so that a stray numpy.py there is not imported.
_SERVER_SCRIPT = (
    f"import sys; sys.path = [p for p in sys.path if p]; from {__package__}.forkserver import serve; serve()"
)


class Worker:
    """The supervisor's handle on one worker process. Closing it kills the process."""

    def __init__(self, server: ForkServer, prefault: bool) -> None:
        self._server = server
        self._connection = ChildConnection()
        try:
            self.pid = server.fork_worker(self._connection, prefault)
        except BaseException:
            self._connection.close()
            raise
        finally:
            self._connection.close_child_ends()
        self.closed = False
        self._exit_code: int | None = None

    def call(self, method: str, timeout: float = 60, **arguments: Any) -> Any:
        """Return the result of `method(**arguments)`. Raises WorkerError on failure or after `timeout` seconds."""
        return self.send_request({"method": method, "arguments": arguments}, timeout)

    def call_and_stop(self, method: str, timeout: float, **arguments: Any) -> Any:
        """Like `call`, but the process runs only during the call, because a runtime's idle threads spin."""
        self._send_signal(signal.SIGCONT)
        result = self.call(method, timeout, **arguments)
        self._send_signal(signal.SIGSTOP)
        return result

    def _send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):  # the next request reports the exit
            os.kill(self.pid, signal_number)

    def send_request(self, message: Any, timeout: float) -> Any:
        return self._connection.send_request(
            message, timeout, lambda: f"the process {_describe_exit_code(self._kill_process())}"
        )

    def _kill_process(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._server.kill_worker(self.pid)
        return self._exit_code

    def close(self) -> None:
        if not self.closed:
            with suppress(WorkerError):
                self._kill_process()
            self.disconnect()

    def disconnect(self) -> None:
        """Release the handle of a process that has been killed."""
        self.closed = True
        self._connection.close()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed (SIGKILL), most likely for running out of memory"
    if exit_code < 0:
        return f"crashed ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
