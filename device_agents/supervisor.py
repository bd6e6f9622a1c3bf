"""The agent's main process, which serves the host's requests. It never imports a runtime or loads a model."""

from __future__ import annotations

import atexit
import errno
import importlib
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from device_agents import interpreter_info, packages, system_info
from device_agents.cache import COMPILATION_CACHE_ENTRY, Cache, hash_file, remove_path
from device_agents.lock import DEFAULT_LOCK_NAME, BoardLock, LockError
from device_agents.processes.errors import UnsupportedError, WorkerError, WorkerTimeoutError
from device_agents.processes.pool import WorkerPool
from device_agents.processes.workers import Worker
from device_agents.rpc.connection import ConnectionClosedError, RpcConnection
from device_agents.rpc.messages import AgentInfo, AgentStatus, LaunchConfig

_CLEAN_UP_S = 8
_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_DISK_ERRNOS = (errno.ENOSPC, errno.EROFS, errno.EDQUOT, errno.EFBIG, errno.EIO)


class Supervisor:
    """Each public method is a request that the host can send."""

    def __init__(self, source: Path, settings: dict[str, Any], workers: WorkerPool) -> None:
        self._settings = settings
        self._locks = {DEFAULT_LOCK_NAME: BoardLock()}
        self._cache = Cache(source.parent, settings["cache_bytes"])
        self._source = self._cache.reserve_entry(source.name)
        self._workers = workers
        self._workers_by_handle: dict[int, Worker] = {}
        # atexit runs handlers in reverse order, so settings that a routine changes are restored before the unlock.
        atexit.register(self._release_locks)
        atexit.register(self._cache.close)

    def get_agent_info(self) -> AgentInfo:
        """Return the device's facts, the agent's paths and the installed runtimes."""
        # If `python` is a launcher script, as for an emulator, sys.executable cannot be started directly.
        python = shutil.which(str(Path(self._settings["python"]).expanduser()))
        return {
            "facts": system_info.collect_facts(),
            "workdir": str(self._cache.directory),
            "compiled": str(self._cache.reserve_entry(COMPILATION_CACHE_ENTRY)),
            "source": str(self._source),
            "python": python or sys.executable,
            "python_path": interpreter_info.get_python_path(),
            "packages": interpreter_info.find_installed_packages(),
            "default_runtimes": self._cache.read_state_by_prefix("runtime"),
        }

    def get_status(self) -> AgentStatus:
        return {
            "free_mb": round(shutil.disk_usage(self._cache.directory).free / 1e6),
            "holder": self._locks[DEFAULT_LOCK_NAME].get_holder(),
            "pid": os.getpid(),
        }

    def acquire_lock(self, owner: str, wait_s: float, name: str = DEFAULT_LOCK_NAME) -> str | None:
        """Hold the lock `name` until this process exits. Return its holder if it is still taken after `wait_s`."""
        if name not in self._locks:
            self._locks[name] = BoardLock(name)
        return self._locks[name].acquire(owner, wait_s)

    def find_missing_files(self, sizes: dict[str, int]) -> list[str]:
        """Return the hashes in `sizes` that must be uploaded, and evict cache entries to make space for them."""
        missing_hashes = [digest for digest in sizes if not self._cache.has_file(digest)]
        if missing_hashes:
            self._cache.evict_entries(sum(sizes[digest] for digest in missing_hashes))
        return missing_hashes

    def put(self, digest: str, offset: int, data: bytes, last: bool) -> None:
        """Write one chunk of the file `digest`. After the `last` chunk, verify the file and add it to the cache."""
        partial = self._cache.reserve_partial_entry(f"file-{digest}")
        try:
            with partial.open("r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(data)
                if last:
                    # Otherwise the writeback could overlap a measurement.
                    file.flush()
                    os.fsync(file.fileno())
            if last:
                if hash_file(partial) != digest:
                    raise OSError(errno.EIO, "what was written reads back differently")
                partial.replace(self._cache.reserve_entry(f"file-{digest}"))
        except OSError:
            remove_path(partial)
            raise

    def has_packages(self, name: str) -> bool:
        directory = self._cache.reserve_entry(name)
        atexit.register(packages.record_bytecode, directory)
        return packages.verify_directory(directory)

    def unpack_packages(self, name: str, archive: str) -> None:
        packages.extract_archive(self._cache, name, Path(archive))

    def set_default_runtime(self, key: str, spec: str) -> None:
        self._cache.write_state(key, spec)

    def clean_cache(self) -> dict[str, int]:
        self._workers.close()
        return self._cache.remove_entries()

    def routine(self, target: str, arguments: dict[str, Any]) -> Any:
        """Call `target` ("module:function") as `function(workers, **arguments)`."""
        module, function = target.split(":")
        return getattr(importlib.import_module(module), function)(self._workers, **arguments)

    def start_worker(self, handle: int, launch: LaunchConfig, target: str, arguments: dict[str, Any]) -> None:
        self._workers_by_handle[handle] = self._workers.start(launch, target, **arguments)

    def call_worker(self, handle: int, method: str, timeout: float, arguments: dict[str, Any]) -> Any:
        return self._workers_by_handle[handle].call(method, timeout=timeout, **arguments)

    def close_worker(self, handle: int) -> None:
        self._workers_by_handle.pop(handle).close()

    def _release_locks(self) -> None:
        for lock in self._locks.values():
            lock.release()


def serve_requests(source: str, settings: dict[str, Any]) -> None:
    """Serve requests until the host sends a shutdown, the heartbeat times out or the connection closes."""
    os.environ.update(settings["env"])
    workers = WorkerPool()

    def shut_down(*_: object) -> NoReturn:
        # One termination signal is often followed by another, which must not interrupt the clean-up.
        for signal_number in _TERMINATION_SIGNALS:
            signal.signal(signal_number, lambda *_: None)
        signal.alarm(_CLEAN_UP_S)
        workers.close()  # first, so that no exit handler waits for a worker
        sys.exit()

    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, shut_down)
    link = _open_stdio_connection(settings["silence_s"])
    link.start()
    _install_signal_wakeup(link)
    supervisor = failed_series = None
    try:
        while True:
            request = link.receive_message()
            if request["series"] == failed_series:
                continue
            try:
                supervisor = supervisor or Supervisor(Path(source), settings, workers)
                link.send_message(
                    {"id": request["id"], "result": getattr(supervisor, request["do"])(**request["with"])}
                )
            except Exception as error:
                failed_series = request["series"]
                link.send_message({"id": request["id"], **_serialize_error(error, request["do"], settings["workdir"])})
            workers.prepare_workers()
    except ConnectionClosedError:
        shut_down()


