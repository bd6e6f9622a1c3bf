"""The host's cache of everything that can be rebuilt: packages, interpreters, decoded images, outputs and variants.

An entry is a directory named by the hash of its inputs. It appears atomically, and it is verified on every
lookup, so a caller never reads partial or corrupt content. Its files are hashed again after a reboot, and whenever
their metadata has changed.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from harness.blobs import compute_file_hash
from harness.errors import BoardbenchError

MAX_CACHE_BYTES = 10 * 10**9
MAX_IDLE_S = 30 * 86400
# An entry that was looked up this recently may be in use by another command, so it is never evicted.
EVICTION_GRACE_S = 3600

_EVICTION_INTERVAL_S = 60
_CONTENT = "content"
_CHECKSUMS = "checksums.json"
_SIZE = "size"
_STAMP = "stamp"
_BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")
# Without a boot id, as on macOS, a stamp is valid only in the process that wrote it.
_BOOT_ID = _BOOT_ID_FILE.read_text() if _BOOT_ID_FILE.exists() else os.urandom(16).hex()


class HostCacheError(BoardbenchError):
    """The cache directory cannot be written."""


def get_cache_root() -> Path:
    """Return the cache directory, which follows `XDG_CACHE_HOME`. It may not exist yet."""
    return platformdirs.user_cache_path("boardbench-host")


def compute_cache_key(recipe: object) -> str:
    """Hash `recipe`, which is JSON data that names every input of an entry."""
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()


def find_entry(kind: str, key: str) -> Path | None:
    """Return the entry's directory, or None if the entry is missing or fails verification."""
    entry = get_cache_root() / kind / key
    try:
        checksums = json.loads((entry / _CHECKSUMS).read_bytes())
        stamp = _compute_stamp(entry / _CONTENT, checksums)
        is_verified = (entry / _STAMP).exists() and (entry / _STAMP).read_text() == stamp
        if not is_verified and any(
            _compute_checksum(entry / _CONTENT / name) != checksum for name, checksum in checksums.items()
        ):
            return None
    except OSError, ValueError:
        return None
    with suppress(OSError):  # a read-only cache is still usable
        if not is_verified:
            (entry / _STAMP).write_text(stamp)
        os.utime(entry)
    return entry / _CONTENT


def get_or_build_entry(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return the entry's directory, first calling `build` to fill an empty one if `find_entry` finds none.

    Concurrent threads and processes build an entry once. `build` must not hard-link files that something else
    may modify, and its files must not refer to the temporary directory that it is given.
    """
    if content := find_entry(kind, key):
        return content
    entry = get_cache_root() / kind / key
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with entry.with_name(f"{key}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not find_entry(kind, key):
                _build_entry(entry, build)
                _evict_entries_if_due(int((entry / _SIZE).read_text()))
    except OSError as error:
        raise HostCacheError(
            f"cannot write `{kind}` to the host cache {get_cache_root()}: {error.strerror or error}. "
            "Free disk space there, or set XDG_CACHE_HOME"
        ) from None
    return entry / _CONTENT


def _build_entry(entry: Path, build: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="partial-", dir=entry.parent) as temporary_directory:
        staging = Path(temporary_directory) / "new"
        content = staging / _CONTENT
        content.mkdir(parents=True)
        build(content)
        files = [directory / name for directory, _, names in content.walk() for name in names]
        checksums = {str(file.relative_to(content)): _compute_checksum(file) for file in files}
        (staging / _CHECKSUMS).write_text(json.dumps(checksums))
        (staging / _SIZE).write_text(str(sum(file.lstat().st_size for file in files)))
        with suppress(FileNotFoundError):
            entry.rename(Path(temporary_directory) / "corrupt")
        staging.rename(entry)


def _compute_stamp(content: Path, checksums: dict[str, str]) -> str:
    """Hash the files' metadata and the boot id, because a power loss can corrupt a file and change no metadata."""
    statuses = [os.lstat(f"{content}/{name}") for name in checksums]
    metadata = [(status.st_ino, status.st_size, status.st_ctime_ns) for status in statuses]
    return compute_cache_key([_BOOT_ID, checksums, metadata])


def _compute_checksum(path: Path) -> str:
    return str(path.readlink()) if path.is_symlink() else compute_file_hash(path)


def _evict_entries_if_due(added_bytes: int) -> None:
    """Eviction reads every entry, so running it for each of many small entries would take quadratic time."""
    marker = get_cache_root() / "last-eviction"
    is_recent = marker.exists() and abs(time.time() - marker.stat().st_mtime) < _EVICTION_INTERVAL_S
    if not is_recent or added_bytes >= MAX_CACHE_BYTES / 10_000:
        marker.touch()
        _evict_entries()


def _evict_entries() -> None:
    """Delete the least recently used entries beyond `MAX_CACHE_BYTES`, idle entries, and what a killed build left."""
    idle_times = {}
    for path in get_cache_root().glob("*/*"):
        with suppress(FileNotFoundError):  # another process may be evicting too
            idle_times[path] = time.time() - path.stat().st_mtime
    total_bytes = 0
    for path, idle_s in sorted(idle_times.items(), key=lambda item: item[1]):
        try:
            total_bytes += int((path / _SIZE).read_text())
            is_expired = idle_s > MAX_IDLE_S or (total_bytes > MAX_CACHE_BYTES and idle_s > EVICTION_GRACE_S)
        except OSError, ValueError:  # a lock file or a partial build, which may still be running
            is_expired = idle_s > 24 * EVICTION_GRACE_S
        if is_expired and path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif is_expired:
            path.unlink(missing_ok=True)
