"""Derive one variant of an FP32 model: validate the request, look it up in the cache, and run the quantizer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from harness.blobs import Blob
from harness.config.section import format_suggestion
from harness.config.suite import DerivedPrecision
from harness.errors import UserError
from harness.models.graph import ModelFile
from harness.models.layers import find_layers, get_short_name, iter_float_layers, require_fp32
from harness.progress import NULL_PROGRESS, Progress
from harness.quantization.client import QuantizationError, QuantizerClient, open_quantizer
from harness.quantization.float_layers import (
    Reasons,
    add_tied_layers,
    find_fp16_unsafe_layers,
    find_unquantizable_layers,
)
from harness.quantization.litert.external_weights import embed_external_weights
from harness.quantization.mapped_files import release_pages
from harness.quantization.mixed_precision import AccuracyTarget, choose_layers
from harness.quantization.quantizers import get_quantizer_spec
from harness.quantization.samples import ShapeSetting, SignatureDataset
from harness.quantization.variant_cache import ConversionReport, get_or_convert_variant
from harness.quantization.verification import MIN_SQNR_DB, LowSqnrError, verify_conversion
from harness.runtimes.model_loading import parse_model

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset

PRECISIONS = get_args(DerivedPrecision)
CALIBRATED_PRECISIONS = ("int8", "int16", "mixed")
# If `int8` is unusable, its most sensitive layers stay in FP32 until it meets this target. The search converts the
# model about 60 times, which takes too long for a deeper one.
REPAIR_TARGET = AccuracyTarget(top1_loss=None, sqnr_db=15.0)
MAX_REPAIRED_LAYERS = 2000
MAX_LISTED_LAYERS = 8
MAX_CONSTANT_GROWTH_BYTES = 1024  # INT16 biases have 64 bits


@dataclass(frozen=True)
class DerivedVariant:
    """A derived model, and notes on how it was converted."""

    model: ModelFile
    kept_fp32: list[str]  # names of the layers left in FP32
    notes: list[str]
    budget_met: bool | None  # None unless the layers of a `mixed` variant were searched for
    sqnr_db: float | None  # against FP32. None if the host cannot run any part of the model


class Derivation:
    """A request to convert `model` to the precision `to`. The constructor validates it without converting.

    The keywords are those of a suite's model. `keep_fp32` and the limits `top1_loss`, `sqnr_db` and `metric` apply only
    to `mixed`. `name` replaces the stem of the model's file name.
    """

    def __init__(
        self,
        model: ModelFile,
        to: str,
        *,
        name: str | None = None,
        calibration: Dataset | None = None,
        validation: Dataset | None = None,
        keep_fp32: Sequence[str] | None = None,
        top1_loss: float | None = None,
        sqnr_db: float | None = None,
        metric: float | None = None,
        shape: ShapeSetting = None,
        signature: Sequence[str] | None = None,
    ) -> None:
        if to not in PRECISIONS:
            raise UserError(f"{to!r} is not a precision that can be derived. {format_suggestion(to, list(PRECISIONS))}")
        require_fp32(model)
        spec = get_quantizer_spec(model)
        if to not in spec.precisions:
            raise UserError(
                f"{to} cannot be derived from the format of {model.name}. Use {', '.join(spec.precisions)}."
            )
        if to == "mixed" and not (keep_fp32 or spec.ranks_layers):
            raise UserError(f"The layers of {model.name} cannot be ranked in its format. List them with --keep-fp32.")
        self.model = model = embed_external_weights(model)
        self.to, self._shape = to, shape
        self.name = re.sub(r"[/\\\0]", "_", name or Path(model.name).stem) + f"_{to}{spec.suffix}"
        self._calibration = self._validation = None
        self._listed_layers = find_layers(model, list(keep_fp32 or ())) if to == "mixed" else []
        self._target = AccuracyTarget(None, None)
        if to not in CALIBRATED_PRECISIONS:
            if data := calibration or validation:
                with suppress(UserError):  # the data is optional here: without it, random inputs verify the variant
                    self._calibration = SignatureDataset(model, data, shape, signature or ())
            return
        if calibration is None:
            raise UserError(
                f"{to} needs calibration data for {model.name}: random values would give wrong ranges. "
                "Give a few hundred typical inputs with --calibration, or `calibration` in a suite."
            )
        self._calibration = SignatureDataset(model, calibration, shape, signature or ())
        if to == "mixed" and not self._listed_layers:
            self._validation = SignatureDataset(model, validation or calibration, shape, signature or ())
            self._target = AccuracyTarget.from_limits(top1_loss, sqnr_db, metric, self._validation, model.name)

    def make_variant(self, progress: Progress = NULL_PROGRESS) -> DerivedVariant:
        """Return the variant, mapped from the host cache. Raise `QuantizationError` if no usable one can be made."""
        dataset_keys = [samples and samples.key for samples in (self._calibration, self._validation)]
        inputs = [self.model.blob.hash, self.to, dataset_keys, self._shape, self._listed_layers, repr(self._target)]

        def convert_model(path: Path) -> ConversionReport:
            with open_quantizer(self.model, progress) as quantizer:
                report = self._convert_model(quantizer)
                quantizer.export_model(path)
                return report

        try:
            blob, report = get_or_convert_variant(inputs, convert_model)
            derived = parse_model(blob, self.name)
            release_pages(derived)
            notes = [*report.notes, *self._check_result(derived, report)]
        except QuantizationError as error:
            raise QuantizationError(f"{self.model.name} has no {self.to} variant: {error}") from None
        return DerivedVariant(derived, report.kept_fp32, notes, report.budget_met, report.sqnr_db)

    def _convert_model(self, quantizer: QuantizerClient) -> ConversionReport:
        calibration = self._calibration if self.to in CALIBRATED_PRECISIONS else None
        ranges = quantizer.calibrate_ranges(calibration) if calibration else None
        reasons = (
            find_fp16_unsafe_layers(self.model) if self.to == "fp16" else find_unquantizable_layers(self.model, ranges)
        )
        tied_layers = add_tied_layers(self.model, self._listed_layers)
        reasons |= dict.fromkeys(tied_layers, "tied weights") | dict.fromkeys(self._listed_layers, "listed")
        if calibration and self._validation:
            selection = choose_layers(quantizer, calibration, self._validation, set(reasons), self._target)
            reasons = dict.fromkeys(selection.fp32_layers, "sensitive") | reasons
            return self._convert_and_verify(quantizer, reasons, [selection.note], selection.budget_met)
        try:
            return self._convert_and_verify(quantizer, reasons)
        except LowSqnrError:
            can_search = get_quantizer_spec(self.model).ranks_layers and self.to == "int8"
            if not (calibration and can_search) or len(dict(iter_float_layers(self.model))) > MAX_REPAIRED_LAYERS:
                raise
        selection = choose_layers(
            quantizer, calibration, calibration, set(reasons), REPAIR_TARGET, allow_estimates=True
        )
        reason = f"in INT8 the model's SQNR is below {MIN_SQNR_DB:g} dB"
        return self._convert_and_verify(quantizer, dict.fromkeys(selection.fp32_layers, reason) | reasons)

    def _convert_and_verify(
        self, quantizer: QuantizerClient, reasons: Reasons, notes: Sequence[str] = (), budget_met: bool | None = None
    ) -> ConversionReport:
        quantizer.report_status(f"writing {self.to}")
        quantizer.convert_model("int8" if self.to == "mixed" else self.to, reasons)
        verification = verify_conversion(quantizer, self._calibration, self._shape)
        names = [op.name for node_id, op in iter_float_layers(self.model) if node_id in reasons]
        notes = [*self._describe_reasons(reasons), *notes, *verification.notes]
        if verification.has_raw_pixels and self.to in CALIBRATED_PRECISIONS:
            notes.append("Its data is raw pixels, 0 to 255. If the model takes other values, set scale, mean and std.")
        return ConversionReport(names, notes, budget_met, verification.sqnr_db)

    def _describe_reasons(self, reasons: Reasons) -> list[str]:
        names: dict[str, list[str]] = {}
        for node_id, op in iter_float_layers(self.model):
            if node_id in reasons:
                names.setdefault(reasons[node_id], []).append(get_short_name(op.name))
        return [
            f"Left in FP32 ({reason}): {', '.join(layers[:MAX_LISTED_LAYERS])}"
            + f" and {len(layers) - MAX_LISTED_LAYERS} more" * (len(layers) > MAX_LISTED_LAYERS)
            + "."
            for reason, layers in names.items()
        ]

    def _check_result(self, derived: ModelFile, report: ConversionReport) -> list[str]:
        """Raise `QuantizationError` if `derived` gains nothing over FP32. Return notes on its precision and size."""
        if derived.precision == "fp32":
            reason = " ".join(report.notes) or "It has no layer that the quantizer can convert."
            raise QuantizationError(f"every layer stays in FP32. {reason}")
        notes = []
        if derived.precision != self.to:
            notes.append(f"Its precision is {derived.precision}, given the layers that could be converted.")
        if derived.blob.size > self.model.blob.size:
            if _count_constant_bytes(derived) > _count_constant_bytes(self.model) + MAX_CONSTANT_GROWTH_BYTES:
                raise QuantizationError(f"it would be larger than FP32, at {derived.blob.size:,} bytes.")
            notes.append(
                "It is larger than FP32: the layers have too few weights to offset the added scales and operators."
            )
        return notes


def _count_constant_bytes(model: ModelFile) -> int:
    return sum(size for _, size in {t.extent for graph in model.subgraphs for t in graph.tensors if t.extent})


def derive_variant(model: ModelFile, to: str, *, progress: Progress = NULL_PROGRESS, **settings: Any) -> ModelFile:
    """Return the variant of `model` in the precision `to`, and log its notes. `settings` are passed to `Derivation`."""
    derived = Derivation(model, to, **settings).make_variant(progress)
    for note in derived.notes:
        progress.log("host", f"{derived.model.name}: {note}")
    return replace(derived.model, blob=Blob(derived.model.blob.data[:]))
