"""A connection to one device, with its agent, lock and runtimes."""

import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from device_agents.lock import DEFAULT_LOCK_NAME
from harness.config.device import Device
from harness.devices.agent import AgentClient, AgentStartError, build_start_command, get_configured_python
from harness.devices.device_client import DeviceClient
from harness.devices.provisioning.interpreter_selection import InterpreterSelector
from harness.devices.provisioning.provisioner import Environment, Provisioner
from harness.errors import DeviceError, LinkError
from harness.packages import PackageError
from harness.progress import NULL_PROGRESS, Progress
from harness.provenance import get_user_name
from harness.runtimes.releases import ReleaseCatalog
from harness.transports import Transport, open_transport

# The recorded or default interpreter, then a newly selected one, then the same after reinstalling it.
_MAX_START_ATTEMPTS = 3


class Session(DeviceClient):
    """A running agent. Use it as a context manager, so that the device's settings are restored on exit."""

    def __init__(
        self, device: Device, agent: AgentClient, progress: Progress, selector: InterpreterSelector | None = None
    ) -> None:
        super().__init__(device, agent, progress)
        self.runtimes = Provisioner(self, selector)
        self._selector = selector

    @property
    def sent_bytes(self) -> int:
        """The size of the files, packages and interpreters that this session has sent."""
        return self.uploaded_bytes + (self._selector.sent_bytes if self._selector else 0)

    def wait_for_lock(self, wait_s: float, name: str = DEFAULT_LOCK_NAME) -> None:
        """Hold the device's lock `name` until the session ends. Raises DeviceError if it is not free in `wait_s`."""
        since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        process = f"process {os.getpid()}, as {self.device.name}, since {since}"
        owner = f"{get_user_name()}@{socket.gethostname()} ({process})"
        holder = self.acquire_lock(owner, 0, name)
        if holder and wait_s > 0:
            self.progress.log(self.device.name, f"waiting up to {wait_s:g} s for {holder}")
            holder = self.acquire_lock(owner, wait_s, name)
        if holder:
            raise DeviceError(f"in use by {holder}; timed out after {wait_s:g} s. Try later, or raise --wait")

    def get_environment(self, spec: str | None = None, catalog: ReleaseCatalog | None = None) -> Environment:
        """Return the runtime for `spec`, installing it if necessary. None selects the device's setting or default."""
        return self.runtimes.get_environment(spec, catalog)

    def close(self) -> None:
        """Close the connection immediately. Thread-safe: a pending call raises LinkError."""
        self.agent.close()
        self._close_transport()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.agent.shut_down()
        finally:
            self._close_transport()

    def _close_transport(self) -> None:
        if self._selector:
            self._selector.transport.close()


def open_session(device: Device, *, ssh_config: Path | None = None, progress: Progress = NULL_PROGRESS) -> Session:
    """Connect to `device` and start its agent, first installing an interpreter if the device has no usable one.

    Raises LinkError for a transient failure, and DeviceError for one that a retry cannot fix.
    """
    with ExitStack() as cleanup:
        transport = cleanup.enter_context(open_transport(device, ssh_config=ssh_config, progress=progress))
        try:
            session = _start_session(transport, transport.resolve_device(device), progress)
        except PackageError as error:
            raise DeviceError(str(error)) from None
        cleanup.pop_all()
    return session


def _start_session(transport: Transport, device: Device, progress: Progress) -> Session:
    """A device that is already provisioned needs one command, so its login scripts run once."""
    selector = InterpreterSelector(transport, device, progress)
    error = DeviceError("the managed Python fails verification after installation. Check the device's storage")
    for attempt in range(1 if get_configured_python(device) else _MAX_START_ATTEMPTS):
        command = build_start_command(device, selector.select_agent_interpreter() if attempt else None)
        try:
            agent = AgentClient(transport.open_channel(command), device, transport.startup_timeout_s)
        except AgentStartError as start_error:
            if attempt or get_configured_python(device):
                error = (LinkError if start_error.is_transient else DeviceError)(str(start_error))
            continue
        with ExitStack() as cleanup:
            cleanup.callback(agent.close)
            session = Session(device, agent, progress, selector)
            if selector.confirm_agent_interpreter(session):
                cleanup.pop_all()
                return session
            agent.shut_down()
    raise error
