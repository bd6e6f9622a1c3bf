"""Stream samples from an .npz or .npy file, without unpickling and without loading the whole file."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from harness.config.inputs import Preprocess
from harness.datasets.source import SampleColumn, check_sample_count, hash_file
from harness.errors import UserError
from harness.models.format_detection import reject_pointer_file
from harness.models.graph import Array, Shape, Tensor
from harness.models.shapes import MAX_INPUT_BYTES

ARRAY_SUFFIXES = {".npz", ".npy"}
LABEL_NAMES = ("labels", "label", "targets", "y")
MAX_LOADED_BYTES = 2**30  # for arrays that cannot be streamed: labels, and arrays in Fortran order
_READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, SyntaxError, TypeError)
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


@dataclass(frozen=True)
class ArrayHeader:
    member: str | None  # its name in the archive
    shape: Shape
    is_fortran_order: bool
    dtype: np.dtype[Any]


class ArraySource:
    """A data set in a NumPy file, with samples on the first axis of each array."""

    files: list[str] | None = None

    def __init__(self, path: Path, allow_single_sample: bool = False) -> None:
        """With `allow_single_sample`, an array that is no larger than its input is one sample with no sample axis."""
        self.path, self._allow_single_sample = path, allow_single_sample
        with self._convert_errors():
            reject_pointer_file(path)
            members: list[str | None] = [None]
            if path.suffix.lower() == ".npz":
                with zipfile.ZipFile(path) as archive:
                    members = [name for name in archive.namelist() if name.endswith(".npy")]
        self._headers = {(member or "inputs").removesuffix(".npy"): self._load_header(member) for member in members}
        self._label_name = next((n for key in LABEL_NAMES for n in self._headers if n.lower() == key), None)
        if len(self._headers) == 1 or allow_single_sample:
            self._label_name = self._label_name if len(self._headers) > 1 and self._label_name != "y" else None
        if not self._headers:
            raise UserError(f"{path} holds no arrays.")
        self.labels = self._load_array(self._headers[self._label_name]) if self._label_name else None
        samples = self._find_header("inputs") or next(
            h for name, h in self._headers.items() if name != self._label_name
        )
        self.count = 1 if allow_single_sample else samples.shape[0] if samples.shape else 0
        check_sample_count(path, self.count)
        if not self.count:
            raise UserError(f"{path} holds no samples. The first axis of each array counts them.")
        if self.labels is not None and not allow_single_sample and self.labels.shape[:1] != (self.count,):
            raise UserError(f"{path} holds {self.count:,} samples and {len(np.atleast_1d(self.labels)):,} labels.")

    def compute_digest(self) -> str:
        return hash_file(self.path)

    def get_columns(self, inputs: list[Tensor], shapes: list[Shape], preprocess: Preprocess) -> list[SampleColumn]:
        columns = []
        for tensor, input_shape in zip(inputs, shapes, strict=True):
            header = self._get_input_header(tensor, is_only_input=len(inputs) == 1)
            shape = (
                (1, *header.shape)
                if self._allow_single_sample and _is_one_sample(header.shape, input_shape)
                else header.shape
            )
            if not shape or not shape[0] or (not self._allow_single_sample and shape[0] != self.count):
                raise UserError(f"{self.path}: {tensor.name!r} has the shape {shape}, not {self.count:,} samples.")
            if not 0 < math.prod(shape[1:]) * header.dtype.itemsize <= 2 * MAX_INPUT_BYTES:
                raise UserError(f"{self.path}: samples of the shape {shape[1:]} are empty or too large for any input.")
            columns.append(SampleColumn(shape[1:], header.dtype, partial(self._iter_samples, header, shape), shape[0]))
        return columns

    def _find_header(self, name: str) -> ArrayHeader | None:
        return self._headers.get(name) or next((h for n, h in self._headers.items() if n.lower() == name.lower()), None)

    def _get_input_header(self, tensor: Tensor, is_only_input: bool) -> ArrayHeader:
        header = self._find_header(tensor.name)
        if is_only_input and not header:
            others = [header for name, header in self._headers.items() if name != self._label_name]
            header = others[0] if len(others) == 1 else self._find_header("inputs")
        if not header:
            hint = "`inputs`" if is_only_input else "each array after its input"
            array_names = ", ".join(self._headers)
            raise UserError(f"{self.path} has no array for input {tensor.name!r}; it holds {array_names}. Name {hint}.")
        return header

    def _load_header(self, member: str | None) -> ArrayHeader:
        with self._open_member(member) as file:
            header = ArrayHeader(member, *_read_header(file))
        if header.dtype.kind not in "biufcSU" or min(header.shape, default=0) < 0:
            raise UserError(
                f"{self.path}: {member or 'the array'} holds Python objects or records, which are never loaded "
                "because they can run code. Save plain arrays of numbers."
            )
        return header

    def _load_array(self, header: ArrayHeader) -> Array:
        if math.prod(header.shape) * header.dtype.itemsize > MAX_LOADED_BYTES:
            raise UserError(
                f"{self.path}: labels and Fortran-ordered arrays are limited to {MAX_LOADED_BYTES >> 30} GiB."
            )
        with self._open_member(header.member) as file:
            return npy.read_array(file, allow_pickle=False)

    def _iter_samples(self, header: ArrayHeader, shape: Shape) -> Iterator[Array]:
        if header.is_fortran_order:
            yield from map(np.asarray, self._load_array(header).reshape(shape))
            return
        size = math.prod(shape[1:]) * header.dtype.itemsize
        with self._open_member(header.member) as file:
            _read_header(file)
            for _ in range(shape[0]):
                if len(data := file.read(size)) < size:
                    raise EOFError("unexpected end of file")
                yield np.frombuffer(data, header.dtype).reshape(shape[1:])

    @contextmanager
    def _open_member(self, member: str | None) -> Iterator[IO[bytes]]:
        with self._convert_errors():
            if member is None:
                with self.path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(member) as entry:
                    yield entry

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (*_READ_ERRORS, *_CORRUPTION_ERRORS) as error:
            raise UserError(f"{self.path} is not a valid NumPy {self.path.suffix} file: {error}.") from None


def _read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    return npy.read_array_header_1_0(file) if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0(file)


def _is_one_sample(array_shape: Shape, input_shape: Shape) -> bool:
    if -1 in input_shape:
        return len(array_shape) < len(input_shape) or len(array_shape) == len(input_shape) == 1
    return math.prod(array_shape) <= math.prod(input_shape)
