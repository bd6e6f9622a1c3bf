"""The server side of the quantizer process, which converts and runs every derived or audited model."""

import gc
import shutil
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from device_agents.rpc import arrays
from device_agents.rpc.messages import PackedArray
from device_agents.runtimes.litert.interpreter import InterpreterEngine
from harness.models.graph import Array, ModelFile
from harness.models.layers import NodeId, Ranges, filter_float_tensors, iter_float_layers
from harness.quantization.compared_outputs import is_runnable_on_host, with_compared_outputs
from harness.quantization.litert.associated_files import copy_associated_files
from harness.quantization.litert.converter import convert_tree
from harness.quantization.litert.instrumentation import duplicate_layers, expose_tensors
from harness.quantization.litert.recipes import is_supported
from harness.quantization.mapped_files import LARGE_MODEL_BYTES, MappedBlob, release_pages
from harness.records.layer import Fp16Verdict
from harness.runtimes.litert.editor import copy_tree, serialize_tree, unpack_model
from harness.runtimes.litert.engine_spec import build_interpreter_spec
from harness.runtimes.litert.parser import parse_model
from harness.stats.quantization_error import ChannelErrorAccumulator, ErrorAccumulator, ErrorColumns, RangeTracker

VALUES_PER_SAMPLE = 4096  # sampled from each activation to estimate its rounding error


class _Runner:
    """Runs the model at `path`, and reads the tensors with the indices `observed[signature]` as real values."""

    _loaded: tuple[_Runner, int, InterpreterEngine] | None = None  # one for all, since each holds packed weights

    def __init__(self, path: Path, model: ModelFile, observed: list[list[int]]) -> None:
        self.path, self._model, self.observed = path, model, observed

    @classmethod
    def for_signatures(cls, path: Path, model: ModelFile) -> _Runner:
        """Return a runner that reads each signature's own outputs."""
        return cls(path, model, [[tensor.index for tensor in signature.outputs] for signature in model.signatures])

    @classmethod
    def unload_engine(cls) -> None:
        cls._loaded = None

    def run(self, signature_index: int, sample: list[PackedArray]) -> list[Array]:
        signature = self._model.signatures[signature_index]
        outputs = [self._model.subgraphs[signature.subgraph].tensors[i] for i in self.observed[signature_index]]
        inputs = [t.quantize(arrays.unpack_array(array)) for t, array in zip(signature.inputs, sample, strict=True)]
        if not _Runner._loaded or _Runner._loaded[:2] != (self, signature_index):
            self.unload_engine()
            # XNNPACK keeps a packed copy of the weights. Variants use it regardless, as they will on a device.
            use_xnnpack = self._model.precision != "fp32" or self._model.blob.size < LARGE_MODEL_BYTES
            spec = build_interpreter_spec(self._model, signature, use_xnnpack=use_xnnpack, outputs=outputs)
            engine = InterpreterEngine(spec, str(self.path), [array.shape for array in inputs])
            _Runner._loaded = self, signature_index, engine
        engine = _Runner._loaded[2]
        try:
            engine.reset_state()
            engine.set_inputs(inputs)
            engine.invoke()
        except BaseException:
            self.unload_engine()  # its state is undefined
            raise
        return [tensor.dequantize(array) for tensor, array in zip(outputs, engine.get_outputs(), strict=True)]


