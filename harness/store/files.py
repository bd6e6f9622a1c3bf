"""Content-addressed model files and inputs, split into rows of `PART_BYTES`."""

from collections.abc import Iterable

from sqlalchemy import func, select

from harness.blobs import Blob
from harness.errors import StoreError
from harness.records.run import get_timestamp
from harness.store.database import Database
from harness.store.schema import cache, file_parts, files

PART_BYTES = 4 << 20


class MissingFileError(StoreError):
    """The file was never stored, was pruned, or is corrupt."""


class Files(Database):
    def add_files(self, blobs: Iterable[Blob]) -> None:
        """Store the missing parts of each blob, and update its last-use time."""
        for blob in {blob.hash: blob for blob in blobs}.values():
            while self._add_next_part(blob):
                pass  # one transaction per part, so that a large file does not block other writers

    def _add_next_part(self, blob: Blob) -> bool:
        """Store the first missing part of `blob`, if any, and return whether more are missing."""
        part_count = -(-blob.size // PART_BYTES)
        with self.begin_write() as connection:
            connection.execute(files.delete().where(files.c.hash == blob.hash))
            connection.execute(files.insert(), {"hash": blob.hash, "parts": part_count, "used_at": get_timestamp()})
            stored_parts = connection.scalars(select(file_parts.c.part).where(file_parts.c.hash == blob.hash))
            missing = sorted(set(range(part_count)).difference(stored_parts))
            for part in missing[:1]:
                data = blob.data[part * PART_BYTES : (part + 1) * PART_BYTES]
                connection.execute(file_parts.insert(), {"hash": blob.hash, "part": part, "data": data})
        return len(missing) > 1

    def read_file(self, digest: str) -> Blob:
        """Return the file whose hash is `digest`. Raises MissingFileError unless its content matches."""
        with self.begin_read() as connection:
            parts = select(file_parts.c.data).where(file_parts.c.hash == digest).order_by(file_parts.c.part)
            blob = Blob(b"".join(connection.scalars(parts)))
        if blob.hash != digest:
            raise MissingFileError(f"The store {self.name} has no intact copy of the file {digest[:12]}.")
        return blob

    def list_file_hashes(self) -> set[str]:
        """Return the hashes of the files that have all their parts."""
        part_count = select(func.count()).where(file_parts.c.hash == files.c.hash).scalar_subquery()
        with self.begin_read() as connection:
            return set(connection.scalars(select(files.c.hash).where(files.c.parts == part_count)))

    def read_cache(self, key: str) -> bytes | None:
        """Return the value cached under `key`, or None if it is missing or corrupt."""
        with self.begin_read() as connection:
            digest = connection.scalar(select(cache.c.hash).where(cache.c.key == key))
        try:
            return self.read_file(digest).data if digest else None
        except MissingFileError:
            return None

    def write_cache(self, key: str, value: bytes) -> None:
        """Cache `value` under `key`, replacing any previous value."""
        blob = Blob(value)
        self.add_files([blob])
        with self.begin_write() as connection:
            connection.execute(cache.delete().where(cache.c.key == key))
            connection.execute(cache.insert(), {"key": key, "hash": blob.hash})
