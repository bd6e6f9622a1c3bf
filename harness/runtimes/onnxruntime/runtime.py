"""The `Runtime` for .onnx models."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from device_agents.rpc import arrays
from device_agents.rpc.messages import ProfileEvent, SmokeTest
from device_agents.runtimes.onnxruntime.messages import SessionOptions
from harness.blobs import Blob
from harness.config.backends import DEFAULT_BACKEND
from harness.errors import CaseSkippedError
from harness.models.graph import ModelFile
from harness.records.operator import Operator
from harness.runtimes.base import Backend, BackendContext, Runtime
from harness.runtimes.onnxruntime import bundle, model_files
from harness.runtimes.onnxruntime.cpu_backends import CPU_ENGINE, CpuBackend, UnoptimizedCpuBackend
from harness.runtimes.onnxruntime.operator_profile import build_operator_profile
from harness.runtimes.onnxruntime.qnn_backend import QnnBackend
from harness.runtimes.onnxruntime.releases import CPU_CATALOG, QNN_CATALOG
from harness.runtimes.onnxruntime.smoke_test_model import build_smoke_test_model
from harness.runtimes.releases import ReleaseCatalog

NPU_BACKEND = "npu"
BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "cpu-plain": UnoptimizedCpuBackend, NPU_BACKEND: QnnBackend}

# The format has no magic number. A file starts with `ir_version`, and the tag of a later field of `ModelProto`.
_HEADER_PATTERN = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a]")
_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
_MAX_ERROR_CHARACTERS = 600


class OnnxRuntime(Runtime):
    name, format_name, suffix = "onnxruntime", "ONNX", ".onnx"
    catalogs = (CPU_CATALOG, QNN_CATALOG)
    selection_operators = ("NON_MAX_SUPPRESSION", "ARG_MAX", "ARG_MIN", "TOPK", "Hardmax")

    def recognizes_model(self, header: bytes) -> bool:
        return bool(_HEADER_PATTERN.match(header)) or header.startswith(bundle.MAGIC)

    def read_model_files(self, path: Path) -> Blob:
        return model_files.read_model_files(path)

    def list_data_files(self, path: Path) -> list[Path]:
        return model_files.list_data_files(path)

    def get_catalog(self, backend: str) -> ReleaseCatalog:
        return QNN_CATALOG if backend == NPU_BACKEND else CPU_CATALOG

    def install_host_packages(self) -> list[str]:
        return [str(model_files.install_host_packages())]

    def parse_model(self, blob: Blob, name: str) -> ModelFile:
        return model_files.parse_model(blob, name)

    def create_backend(self, context: BackendContext) -> Backend:
        if context.name in context.device.backends:
            raise CaseSkippedError(f"the inventory's backend {context.name!r} is a delegate, which cannot run ONNX")
        if context.name not in BACKENDS:
            raise CaseSkippedError(f"ONNX models have no backend {context.name!r}, only {', '.join(BACKENDS)}")
        return BACKENDS[context.name](context)

    def build_smoke_test(self) -> SmokeTest:
        values = np.arange(8, dtype=np.float32).reshape(2, 4)
        options = SessionOptions(input_names=["x"], output_names=["y"], optimize_graph=True, cache_directory="")
        return {
            "engine": {"name": CPU_ENGINE, "backend": DEFAULT_BACKEND, "threads": 1, "options": options},
            "model": build_smoke_test_model(),
            "inputs": [arrays.pack_array(values)],
            "expected_outputs": [arrays.pack_array(values + values)],
        }

    def attribute_events(self, context: BackendContext, events: Sequence[ProfileEvent]) -> list[Operator]:
        operators = context.model.get_operators()
        return build_operator_profile(context.device.name, operators, events, is_npu=context.name == NPU_BACKEND)

    def explain_error(self, message: str, model: ModelFile, version: str | None) -> str:
        if limit := re.search(r"model IR version: (\d+)|Opset (\d+) is under development", message):
            feature = f"IR version {limit[1]}" if limit[1] else f"opset {limit[2]}"
            return f"the runtime is too old: {version} lacks {feature}. Choose a newer one with --runtime."
        if custom := re.search(r"(\S+)\(-?\d+\) is not a registered function/op", message):
            return f"needs the custom operator {custom[1]}, which {version} lacks."
        cause = re.sub(r"^\w+: \[ONNXRuntimeError\] : \d+ : \w+ : (Load model from \S+ failed:)?", "", message)
        return " ".join(cause.split())[:_MAX_ERROR_CHARACTERS]

    def is_deterministic(self, model: ModelFile) -> bool:
        return not any(op.op.startswith(_RANDOM_OPERATORS) for graph in model.subgraphs for op in graph.operators)