class QuantizerWorker:
    """Implements the calls of `QuantizerClient`. `signature` is an index in `ModelFile.signatures`.

    The model at `path` is only ever mapped. Rewritten models are files in `directory`.
    """

    def __init__(self, path: str, name: str, directory: str) -> None:
        gc.set_threshold(100_000)  # a large graph is millions of objects without cycles
        self._path, self._directory = Path(path), Path(directory)
        self._model = parse_model(MappedBlob.from_path(self._path), name)
        self._tree = copy_tree(unpack_model(self._model))
        for code in self._tree.operatorCodes:
            code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)  # older files set only the second
        for graph, description in zip(self._tree.subgraphs, self._model.subgraphs, strict=True):
            for tensor in description.tensors:
                if tensor.dtype == "float32":  # some converters leave an empty one, or a stray scale
                    graph.tensors[tensor.index].quantization = None
            for activation in (tensor for tensor in graph.tensors if self._tree.buffers[tensor.buffer].data is None):
                # Converters give it an empty buffer. The library rejects a copy that shares one, except buffer 0.
                activation.buffer = 0
        self._compared = [
            [tensor.index for tensor in with_compared_outputs(self._model, signature).outputs]
            for signature in self._model.signatures
        ]
        self._signature_runners = {False: _Runner.for_signatures(self._path, self._model)}  # by `converted`
        self._range_trackers: dict[NodeId, RangeTracker] = defaultdict(RangeTracker)
        self._error_accumulators: dict[NodeId, ErrorAccumulator] = {}

    def _write_model(self, tree: Any, name: str) -> tuple[Path, ModelFile]:
        _Runner.unload_engine()
        path = self._directory / name
        path.unlink(missing_ok=True)  # it may still be mapped
        with path.open("wb") as file:
            for chunk in serialize_tree(tree):
                file.write(chunk)
                release_pages(self._model)
        model = parse_model(MappedBlob.from_path(path), self._model.name)
        release_pages(model)
        return path, model

    def _create_runner(
        self, tree: Any, observed: list[list[int]], name: str, written: tuple[Path, ModelFile] | None
    ) -> _Runner:
        """Return a runner of `tree`. `written` is its file, which is used if it needs no instrumentation."""
        tensors = [
            NodeId(s.subgraph, index)
            for s, indices in zip(self._model.signatures, observed, strict=True)
            for index in indices
        ]
        is_runnable = all(
            is_runnable_on_host(self._model, op)
            for graph in self._model.subgraphs
            for op in graph.operators
            if op.custom
        )
        if not (
            written and is_runnable and all(index in tree.subgraphs[subgraph].outputs for subgraph, index in tensors)
        ):
            written = self._write_model(expose_tensors(tree, tensors), name)
        return _Runner(*written, observed)

    @cached_property
    def _reference(self) -> _Runner:
        return self._create_runner(self._tree, self._compared, "reference", (self._path, self._model))

    @cached_property
    def _observer(self) -> _Runner:
        """A runner that reads every float activation that the host can compute."""
        observed = []
        for signature in self._model.signatures:
            operators = expose_tensors(self._tree, ()).subgraphs[signature.subgraph].operators
            tensors = self._model.subgraphs[signature.subgraph].tensors
            computed = [tensors[index] for op in operators for index in op.outputs if index >= 0]
            observed.append([tensor.index for tensor in filter_float_tensors(*signature.inputs, *computed)])
        return self._create_runner(self._tree, observed, "observer", None)

    def _compute_activations(self, runner: _Runner, signature: int, sample: list[PackedArray]) -> dict[NodeId, Array]:
        subgraph = self._model.signatures[signature].subgraph
        tensors = [NodeId(subgraph, index) for index in runner.observed[signature]]
        return dict(zip(tensors, runner.run(signature, sample), strict=True))

    def track_ranges(self, signature: int, sample: list[PackedArray]) -> None:
        """Track exact minima and maxima. The quantizer's own moving average would depend on the sample order."""
        for node_id, values in self._compute_activations(self._observer, signature, sample).items():
            self._range_trackers[node_id].add_values(values)

    def get_ranges(self) -> list[tuple[NodeId, tuple[float, float]]]:
        """Return the range of each activation that was computed, and was always finite."""
        _Runner.unload_engine()
        trackers = self._range_trackers.items()
        return [(node_id, tracker.range) for node_id, tracker in trackers if tracker.range and tracker.is_finite]

    def accumulate_errors(self, signature: int, sample: list[PackedArray]) -> None:
        self._error_accumulators = self._error_accumulators or {
            node_id: ErrorAccumulator(tracker) for node_id, tracker in self._range_trackers.items()
        }
        for node_id, values in self._compute_activations(self._observer, signature, sample).items():
            self._error_accumulators[node_id].add_values(values, VALUES_PER_SAMPLE)

    def get_activation_errors(self) -> list[tuple[NodeId, Fp16Verdict, ErrorColumns]]:
        return [
            (node_id, accumulator.get_verdict(), accumulator.get_columns())
            for node_id, accumulator in self._error_accumulators.items()
        ]

    def prepare_local_errors(self, layers: list[list[int]]) -> None:
        """Build a model that computes each of `layers` twice from the same float inputs: in float and in INT8."""
        operators = {node_id: op for node_id, op in iter_float_layers(self._model) if is_supported(op, "int8")}
        supported = [node_id for layer in layers if (node_id := NodeId(*layer)) in operators]
        tree, copies = duplicate_layers(self._tree, self._model, supported)
        _, model = self._write_model(tree, "duplicated")
        ranges: Ranges = dict(self.get_ranges())
        self._local_errors: dict[NodeId, tuple[NodeId, NodeId, ChannelErrorAccumulator]] = {}
        for node_id, (subgraph, copy_index) in copies.items():
            for pair in zip(operators[node_id].outputs, model.get_operators(subgraph)[copy_index].outputs, strict=True):
                expected, actual = (NodeId(subgraph, tensor.index) for tensor in pair)
                if expected in ranges:
                    ranges[actual] = ranges[expected]
                    self._local_errors[node_id] = expected, actual, ChannelErrorAccumulator()
        originals = {node_id for node_id, _ in iter_float_layers(self._model)}
        observed = [
            [
                tensor.node_index
                for entry in self._local_errors.values()
                for tensor in entry[:2]
                if tensor.subgraph == signature.subgraph
            ]
            for signature in self._model.signatures
        ]
        self._local_runner = self._create_runner(
            convert_tree(tree, model, "int8", ranges, originals), observed, "local", None
        )

    def accumulate_local_errors(self, signature: int, sample: list[PackedArray]) -> None:
        values = self._compute_activations(self._local_runner, signature, sample)
        for expected, actual, accumulator in self._local_errors.values():
            if expected in values:
                accumulator.add_values(values[expected], values[actual])

    def get_local_errors(self) -> list[tuple[NodeId, float]]:
        return [(node_id, accumulator.sqnr_db) for node_id, (_, _, accumulator) in self._local_errors.items()]

    def convert_model(self, to: str, fp32_layers: list[list[int]]) -> None:
        node_ids = {NodeId(*node_id) for node_id in fp32_layers}
        tree = convert_tree(self._tree, self._model, to, dict(self.get_ranges()), node_ids)
        observed = []
        for signature, indices in zip(self._model.signatures, self._compared, strict=True):
            old_outputs = (tensor.index for tensor in self._model.subgraphs[signature.subgraph].outputs)
            new_indices = dict(zip(old_outputs, tree.subgraphs[signature.subgraph].outputs, strict=True))
            observed.append([new_indices.get(index, index) for index in indices])
        written = self._write_model(tree, "converted")
        self._converted = self._create_runner(tree, observed, "converted-observer", written)
        self._signature_runners[True] = _Runner.for_signatures(*written)

    def run(self, signature: int, sample: list[PackedArray], converted: bool) -> list[PackedArray]:
        runner = self._converted if converted else self._reference
        return [arrays.pack_array(output) for output in runner.run(signature, sample)]

    def run_signature(self, signature: int, sample: list[PackedArray], converted: bool) -> list[PackedArray]:
        return [arrays.pack_array(output) for output in self._signature_runners[converted].run(signature, sample)]

    def export_model(self, path: str) -> None:
        _Runner.unload_engine()
        shutil.copyfile(self._directory / "converted", path)
        copy_associated_files(self._path, Path(path))
