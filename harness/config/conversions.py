"""The `[fp16]` table of a suite, which also holds the options of `boardbench fp16`."""

import io
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.blobs import Blob
from harness.config.section import MAX_THREADS, ConfigSection, ExistingPath, Many

MAX_VALUES = 64 * 2**20
SIZES = [1_000, 100_000, 1_000_000, 16_000_000]
CANDIDATES = [20]


def _parse_size(value: Any) -> Any:
    """Expand the notations "16k", "1M" and "1e6". Other values are returned unchanged."""
    if value == "000":
        raise ValueError("a comma separates two sizes. Write a million as 1M or 1000000")
    if isinstance(value, str) and (match := re.fullmatch(r"(\d{1,9})(k|m|e\d)", value.lower())):
        return int(match[1]) * 10 ** int({"k": "e3", "m": "e6"}.get(match[2], match[2])[1])
    return value


def _validate_threads(value: Any) -> Any:
    if value != "all" and not (str(value).isdecimal() and 1 <= int(value) <= MAX_THREADS):
        raise ValueError(f"{value!r} is not all, or a count from 1 to {MAX_THREADS}")
    return value


Size = Annotated[int, Field(ge=1, le=MAX_VALUES), BeforeValidator(_parse_size)]
Data = Literal["normal", "relu", "patterns", "subnormal"]
Threads = Annotated[int | Literal["all"], BeforeValidator(_validate_threads)]


class ConversionSettings(ConfigSection):
    sizes: Annotated[Many[Size], Field(min_length=1, max_length=64)] | None = None
    data: Annotated[Many[Data], Field(min_length=1)] | None = None
    file: ExistingPath | None = None  # the user's own values: .npy, or raw FP16 with `byte_order`
    byte_order: Literal["little", "big"] | None = None
    alignment: Annotated[Many[Literal["aligned", "misaligned"]], Field(min_length=1)] = ["aligned"]
    threads: Annotated[Many[Threads], Field(min_length=1)] = [1]
    workload: Literal["yolov5"] | None = None
    candidates: Annotated[Many[Annotated[int, Field(ge=0, le=3000)]], Field(min_length=1)] = CANDIDATES

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.file:
            self.read_file_values()
        elif self.byte_order:
            raise ValueError("a byte order applies only to a raw file, and no file is given")
        if self.candidates != CANDIDATES and not self.workload:
            raise ValueError("candidates apply only to a workload, and none is given")
        return self

    def get_sizes_by_data(self) -> dict[str, list[int]]:
        """Return the array sizes to time, by kind of data. A file or a workload replaces the default data."""
        if self.workload and not (self.sizes or self.data or self.file):
            return {}
        kinds: list[str] = list(self.data or ([] if self.file else ["normal"]))
        sizes = dict.fromkeys(kinds, self.sizes or SIZES)
        if self.file:
            sizes[self.file_label] = self.sizes or [len(self.read_file_values())]
        return sizes

    @property
    def file_label(self) -> str:
        return f"file {self.file.name}" if self.file else ""

    def read_file_values(self) -> Any:
        """Return the values of `file` as a flat, memory-mapped array. Raises ValueError if it is invalid."""
        assert self.file
        try:
            values = _open_values(self.file, self.byte_order)
        except (OSError, ValueError, EOFError) as error:
            raise ValueError(f"{self.file}: {getattr(error, 'strerror', None) or error}") from None
        if not 0 < values.size <= MAX_VALUES:
            raise ValueError(f"{self.file}: it holds {values.size:,} values, and must hold 1 to {MAX_VALUES:,}")
        return values.ravel("K")

    def build_file_blob(self) -> Blob:
        """Return the values of `file` in .npy format, for upload to a device."""
        import numpy as np

        np.save(file := io.BytesIO(), self.read_file_values())
        return Blob(file.getvalue())


def _open_values(path: Path, byte_order: str | None) -> Any:
    import numpy as np

    with path.open("rb") as file:
        magic = file.read(6)
    if magic == b"\x93NUMPY":
        if byte_order:
            raise ValueError("an .npy file states its own byte order, so byte_order must not be set")
        values = np.load(path, mmap_mode="r")
        if values.dtype.str[1:] not in ("f2", "f4", "u2"):
            raise ValueError(f"it holds {values.dtype}, not float16, float32, or FP16 bits as uint16")
        return values.view(values.dtype.str.replace("u", "f"))
    if not magic or path.suffix.lower() in (".npy", ".npz"):
        raise ValueError("not an .npy file. Save one array with numpy.save" if magic else "the file is empty")
    if not byte_order:
        raise ValueError("not an .npy file. If it is raw FP16, state its byte order: little or big")
    if path.stat().st_size % 2:
        raise ValueError("it has an odd number of bytes, so it is not raw FP16")
    return np.memmap(path, "<f2" if byte_order == "little" else ">f2", "r")
