"""The engine and the profiler for LiteRT's GPU accelerator, which runs on Vulkan through WebGPU."""

from __future__ import annotations

import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from device_agents.processes.errors import UnsupportedError, WorkerError
from device_agents.rpc.messages import EngineSpec
from device_agents.runtimes.base import InferenceEngine, OperatorTimes
from device_agents.runtimes.litert import package
from device_agents.runtimes.litert.c_api import CPU, GPU, LiteRtCApi, LiteRtError
from device_agents.runtimes.litert.compiled_model import CompiledModel, UnsupportedModelError
from device_agents.runtimes.litert.messages import GpuOptions, GpuPlacement
from device_agents.runtimes.litert.profiler import BUILTIN_KERNELS, PROFILING_SETTINGS, CompiledModelProfiler

MIN_LITERT_VERSION = (2, 5)

_PRECISION_DEFAULT, _PRECISION_FP32 = 0, 2
_TRANSFER_RUNS = 15
_PARTITION_NODE = "LITERT_WEBGPU"
_CPU_SETTINGS = {"xnnpack": "num_threads = 1"}
# XNNPACK's events do not identify their nodes, and cannot be told from the GPU's.
_PROFILING_SETTINGS = {**PROFILING_SETTINGS, "xnnpack": BUILTIN_KERNELS}
_ADAPTER_LOG_LINE = re.compile(r"Selected adapter: (.*), arch=.*adapterType=(.*)")
_ERROR_LOG_LINE = re.compile(r"^(?:ERROR: (?:\[\S+\] )?|E\d{4} .*?\] )(\w.*)", re.MULTILINE)  # LiteRT and Abseil

if package.has_c_api(MIN_LITERT_VERSION):
    LiteRtCApi().load_gpu_accelerator()  # once, in the fork server. It creates no GPU state.


class GpuEngine(InferenceEngine):
    def __init__(self, spec: EngineSpec, model: str | bytes, input_shapes: Sequence[Sequence[int]]) -> None:
        self._options, self._source = cast(GpuOptions, spec["options"]), model
        self._context = _GpuContext(spec)
        self._load_model(input_shapes)

    def __del__(self) -> None:
        if "_model" in vars(self):  # a stateful model is reloaded for every sample, and gc is disabled
            self._model.close()
            self._context.close()

    @staticmethod
    def get_runtime_version() -> str:
        return package.get_runtime_version()

    def set_inputs(self, inputs: Sequence[NDArray[Any]]) -> None:
        if (shapes := [array.shape for array in inputs]) != self._input_shapes:
            previous_model = self._model
            self._load_model(shapes)
            previous_model.close()
        self._inputs = inputs
        self._model.write_inputs(inputs)

    def invoke(self) -> None:
        try:
            self._model.submit()
        except LiteRtError as error:
            with _capture_stderr() as read_log:  # only the log has the cause, and capturing it is too slow to time
                with suppress(LiteRtError):
                    self._model.submit()
                cause = _extract_errors(read_log()) or error
            raise WorkerError(f"the inference failed on the GPU: {cause}") from None
        self._model.read_outputs(self._outputs)

    def get_outputs(self) -> list[NDArray[Any]]:
        return [array.copy() for array in self._outputs]

    def reset_state(self) -> None:
        """The C API loads no model that has variable tensors."""

    def get_placement(self) -> GpuPlacement:
        # The last inference has finished, so reading its outputs again times the transfer alone.
        output_transfer_ms = _measure_median_ms(lambda: self._model.read_outputs(self._outputs))
        input_transfer_ms = _measure_median_ms(lambda: self._model.write_inputs(self._inputs))
        gpu_count, total_count = self._model.count_delegated_nodes(GPU)
        cpu_nodes, partition_count = ([], 1) if gpu_count == total_count else self._find_cpu_nodes()
        return {
            "adapter": self._context.adapter,
            "is_software": self._context.is_software,
            "computes_in_fp16": self._detect_fp16_arithmetic(),
            "cpu_nodes": cpu_nodes,
            "partition_count": partition_count,
            "input_transfer_ms": input_transfer_ms,
            "output_transfer_ms": output_transfer_ms,
        }

    def _load_model(self, input_shapes: Sequence[Sequence[int]]) -> None:
        self._input_shapes = [tuple(shape) for shape in input_shapes]
        self._model = self._context.compile_signature(self._source, input_shapes, _CPU_SETTINGS)
        self._outputs = self._model.create_output_arrays()

    def _find_cpu_nodes(self) -> tuple[list[int], int]:
        """Return the nodes that run on the CPU, and the number of GPU partitions. Only the profiler reports them."""
        model = self._context.compile_signature(self._source, self._input_shapes, _PROFILING_SETTINGS)
        profiler = CompiledModelProfiler(self._context.api, model, self._options["subgraph"], self._inputs)
        model.close()
        nodes = [(name, node) for name, node in profiler.get_operator_times().operators if node is not None]
        cpu_nodes = [node for name, node in nodes if name != _PARTITION_NODE]
        return cpu_nodes, len(nodes) - len(cpu_nodes)

    def _detect_fp16_arithmetic(self) -> bool:
        """Double a value that FP16 rounds. A model's own outputs may be quantized, or have no reference."""
        values = np.full((1, 4), 1 + 2**-13, np.float32)
        model = self._context.compile_model(self._options["doubling_model"], None, {})
        model.allocate_buffers([values.shape])
        outputs = model.create_output_arrays()
        model.write_inputs([values])
        model.submit()
        model.read_outputs(outputs)
        model.close()
        return not np.array_equal(outputs[0], 2 * values)