def _serialize_error(error: Exception, request: str, workdir: str) -> dict[str, str]:
    if isinstance(error, WorkerError):
        kind = "timeout" if isinstance(error, WorkerTimeoutError) else "case"
        return {"error": "skipped" if isinstance(error, UnsupportedError) else kind, "text": str(error)}
    if isinstance(error, LockError):
        return {"error": "device", "text": str(error)}
    if isinstance(error, OSError) and error.errno in _DISK_ERRNOS:
        text = f"cannot write to {workdir}: {error.strerror}. Make room, or set `workdir` to another place"
        return {"error": "device", "text": text}
    kind = "case" if request in ("routine", "start_worker", "call_worker") else "device"
    return {"error": kind, "text": f"{type(error).__name__}: {error}"}


def _open_stdio_connection(silence_s: float) -> RpcConnection:
    """Move the connection to private file descriptors, so that prints and child processes cannot write to it."""
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    main = threading.get_ident()

    def write(data: bytes) -> None:
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(outgoing, remaining) :]

    def interrupt_main_thread() -> None:
        signal.alarm(_CLEAN_UP_S)  # SIGALRM has no handler, so it terminates even a blocked process
        with suppress(OSError):
            signal.pthread_kill(main, signal.SIGTERM)

    return RpcConnection(lambda size: os.read(incoming, size), write, interrupt_main_thread, silence_s)


def _install_signal_wakeup(link: RpcConnection) -> None:
    """Wake the main thread, which runs signal handlers, when the kernel delivers a signal to another thread."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd)

    def wait_for_signal() -> None:
        os.read(read_fd, 1)
        link.close()

    threading.Thread(target=wait_for_signal, daemon=True).start()
