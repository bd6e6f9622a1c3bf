"""Load and run a conversion, and compare it with FP32, before it is accepted as a variant."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from device_agents.processes.errors import WorkerError
from harness.errors import UserError
from harness.models.graph import Array
from harness.quantization.client import QuantizationError, QuantizerClient
from harness.quantization.compared_outputs import is_runnable_on_host
from harness.quantization.quantizers import get_quantizer_spec
from harness.quantization.reference import ReferenceOutputs
from harness.quantization.samples import ShapeSetting, SignatureCall, SignatureDataset, generate_random_calls

SAMPLE_COUNT = 16
MIN_SQNR_DB = 6.0  # the error is half as large as the output itself
LOW_SQNR_DB = 12.0
DEFAULT_SIZES = (64, 256, 8)  # tried in turn for a dynamic dimension that neither data nor `shape` sets


class LowSqnrError(QuantizationError):
    """The conversion runs, but its outputs are unusable."""


@dataclass(frozen=True)
class Verification:
    """The comparison of a conversion with FP32."""

    sqnr_db: float | None  # of the worst output. None if the host cannot run any part of the model
    notes: list[str]
    has_raw_pixels: bool  # whether the data looks like images without preprocessing


def verify_conversion(quantizer: QuantizerClient, data: SignatureDataset | None, shape: ShapeSetting) -> Verification:
    """Compare the latest conversion with FP32 on `data`, and on random inputs for the signatures that it lacks.

    Raise `QuantizationError` if the conversion does not run. Raise `LowSqnrError` if its SQNR is below `MIN_SQNR_DB`
    both overall, which a detector's few extreme logits can dominate, and for the median sample.
    """
    quantizer.report_status("comparing with FP32")
    model, notes = quantizer.model, []
    calls = data.select_evenly(SAMPLE_COUNT) if data else []
    has_raw_pixels = any(map(_is_raw_image, calls[0].inputs if calls else ()))
    for index in sorted(set(range(len(model.signatures))) - {call.signature for call in calls}):
        calls += _generate_runnable_calls(quantizer, index, shape)
    operators = [op for graph in model.subgraphs for op in graph.operators]
    if missing := next((op for op in operators if op.custom and not is_runnable_on_host(model, op)), None):
        notes.append(f"The host has no kernel for {missing.op}, so the layers that depend on it were not run.")

    with closing(ReferenceOutputs(quantizer, calls)) as reference:
        try:
            similarity = reference.measure_similarity()
            is_unusable = similarity.sqnr_db < MIN_SQNR_DB and reference.measure_median_sqnr() < MIN_SQNR_DB
        except WorkerError as error:
            raise QuantizationError(f"the converted model does not run: {error}") from None
    if is_unusable:
        advice = "`--to mixed --keep-fp32 LAYER` leaves sensitive layers in FP32."
        if get_quantizer_spec(model).ranks_layers:
            advice = "`audit --calibration` shows the layers that cause the error."
        raise LowSqnrError(
            f"its SQNR against FP32 is {similarity.sqnr_db:.1f} dB on {'the data' if data else 'random inputs'}, below "
            f"the minimum of {MIN_SQNR_DB:g} dB. {advice}"
        )
    if similarity.sqnr_db < LOW_SQNR_DB:
        notes.append("Its SQNR is low: check its accuracy before you use it.")
    if similarity.collapsed:
        notes.insert(0, "Output channels that vary in FP32 have become constant: try mixed.")
    return Verification(
        similarity.sqnr_db if any(s.outputs for s in quantizer.signatures) else None, notes, has_raw_pixels
    )


def _generate_runnable_calls(quantizer: QuantizerClient, index: int, shape: ShapeSetting) -> list[SignatureCall]:
    errors = []
    for size in DEFAULT_SIZES:
        try:
            calls = generate_random_calls(quantizer.model, index, shape, size)
            quantizer.run(calls[0], converted=False)
            return calls
        except (WorkerError, UserError) as error:
            errors.append(str(error).rstrip("."))
    raise QuantizationError(
        f"it cannot be verified, because the FP32 model does not run on random inputs: {errors[0]}. "
        "If it needs particular inputs, give --calibration or --shape."
    )


def _is_raw_image(values: Array) -> bool:
    is_image = values.ndim == 4 and values.dtype == np.float32
    return bool(is_image and values.max() > 1 and np.array_equal(values, values.round().clip(0, 255)))
