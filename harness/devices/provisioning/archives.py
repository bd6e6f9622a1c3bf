"""Archives to send to a device, built once into the host cache."""

import re
import tarfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.blobs import Blob
from harness.host_cache import compute_cache_key
from harness.packages import PackageError, build_cache_entry, install_packages

type Members = Iterable[tuple[str, bytes]]

_FILE_NAME = "archive"
_read_lock = threading.Lock()
_loaded_blobs: weakref.WeakValueDictionary[Path, Blob] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Archive:
    """`key` hashes the recipe and not the content, so a new host builds nothing for a device that has it installed."""

    key: str
    write_file: Callable[[Path], None]
    cache_kind: str = "archives"

    def load_blob(self) -> Blob:
        """Return the archive's content, building it if the host cache has no valid copy. Raises PackageError."""
        directory = build_cache_entry(self.cache_kind, self.key, lambda entry: self.write_file(entry / _FILE_NAME))
        return load_shared_blob(directory / _FILE_NAME)


def load_shared_blob(path: Path) -> Blob:
    """Read `path` into one Blob that all device threads share while they send it."""
    with _read_lock:
        return _loaded_blobs.get(path) or _loaded_blobs.setdefault(path, Blob(path.read_bytes()))


def load_tar_archive(path: Path) -> Blob:
    """Return the content of the user's tar archive at `path`. Raises PackageError if it is truncated."""
    try:
        with tarfile.open(path, "r:") as archive:
            archive.getmembers()
    except tarfile.TarError:
        raise PackageError(f"{path} is truncated, or is not a tar archive") from None
    return load_shared_blob(path)


def create_index_archive(requirements: list[str], target: list[str]) -> Archive:
    """Return a zip archive of `requirements` from the package index, for the platform in uv's options `target`."""

    def read_members() -> Iterator[tuple[str, bytes]]:
        directory = install_packages(requirements, target=target)
        for path in sorted(directory.rglob("*")):
            if path.is_file():
                yield str(path.relative_to(directory)), path.read_bytes()

    return Archive(compute_cache_key([requirements, target]), lambda path: _write_zip(path, read_members()))


def create_wheel_archive(wheels: list[Path]) -> Archive:
    """Return a zip archive of the contents of `wheels`. Raises PackageError if one is corrupt."""

    def read_members() -> Iterator[tuple[str, bytes]]:
        for wheel in wheels:
            yield from _read_wheel(wheel, _read_installed_files)

    # The CRCs in its directory identify a rebuilt wheel of the same name, without reading the whole file.
    checksums = [
        _read_wheel(wheel, lambda file: [(info.filename, info.CRC) for info in file.infolist()]) for wheel in wheels
    ]
    return Archive(compute_cache_key(checksums), lambda path: _write_zip(path, read_members()))


def _write_zip(path: Path, members: Members) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members:
            if "tests" not in name.split("/"):
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)


def _read_wheel[T](wheel: Path, read: Callable[[zipfile.ZipFile], T]) -> T:
    try:
        with zipfile.ZipFile(wheel) as file:
            return read(file)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise PackageError(f"{wheel} is not a valid wheel ({error}). Download or build it again") from None


def _read_installed_files(wheel: zipfile.ZipFile) -> Members:
    """Return the wheel's files under the paths that an installer would give them."""
    names = [name for name in wheel.namelist() if not name.endswith("/")]
    return [(re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name), wheel.read(name)) for name in names]
