"""The engine and the profiler for Qualcomm's NPU (the HTP), through the QNN execution provider."""

from __future__ import annotations

import csv
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import onnxruntime_qnn
from numpy.typing import NDArray

from device_agents.cache import hash_file
from device_agents.processes.errors import UnsupportedError, WorkerError
from device_agents.runtimes.onnxruntime.messages import QnnOptions, QnnPlacement
from device_agents.runtimes.onnxruntime.package import onnxruntime
from device_agents.runtimes.onnxruntime.profiler import KernelEvent, SessionProfiler
from device_agents.runtimes.onnxruntime.session import SessionEngine

_PROVIDER = "QNNExecutionProvider"
_CYCLES_FILE = "qnn.csv"

onnxruntime.register_execution_provider_library(_PROVIDER, onnxruntime_qnn.get_library_path())


class QnnEngine(SessionEngine):
    """The first load compiles the model and saves its context. Later loads read that context."""

    def set_inputs(self, inputs: Sequence[NDArray[Any]]) -> None:
        if (shapes := [array.shape for array in inputs]) != self._input_shapes:  # the NPU has only static shapes
            self._input_shapes = shapes
            self.session = self._create_session()
        super().set_inputs(inputs)

    def get_placement(self) -> QnnPlacement:
        partitions = self.session.get_provider_graph_assignment_info()
        return {
            "npu_partitions": [
                [node.op_type for node in partition.get_nodes()]
                for partition in partitions
                if partition.ep_name == _PROVIDER
            ],
            "cpu_nodes": [
                node.op_type
                for partition in partitions
                if partition.ep_name != _PROVIDER
                for node in partition.get_nodes()
            ],
            "vendor": _find_npu().ep_vendor,
            "provider_version": onnxruntime_qnn.__version__,
            "qnn_version": onnxruntime_qnn.build_and_package_info.qnn_version,
            "library_hash": hash_file(Path(onnxruntime_qnn.get_qnn_htp_path())),
        }

    def _create_session(self) -> Any:
        options = self._create_session_options()
        if self._profile_directory:
            return self._load_model(self._model, options)
        key = self._model, self._input_shapes, onnxruntime.__version__, onnxruntime_qnn.__version__
        context_path = Path(self._options["cache_directory"], f"{hashlib.sha256(repr(key).encode()).hexdigest()}.onnx")
        if context_path.exists():
            return self._load_model(str(context_path), options)
        partial_path = context_path.with_suffix(".partial.onnx")
        partial_path.parent.mkdir(parents=True, exist_ok=True)
        partial_path.unlink(missing_ok=True)
        options.add_session_config_entry("ep.context_enable", "1")
        options.add_session_config_entry("ep.context_embed_mode", "1")
        options.add_session_config_entry("ep.context_file_path", str(partial_path))
        session = self._load_model(self._model, options)
        partial_path.replace(context_path)
        return session

    def _create_session_options(self) -> Any:
        qnn_options, options = cast(QnnOptions, self._options), super()._create_session_options()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for names, shape in zip(qnn_options["dimension_names"], self._input_shapes):
            for name, size in zip(names, shape):
                if name:
                    options.add_free_dimension_override_by_name(name, size)
        provider_options = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **qnn_options["provider_options"]}
        if self._profile_directory:
            provider_options["profiling_level"] = "detailed"
            provider_options["profiling_file_path"] = f"{self._profile_directory}/{_CYCLES_FILE}"
        options.add_provider_for_devices([_find_npu()], provider_options)
        return options

    def _load_model(self, model: str | bytes, options: Any) -> Any:
        # Without `enable_fallback`, an error of the provider would recreate the session on the CPU.
        session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
        # A provider that fails to start reports no error: it takes no node.
        if all(partition.ep_name != _PROVIDER for partition in session.get_provider_graph_assignment_info()):
            raise WorkerError("the NPU took no operator, so all would have run on the CPU")
        return session


class QnnProfiler(SessionProfiler):
    """Replaces each NPU partition with its nodes, and divides its time among them in proportion to their cycles."""

    engine_class = QnnEngine

    def read_inferences(self) -> list[list[KernelEvent]]:
        inferences = super().read_inferences()
        executions = _read_node_cycles(Path(self.directory, _CYCLES_FILE))
        return [[part for event in events for part in _split_partition(event, executions)] for events in inferences]


def _find_npu() -> Any:
    """Return the provider's NPU device. On x86-64, it lists the emulator as a CPU device."""
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]
    if not devices:
        raise UnsupportedError("the QNN execution provider finds no NPU on this device")
    return max(devices, key=lambda device: device.device.type == onnxruntime.OrtHardwareDeviceType.NPU)


def _read_node_cycles(path: Path) -> Iterator[list[tuple[str, int]]]:
    """Yield the name and the cycles of each node, once for each execution of a partition."""
    nodes: list[tuple[str, int]] = []
    with path.open(newline="", encoding="utf-8") as file:
        # The last column is not quoted, so a comma in a node's name splits it.
        for _, message, value, unit, _, level, *identifier in csv.reader(file, quoting=csv.QUOTE_NONE):
            if (message, unit) == ("NODE", "CYCLES"):
                nodes.append((re.sub(r"[: ]OpId_\d+ \(cycles\)$", "", ",".join(identifier)), int(value)))
            elif (message, level) == ("EXECUTE", "ROOT") and nodes:
                yield nodes
                nodes = []


def _split_partition(event: KernelEvent, executions: Iterator[list[tuple[str, int]]]) -> list[KernelEvent]:
    nodes = next(executions, []) if event.provider == _PROVIDER else []
    total_cycles = sum(cycles for _, cycles in nodes) or 1
    return [
        KernelEvent(name, None, _PROVIDER, round(event.duration_us * cycles / total_cycles), [], cycles)
        for name, cycles in nodes
    ] or [event]
