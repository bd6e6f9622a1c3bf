"""Convert an ONNX model to the format-neutral graph."""

import math
from collections import ChainMap
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from device_agents.processes.errors import WorkerError
from harness.models.graph import Op, Subgraph, Tensor
from harness.runtimes.onnxruntime.bundle import MODEL_MEMBER, locate_members
from harness.runtimes.onnxruntime.operator_types import OPERATOR_TYPES
from harness.runtimes.onnxruntime.worker import protos
from harness.runtimes.onnxruntime.worker.protos import CorruptModelError

type Extent = tuple[int, int]

_BUILTIN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")
_MAX_INLINE_BYTES = 1024  # shape inference reads only small constants


def parse_subgraphs(data: bytes) -> list[Subgraph]:
    """Return the main graph of the model or bundle `data`, then the nested ones. Raises WorkerError."""
    members = locate_members(data)
    model = protos.load_proto(data[members[MODEL_MEMBER]])
    protos.add_missing_names(model)
    extents = _extract_constants(model, data, members)
    with suppress(onnx.shape_inference.InferenceError):  # the runtime reports what is invalid
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    parser = _GraphParser(extents, {*_BUILTIN_DOMAINS, *(function.domain for function in model.functions)})
    parser.parse_graph(model.graph, ChainMap())
    subgraphs = [subgraph for _, subgraph in sorted(parser.subgraphs.items())]
    _validate_interface(model.graph, subgraphs[0])
    return subgraphs


def _extract_constants(model: onnx.ModelProto, data: bytes, members: dict[str, slice]) -> list[Extent]:
    """Locate each tensor's values in `data`, and store the index of that extent as the tensor's `doc_string`.

    Large values are removed from `model`, because shape inference copies it. Integers that are stored as varints have
    an empty extent.
    """
    extents: list[Extent] = []
    position = 0
    for tensor in protos.iterate_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            extent = _locate_external_values(tensor, members)
        else:
            values = tensor.raw_data or np.array(tensor.float_data, "<f4").tobytes()
            if len(values) < _compute_byte_size(tensor) and (values or tensor.data_type == tensor.FLOAT):
                raise CorruptModelError(f"the tensor {tensor.name!r} has fewer values than its shape requires")
            start = data.find(values, position)  # protobuf does not report offsets
            extent = (start, len(values)) if start >= 0 and values else (0, 0)
            position = max(position, sum(extent))
            if len(values) > _MAX_INLINE_BYTES:
                tensor.ClearField("raw_data")
                tensor.ClearField("float_data")
        tensor.doc_string = str(len(extents))
        extents.append(extent)
    return extents


def _locate_external_values(tensor: onnx.TensorProto, members: dict[str, slice]) -> Extent:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    if (member := members.get(fields.get("location", ""))) is None:
        raise WorkerError(f"the external data file {fields.get('location')!r} is missing.")
    offset, size = fields.get("offset", "0"), _compute_byte_size(tensor)
    if not offset.isdecimal() or member.start + int(offset) + size > member.stop:
        raise CorruptModelError(f"its external data ends before the values of the tensor {tensor.name!r}")
    return member.start + int(offset), size


def _compute_byte_size(tensor: onnx.TensorProto) -> int:
    """Return the size of the packed values, or a lower bound for a type that numpy lacks."""
    dtype, count = _get_dtype_name(tensor.data_type), math.prod(tensor.dims)
    if dtype == "unknown" or min(tensor.dims, default=0) < 0:
        raise CorruptModelError(f"the tensor {tensor.name!r} has an invalid type or shape")
    is_builtin = dtype != "string" and np.dtype(dtype).isbuiltin == 1
    return count * np.dtype(dtype).itemsize if is_builtin else count // 4


def _get_dtype_name(element_type: int) -> str:
    if element_type == onnx.TensorProto.STRING:
        return "string"
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        return "unknown"
    return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


def _describe_value(name: str, value: onnx.ValueInfoProto | None) -> Tensor:
    """A dynamic dimension has the size 1 in `shape`. A tensor of unknown rank has one dynamic dimension."""
    tensor_type = (value or onnx.ValueInfoProto()).type.tensor_type
    sizes = [-1 if protos.is_dynamic(dimension) else dimension.dim_value for dimension in tensor_type.shape.dim]
    dynamic_shape = tuple(sizes) if tensor_type.HasField("shape") else (-1,)
    return Tensor(name, 0, tuple(map(abs, dynamic_shape)), dynamic_shape, _get_dtype_name(tensor_type.elem_type))