class GpuProfiler(CompiledModelProfiler):
    """Reports each GPU kernel, and each node on the CPU."""

    def __init__(self, spec: EngineSpec, model_path: str, inputs: Sequence[NDArray[Any]]) -> None:
        context = _GpuContext(spec)
        model = context.compile_signature(model_path, [array.shape for array in inputs], _PROFILING_SETTINGS)
        super().__init__(context.api, model, spec["options"]["subgraph"], inputs)

    def get_operator_times(self) -> OperatorTimes:
        """Omit the partitions' own nodes. Their time is that of the profiler, which runs each kernel many times."""
        times = super().get_operator_times()
        indices = [index for index, (name, _) in enumerate(times.operators) if name != _PARTITION_NODE]
        return OperatorTimes(
            [times.operators[index] for index in indices],
            [[row[index] for index in indices] for row in times.durations_us],
        )


class _GpuContext:
    """A LiteRT environment, and the adapter that it selected when it compiled its first model."""

    def __init__(self, spec: EngineSpec) -> None:
        self._options = cast(GpuOptions, spec["options"])
        package.require_c_api(MIN_LITERT_VERSION, "supported GPU accelerator")
        self.api = LiteRtCApi()
        self._environment = self.api.get("CreateEnvironment", 0, None)
        self.adapter, self.is_software = "", False

    def compile_signature(
        self, model: str | bytes, input_shapes: Sequence[Sequence[int]], settings: Mapping[str, str]
    ) -> CompiledModel:
        """Compile the workload's signature and allocate its buffers."""
        options = self._options
        compiled = self.compile_model(model, options["signature"], settings)
        compiled.allocate_buffers(input_shapes, options["input_names"], options["output_names"])
        return compiled

    def compile_model(self, model: str | bytes, signature: str | None, settings: Mapping[str, str]) -> CompiledModel:
        """Raises WorkerError unless at least one operator is on an adapter that the options allow."""
        precision = _PRECISION_FP32 if self._options["enforce_fp32"] else _PRECISION_DEFAULT
        settings = {**settings, "gpu_options": f"precision = {precision}"}
        try:
            with _capture_stderr() as read_log:
                try:
                    compiled = CompiledModel(self.api, self._environment, model, signature, GPU | CPU, settings)
                finally:
                    log = read_log()
                    self._check_adapter(log)
        except (LiteRtError, UnsupportedModelError) as error:
            cause = _extract_errors(log) if isinstance(error, LiteRtError) else ""
            raise WorkerError(f"LiteRT cannot compile the model for the GPU: {cause or error}") from None
        if not compiled.count_delegated_nodes(GPU)[0]:
            raise WorkerError("the GPU took no operator, so all would have run on the CPU")
        if not self.adapter:
            raise WorkerError("LiteRT did not report which adapter it selected")
        return compiled

    def close(self) -> None:
        self.api.library.LiteRtDestroyEnvironment(self._environment)

    def _check_adapter(self, log: str) -> None:
        """LiteRT reports the adapter only in its log."""
        if "No adapters found" in log:
            raise UnsupportedError(f"LiteRT accepts none of the Vulkan adapters. {self._options['driver_remedy']}")
        if selected := _ADAPTER_LOG_LINE.search(log):
            self.adapter, self.is_software = selected[1], "Software" in selected[2]
        if self.is_software and not self._options["allow_emulation"]:
            raise UnsupportedError(
                f"LiteRT selected the software adapter {self.adapter}. {self._options['driver_remedy']}"
            )


@contextmanager
def _capture_stderr() -> Iterator[Callable[[], str]]:
    """Redirect file descriptor 2 to a file, and yield a function that returns what has been written to it."""
    with tempfile.TemporaryFile() as file:
        saved, log = os.dup(2), file.fileno()
        os.dup2(log, 2)
        try:
            yield lambda: os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _extract_errors(log: str) -> str:
    return " ".join(dict.fromkeys(_ERROR_LOG_LINE.findall(log)))


def _measure_median_ms(function: Callable[[], object]) -> float:
    durations_ns = []
    for _ in range(_TRANSFER_RUNS):
        start = time.perf_counter_ns()
        function()
        durations_ns.append(time.perf_counter_ns() - start)
    return statistics.median(durations_ns) / 1e6
