"""The cache in the device's workdir: agents, interpreters, files and packages, named by hash, under a size cap."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

# The workdir may also hold the user's files. Only names of this form, and these three files, belong to the cache.
_ENTRY_PATTERN = re.compile(r"((agent|file|packages|python)-[0-9a-f]{64}|boardbench-compiled)(\.partial-\d+)?")
_STATE_FILE = "boardbench-state.json"
_IN_USE_FILE = "boardbench-in-use"
INTERPRETERS_FILE = "boardbench-interpreters"
COMPILATION_CACHE_ENTRY = (
    "boardbench-compiled"  # the entry in which accelerators keep the models that they have compiled
)


class Cache:
    """Each running agent holds a shared lock on one byte of an empty file per entry that it uses.

    That takes one descriptor and no disk space, and ends with the process.
    """

    def __init__(self, directory: Path, cap_bytes: float) -> None:
        self.directory = directory
        self._cap_bytes = cap_bytes
        self._lock_descriptor = os.open(directory / _IN_USE_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        self._used_names: dict[str, None] = {}  # an ordered set
        self._has_grown = False
        self._sizes_by_name: dict[str, int] = {}

    def reserve_entry(self, name: str) -> Path:
        """Return the path of the entry `name`, and protect it from eviction until this agent exits."""
        if not _ENTRY_PATTERN.fullmatch(name):
            raise ValueError(f"not a cache entry: {name!r}")
        fcntl.lockf(self._lock_descriptor, fcntl.LOCK_SH, 1, _get_lock_offset(name))
        self._used_names[name] = None
        return self.directory / name

    def reserve_partial_entry(self, name: str) -> Path:
        """Return a temporary path at which to build the entry `name`, until it is verified and renamed."""
        self._has_grown = True
        return self.reserve_entry(f"{name}.partial-{os.getpid()}")

    def has_file(self, digest: str) -> bool:
        """Return whether the file with the SHA-256 hash `digest` is present and uncorrupted."""
        try:
            return hash_file(self.reserve_entry(f"file-{digest}")) == digest
        except OSError:
            return False

    def evict_entries(self, size: int) -> None:
        """Evict unused entries, least recently used first, until `size` more bytes fit under the cap and on disk."""
        sizes = {entry: self._get_entry_size(entry) for entry in self._list_entries()}
        excess = max(sum(sizes.values()) + size - self._cap_bytes, size - shutil.disk_usage(self.directory).free)
        # The order is a list, not timestamps: a device without a real-time clock boots in 1970.
        rank = {name: index for index, name in enumerate(self.read_state("recent", []))}
        for entry in sorted(sizes, key=lambda entry: rank.get(entry.name, -1)):
            if (excess > 0 or ".partial-" in entry.name) and self._evict_entry(entry):
                excess -= sizes[entry]

    def read_state(self, key: str, default: Any = None) -> Any:
        """Return the value of `key` in the state file."""
        return self._load_state().get(key, default)

    def read_state_by_prefix(self, prefix: str) -> dict[str, Any]:
        """Return the entries of the state file whose keys start with `prefix`."""
        return {key: value for key, value in self._load_state().items() if key.startswith(prefix)}

    def write_state(self, key: str, value: Any) -> None:
        """Write `value` under `key` to the state file, atomically."""
        state = self._load_state()
        if state.get(key) != value:
            partial = self.reserve_partial_entry("file-" + "0" * 64)
            with partial.open("w") as file:
                json.dump({**state, key: value}, file)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could lose the device's default runtime
            partial.replace(self.directory / _STATE_FILE)

    def close(self) -> None:
        """Record which entries were used, and evict others if this session exceeded the cap."""
        has_grown, present = self._has_grown, {entry.name for entry in self._list_entries()}
        used = [name for name in self._used_names if name in present]
        if not used:
            return
        with suppress(OSError):
            older = [name for name in self.read_state("recent", []) if name in present and name not in self._used_names]
            self.write_state("recent", older + used)
        self._used_names = {name: None for name in used if name.startswith("agent-")}
        if has_grown:
            self.evict_entries(0)

    def remove_entries(self) -> dict[str, int]:
        """Remove every entry that no other running agent uses. Returns `freed_bytes` and `kept_bytes`."""
        self._used_names.clear()
        sizes = {entry: get_size_bytes(entry) for entry in self._list_entries()}
        freed_bytes = sum(size for entry, size in sizes.items() if self._evict_entry(entry))
        remaining_bytes = sum(size for entry, size in sizes.items() if entry.exists())
        for name in (_STATE_FILE, INTERPRETERS_FILE):
            (self.directory / name).unlink(missing_ok=True)
        if not remaining_bytes:
            (self.directory / _IN_USE_FILE).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds the user's files
                self.directory.rmdir()
        return {"freed_bytes": freed_bytes, "kept_bytes": remaining_bytes}

    def _list_entries(self) -> list[Path]:
        return [path for path in self.directory.glob("*") if _ENTRY_PATTERN.fullmatch(path.name)]

    def _get_entry_size(self, entry: Path) -> int:
        """An entry that is named by its hash is measured once, because a runtime's directory has thousands of files."""
        if entry.name not in self._sizes_by_name or entry.suffix or entry.name == COMPILATION_CACHE_ENTRY:
            self._sizes_by_name[entry.name] = get_size_bytes(entry)
        return self._sizes_by_name[entry.name]

    def _load_state(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.directory / _STATE_FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _evict_entry(self, entry: Path) -> bool:
        if entry.name in self._used_names:
            return False
        try:
            fcntl.lockf(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _get_lock_offset(entry.name))
        except (BlockingIOError, PermissionError):
            return False
        try:
            remove_path(entry)
        finally:
            fcntl.lockf(self._lock_descriptor, fcntl.LOCK_UN, 1, _get_lock_offset(entry.name))
        return True


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def get_size_bytes(path: Path) -> int:
    return sum(status.st_size for _, status in iterate_files(str(path)))


def iterate_files(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file at or under `path`. Paths are strings, because pathlib is slower."""
    with suppress(FileNotFoundError):  # another agent may be evicting it
        if Path(path).is_symlink() or not Path(path).is_dir():
            yield path, os.lstat(path)
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from iterate_files(entry.path)
                else:
                    yield entry.path, entry.stat(follow_symlinks=False)


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _get_lock_offset(name: str) -> int:
    return int(hashlib.sha256(name.encode()).hexdigest()[:7], 16)  # small enough for a 32-bit offset