class _GraphParser:
    def __init__(self, extents: list[Extent], builtin_domains: set[str]) -> None:
        self._extents, self._builtin_domains = extents, builtin_domains
        self._graph_count = 0
        self.subgraphs: dict[int, Subgraph] = {}

    def parse_graph(self, graph: onnx.GraphProto, outer_scope: ChainMap[str, Tensor]) -> int:
        """Add `graph` and the graphs that are nested in it to `subgraphs`, and return its index."""
        graph_index = self._graph_count
        self._graph_count += 1
        values = {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        constants = _list_constants(graph)
        names = [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output if name)]
        names += [tensor.values.name for tensor in graph.sparse_initializer]
        scope = outer_scope.new_child({name: _describe_value(name, values.get(name)) for name in names})
        scope.update({name: self._describe_constant(name, tensor) for name, tensor in constants.items()})
        scope.update(_describe_quantized_interface(graph, constants, scope))
        tensors: dict[str, Tensor] = {}

        def get_tensor(name: str) -> Tensor:
            if name not in scope:
                raise CorruptModelError(f"it refers to the tensor {name!r}, which nothing defines")
            return tensors.setdefault(name, replace(scope[name], index=len(tensors)))

        def get_operand(name: str) -> Tensor | None:
            """Exporters write an omitted operand as an empty name or as an empty constant."""
            return get_tensor(name) if name and not (name in constants and 0 in constants[name].dims) else None

        inputs = [get_tensor(value.name) for value in graph.input if value.name not in constants]
        operators: list[Op] = []
        for node in graph.node:
            if node.op_type != "Constant":
                operator = Op(
                    len(operators),
                    OPERATOR_TYPES.get(node.op_type, node.op_type),
                    node.name,
                    tuple(map(get_operand, node.input)),
                    tuple(get_tensor(name) for name in node.output if name),
                    custom=node.domain not in self._builtin_domains,
                    calls=tuple(self.parse_graph(subgraph, scope) for subgraph in protos.list_subgraphs(node)),
                    axis=next((field.i for field in node.attribute if field.name == "axis"), 0),
                    native_type=node.op_type,
                )
                operators.append(operator)
        # Sequences and maps, such as the output of ZipMap, are not arrays.
        outputs = [get_tensor(value.name) for value in graph.output if _is_tensor(value)]
        self.subgraphs[graph_index] = Subgraph(graph.name, list(tensors.values()), inputs, outputs, operators)
        return graph_index

    def _describe_constant(self, name: str, tensor: onnx.TensorProto) -> Tensor:
        shape, extent = tuple(tensor.dims), self._extents[int(tensor.doc_string)]
        return Tensor(name, 0, shape, shape, _get_dtype_name(tensor.data_type), extent=extent)


def _is_tensor(value: onnx.ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") in (None, "tensor_type")


def _list_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.output:
            for field in node.attribute:
                if field.HasField("t"):
                    constants[node.output[0]] = field.t
    return constants


def _describe_quantized_interface(
    graph: onnx.GraphProto, constants: dict[str, onnx.TensorProto], scope: ChainMap[str, Tensor]
) -> dict[str, Tensor]:
    """Return the graph's integer inputs and outputs, with the scale and the zero point of the node next to each."""
    interface = {value.name for value in (*graph.input, *graph.output)} - constants.keys()
    tensors = {}
    for node in graph.node:
        names = {"DequantizeLinear": node.input, "QuantizeLinear": node.output}.get(node.op_type)
        parameters = [constants.get(name) for name in node.input[1:] if name]
        if names and names[0] in interface and parameters and "int" in scope[names[0]].dtype:
            scalars = [
                tensor for tensor in parameters if tensor and math.prod(tensor.dims) == 1 and not tensor.external_data
            ]
            if len(scalars) == len(parameters):
                scale, zero_point, *_ = [*(onnx.numpy_helper.to_array(tensor).item() for tensor in scalars), 0]
                if 0 < scale < math.inf:
                    tensors[names[0]] = replace(scope[names[0]], scale=scale, zero_point=zero_point)
    return tensors


def _validate_interface(graph: onnx.GraphProto, subgraph: Subgraph) -> None:
    input_names = {tensor.name for tensor in subgraph.inputs}
    for value in graph.input:
        if value.name in input_names and not value.type.tensor_type.HasField("shape"):
            raise WorkerError(f"its input {value.name!r} is not a tensor of known rank. Export it with input shapes.")
    if not subgraph.outputs:
        raise WorkerError("none of its outputs is a tensor.")
    if not all(isinstance(tensor.name, str) for tensor in subgraph.tensors) or not all(
        isinstance(op.name, str) and isinstance(op.op, str) for op in subgraph.operators
    ):
        raise CorruptModelError("a name is not valid UTF-8")
