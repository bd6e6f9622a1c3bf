"""Computes a model's outputs for a data set on a device, and streams them back to the host."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from device_agents.rpc import arrays, protocol
from device_agents.rpc.messages import EvaluationRequest, LookupTable, PackedArray
from harness.datasets.benchmark_inputs import read_inputs
from harness.datasets.dataset import Dataset
from harness.datasets.input_pipeline import InputPipeline
from harness.errors import CaseError
from harness.host_cache import get_or_build_entry
from harness.measurement.sampling_config import DEFAULT_TIMEOUT_S
from harness.measurement.workload import Workload, deploy_workload, get_workload_environment
from harness.models.graph import Array, Signature
from harness.models.shapes import compute_sample_bytes, with_static_shape
from harness.progress import Progress

if TYPE_CHECKING:
    from harness.devices.session import Session

MESSAGE_BYTES = 2**21  # several messages are in flight, so that transfer and inference overlap
MAX_INFERENCES_PER_MESSAGE = 64
BATCH_TIMEOUT_S = 600
CACHE_VERSION = 4  # part of the cache key: increment it when the same model and data give different results


@dataclass(frozen=True)
class OutputBatch:
    count: int
    outputs: list[Array]  # with the samples along the first axis


def resolve_input_shapes(workload: Workload) -> Signature:
    """Return the signature of `workload` with the input shapes that are used for timing."""
    timing_inputs = zip(workload.signature.inputs, read_inputs(workload.inputs), strict=True)
    return replace(
        workload.signature, inputs=[with_static_shape(tensor, samples.shape[1:]) for tensor, samples in timing_inputs]
    )


@dataclass(frozen=True)
class DatasetEvaluation:
    """One workload on one data set and one device."""

    session: Session
    workload: Workload
    data: Dataset
    count: int  # the number of samples to use, from the start of the data set
    label: str
    progress: Progress
    backend_identity: tuple[str, ...] = ()  # the delegate's hash, the accelerator and its driver, where they apply

    @cached_property
    def key(self) -> str:
        """A hash of everything that determines the outputs. Threads and cores affect only the speed."""
        workload, device = self.workload, self.session.device
        environment, delegate = get_workload_environment(self.session, workload), device.backends.get(workload.backend)
        parts = [
            *(CACHE_VERSION, workload.model.blob.hash, workload.signature.name, [feed.shape for feed in self._feeds]),
            *(self.data.hash, self.count, environment.runtime, workload.backend, device.name, self.session.facts),
            *(delegate and delegate.model_dump(), self.backend_identity),
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _feeds(self) -> list[InputPipeline]:
        return self.data.create_pipelines(resolve_input_shapes(self.workload))

    def iterate_outputs(self, *, use_cache: bool) -> Iterator[OutputBatch]:
        """Return the dequantized outputs. With `use_cache`, they are stored in and read from the host cache."""
        if not use_cache:
            return self._decode_batches(self._run_on_device())
        entry = get_or_build_entry("outputs", self.key, self._write_cache_entry)
        return self._decode_batches(_read_cached_groups((entry / "outputs.bin").open("rb")))

    def _write_cache_entry(self, directory: Path) -> None:
        with (directory / "outputs.bin").open("wb") as file:
            for group in self._run_on_device():
                file.write(protocol.encode_message(group))

    def _decode_batches(self, groups: Iterator[list[PackedArray]]) -> Iterator[OutputBatch]:
        remaining, batch_size = self.count, self._feeds[0].batch_size
        for group in groups:
            outputs = [arrays.unpack_array(packed) for packed in group]
            inference_count = len(outputs[0])
            count = min(inference_count * batch_size, remaining)
            remaining -= count
            tensors = self.workload.signature.outputs
            yield OutputBatch(
                count,
                [
                    tensor.dequantize(_flatten_batches(output, batch_size)[:count])
                    for tensor, output in zip(tensors, outputs, strict=True)
                ],
            )

    def _run_on_device(self) -> Iterator[list[PackedArray]]:
        deployed = deploy_workload(self.session, self.workload)
        tables = [
            None
            if feed.lookup_table is None
            else LookupTable(values=arrays.pack_array(feed.lookup_table), axis=feed.channel_axis)
            for feed in self._feeds
        ]
        sample_count = 0
        for group in self.session.evaluate_batches(
            deployed.job, tables, self._build_requests(), load_timeout=DEFAULT_TIMEOUT_S, batch_timeout=BATCH_TIMEOUT_S
        ):
            sample_count += group[0]["shape"][0] * self._feeds[0].batch_size
            text = f"{self.label}: accuracy, sample {min(sample_count, self.count):,} of {self.count:,}"
            self.progress.status(self.session.device.name, text)
            yield group

    def _build_requests(self) -> Iterator[EvaluationRequest]:
        columns = [
            feed.iter_raw_batches()
            if feed.lookup_table is not None
            else map(feed.convert_to_input, feed.iter_raw_batches())
            for feed in self._feeds
        ]
        inferences = islice(zip(*columns, strict=True), -(-self.count // self._feeds[0].batch_size))
        output_bytes = compute_sample_bytes(self.workload.signature.outputs)
        for first in inferences:
            size = max(output_bytes, sum(values.nbytes for values in first), 1)
            chunk = [first, *islice(inferences, max(0, min(MAX_INFERENCES_PER_MESSAGE, MESSAGE_BYTES // size) - 1))]
            inputs = [arrays.pack_array(np.array(column)) for column in zip(*chunk, strict=True)]
            yield {"inputs": inputs, "inference_count": len(chunk)}


def _read_cached_groups(file: IO[bytes]) -> Iterator[list[PackedArray]]:
    with file, suppress(EOFError):
        while True:
            yield protocol.read_message(file.read)


def _flatten_batches(output: Array, batch_size: int) -> Array:
    """Reshape `output` from (inferences, batch, ...) to (samples, ...)."""
    if output.shape[1:2] == (batch_size,):
        return output.reshape(len(output) * batch_size, *output.shape[2:])
    if batch_size > 1:
        raise CaseError(
            f"an output of the shape {output.shape[1:]} has no row for each of a batch's {batch_size} samples"
        )
    return output
