"""The per-layer audit: FP16 safety and INT8 error of each layer's weights and, given data, of its outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from harness.errors import UserError
from harness.models.graph import ModelFile, Op, Tensor
from harness.models.layers import (
    CHANNEL_AXIS,
    NodeId,
    filter_float_tensors,
    get_float_constants,
    get_weights,
    is_weighted,
    iter_float_layers,
    read_constant,
    require_fp32,
)
from harness.progress import NULL_PROGRESS, Progress
from harness.quantization.client import open_quantizer
from harness.quantization.float_layers import find_unquantizable_layers
from harness.quantization.litert.external_weights import embed_external_weights
from harness.quantization.quantizers import get_quantizer_spec
from harness.quantization.samples import ShapeSetting, SignatureDataset
from harness.quantization.sensitivity import rank_by_sensitivity
from harness.records.layer import Fp16Verdict, Layer
from harness.runtimes.registry import get_model_runtime
from harness.stats.quantization_error import ErrorAccumulator, ErrorColumns

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset

_get_severity = get_args(Fp16Verdict).index


def audit_model(
    model: ModelFile,
    calibration: Dataset | None = None,
    progress: Progress = NULL_PROGRESS,
    *,
    shape: ShapeSetting = None,
    signature: Sequence[str] = (),
) -> list[Layer]:
    """Return one `Layer` for each float operator of the FP32 `model`, in execution order.

    With `calibration`, the rows include activation statistics and the float inputs, and are ranked by the output error
    when that layer alone is INT8. Without it, they are ranked by the INT8 error of their weights. `shape` sets dynamic
    input dimensions, and `signature` selects signatures (default: all).
    """
    require_fp32(model)
    if not get_quantizer_spec(model).ranks_layers:
        raise UserError(
            f"{model.name} cannot be audited: the audit does not support {get_model_runtime(model).format_name} models."
        )
    model = embed_external_weights(model)
    samples = None if calibration is None else SignatureDataset(model, calibration, shape, signature)
    layers = {node_id: _audit_constants(model, node_id, op) for node_id, op in iter_float_layers(model)}
    if samples is None:
        errors = {node_id: layer.int8_sqnr_db for node_id, layer in layers.items() if layer.int8_sqnr_db is not None}
        for rank, node_id in enumerate(sorted(errors, key=errors.__getitem__), 1):
            layers[node_id].harm_rank = rank
        return list(layers.values())

    with open_quantizer(model, progress) as quantizer:
        fp32_layers = set(find_unquantizable_layers(model, quantizer.calibrate_ranges(samples)))
        activations = quantizer.measure_activation_errors(samples)
        sensitivities = rank_by_sensitivity(quantizer, samples, fp32_layers)
    for rank, sensitivity in enumerate(sensitivities, 1):
        layer = layers[sensitivity.node_id]
        layer.harm_rank, layer.harm_sqnr_db, layer.harm_estimated = rank, sensitivity.sqnr_db, sensitivity.is_estimate
        layer.harm_collapses = None if sensitivity.is_estimate else sensitivity.collapses_output
    for node_id, op in iter_float_layers(model):
        outputs = [
            activations[tensor_id]
            for tensor in op.outputs
            if (tensor_id := NodeId(node_id.subgraph, tensor.index)) in activations
        ]
        if outputs:
            layers[node_id] = _with_output_errors(
                layers[node_id], *max(outputs, key=lambda output: _get_severity(output[0]))
            )
    inputs = [
        _with_output_errors(Layer(model.name, tensor.name, "INPUT", entry_point.subgraph), *summary)
        for entry_point in samples.signatures.values()
        for tensor in filter_float_tensors(*entry_point.inputs)
        if (summary := activations.get(NodeId(entry_point.subgraph, tensor.index)))
    ]
    return [*inputs, *layers.values()]


def _measure_weight_errors(model: ModelFile, op: Op, weights: Tensor) -> ErrorAccumulator:
    """Measure the FP16 and INT8 errors of `weights`, in the quantization scheme that `op` uses."""
    values = read_constant(model, weights)
    if op.op in CHANNEL_AXIS and values.ndim > 1:
        return ErrorAccumulator.from_constant(values, "per_channel", CHANNEL_AXIS[op.op])
    return ErrorAccumulator.from_constant(values, "symmetric" if is_weighted(op) else "asymmetric")


def _audit_constants(model: ModelFile, node_id: NodeId, op: Op) -> Layer:
    layer, weights = Layer(model.name, op.name, op.op, node_id.subgraph), get_weights(op)
    if weights:
        accumulator = _measure_weight_errors(model, op, weights)
        columns = accumulator.get_columns()
        layer = _with_worse_verdict(
            replace(layer, weights=weights.name, **columns), "weights", accumulator.get_verdict(), columns
        )
    for constant in get_float_constants(op):
        # A bias that underflows in FP16 is too small to affect the output.
        if (
            constant != weights
            and (accumulator := ErrorAccumulator.from_constant(read_constant(model, constant))).get_verdict()
            != "underflow"
        ):
            layer = _with_worse_verdict(
                layer, f"constant {constant.name}", accumulator.get_verdict(), accumulator.get_columns()
            )
    return layer


def _with_output_errors(layer: Layer, verdict: Fp16Verdict, columns: ErrorColumns) -> Layer:
    output_columns: dict[str, Any] = {f"output_{name}": value for name, value in columns.items()}
    layer = replace(layer, **output_columns) if layer.weights else replace(layer, **output_columns, **columns)
    return _with_worse_verdict(layer, "output", verdict, columns)


def _with_worse_verdict(layer: Layer, subject: str, verdict: Fp16Verdict, columns: ErrorColumns) -> Layer:
    if layer.fp16 and _get_severity(verdict) <= _get_severity(layer.fp16):
        return layer
    if verdict == "safe":
        return replace(layer, fp16=verdict)
    largest = max(abs(columns.get("min", 0)), abs(columns.get("max", 0)))
    causes = {
        "nonfinite": f"NaN or infinity in FP32 already ({columns['nan_pct']:.3g}% NaN)",
        "overflow": f"{columns['overflow_pct']:.3g}% overflow, up to {largest:.3g}",
        "underflow": f"{columns['zero_pct']:.3g}% become zero and {columns['subnormal_pct']:.3g}% subnormal; "
        f"the largest is {largest:.3g}",
    }
    return replace(layer, fp16=verdict, finding=f"{subject}: {causes[verdict]}")
