"""Starts and tracks an agent's workers, with one fork server for each environment."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from device_agents.processes.errors import WorkerError
from device_agents.processes.workers import SERVER_TIMEOUT_S, ForkServer, Worker

_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# A spare worker holds about 20 MB. With 1 GB of memory, none is left waiting beside a model.
_PARALLEL_FORKS = max(1, min(os.cpu_count() or 1, 4, _MEMORY_BYTES // 600_000_000))


class _SpareWorkers:
    """Unused workers of one server. They prefault in parallel, since that outlasts measuring a small model."""

    def __init__(self, server: ForkServer) -> None:
        self.server = server
        self.workers: list[Worker] = []
        self.is_used_up = False

    def refill(self) -> None:
        self.is_used_up = False
        while len(self.workers) < _PARALLEL_FORKS:
            self.workers.append(Worker(self.server, prefault=True))

    def wait_until_idle(self) -> None:
        """Return when they can disturb no measurement. One that has died is dropped."""
        for worker in list(self.workers):
            try:
                worker.send_request({}, SERVER_TIMEOUT_S)
            except WorkerError:
                self.workers.remove(worker)
                worker.close()

    def take_worker(self) -> Worker:
        if not self.workers:
            self.refill()
        self.wait_until_idle()
        self.is_used_up = len(self.workers) <= 1
        return self.workers.pop() if self.workers else Worker(self.server, prefault=True)

    def close(self) -> None:
        while self.workers:
            self.workers.pop().close()


class WorkerPool:
    """All workers of one agent, and their fork servers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._servers: dict[str, ForkServer] = {}
        self._workers: list[Worker] = []
        self._spares: _SpareWorkers | None = None  # only for the last server used, to bound their memory

    def start(
        self,
        environment: Mapping[str, Any],
        target: str,
        timeout: float = 60,
        preload: Sequence[str] = (),
        prefault: bool = False,
        **arguments: Any,
    ) -> Worker:
        """Fork a worker that holds `Class(**arguments)`, where `target` is "module:Class".

        The fork server first imports that module and those in `preload`, so the worker does not pay for the imports.
        A worker that measures its load time or memory needs `prefault`; see `memory.prefault_pages`.
        """
        name = json.dumps(environment, sort_keys=True)
        with self._lock:
            if name in self._servers and self._servers[name].process.poll() is not None:
                self._servers.pop(name).close()
            if name not in self._servers:
                self._servers[name] = ForkServer(environment)
            worker = self._fork_worker(self._servers[name], [target.partition(":")[0], *preload], prefault)
            self._workers = [other for other in self._workers if not other.closed] + [worker]
        try:
            worker.send_request({"target": target, "arguments": arguments}, timeout)
        except BaseException:
            worker.close()
            raise
        return worker

    def _fork_worker(self, server: ForkServer, modules: Sequence[str], prefault: bool) -> Worker:
        has_new_modules, spares = server.import_modules(modules), self._spares
        if spares and (has_new_modules or spares.server is not server):
            spares.close()
        if not spares or spares.server is not server:  # if servers alternate, spare workers would go unused
            self._spares = _SpareWorkers(server)
            return Worker(server, prefault)
        if prefault:
            return spares.take_worker()
        spares.wait_until_idle()
        return Worker(server, prefault)

    def prepare_workers(self) -> None:
        """Replace the spare workers if they are used up. Call it when the agent is about to wait for the host."""
        if self._spares and self._spares.is_used_up and all(worker.closed for worker in self._workers):
            with suppress(WorkerError):  # `start` replaces a server that has died
                self._spares.refill()

    def list_pids(self) -> list[int]:
        """Return the process ids of the fork servers, the spare workers, and lastly the open workers."""
        servers = [server.process.pid for server in list(self._servers.values())]
        workers = [*(self._spares.workers if self._spares else ()), *self._workers]
        return servers + [worker.pid for worker in workers if not worker.closed]

    def restart_servers(self) -> None:
        """Force a new address layout: forks of a server share one, which biases timings by tenths of a percent."""
        self.close()

    def close(self) -> None:
        """Kill every process. Takes no lock, so that it also works while a call is blocked."""
        while self._servers:
            self._servers.popitem()[1].close()
        spares, self._spares = self._spares, None
        for worker in spares.workers if spares else ():
            worker.disconnect()
