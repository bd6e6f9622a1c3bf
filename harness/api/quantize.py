"""`boardbench quantize`."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from harness.blobs import compute_file_hash
from harness.command_result import CommandResult
from harness.config.load import split_values, to_list
from harness.errors import ExitCode, UserError
from harness.measurement.planning.float_models import FloatModel, load_float_models
from harness.measurement.planning.plan import open_model_dataset
from harness.measurement.planning.variants import build_derivation_options
from harness.progress import NULL_PROGRESS, Progress
from harness.quantization.client import QuantizationError
from harness.quantization.derivation import Derivation, DerivedVariant
from harness.quantization.litert.external_weights import embed_external_weights
from harness.quantization.mapped_files import LARGE_MODEL_BYTES, map_blob, map_model
from harness.records.case import Row
from harness.reporting.output_files import write_atomically
from harness.runtimes.registry import list_runtimes

MAX_CONCURRENT_DERIVATIONS = 3


def quantize(
    source: str | Path,
    *,
    to: str | Sequence[str] | None = None,
    output: str | Path = ".",
    force: bool = False,
    calibration: str | Path | None = None,
    validation: str | Path | None = None,
    classes: str | Path | None = None,
    keep_fp32: str | Sequence[str] | None = None,
    top1_loss: float | None = None,
    sqnr_db: float | None = None,
    model: str | Sequence[str] | None = None,
    shape: str | Sequence[str] | dict[str, str] | None = None,
    signature: str | Sequence[str] | None = None,
    progress: Progress = NULL_PROGRESS,
    **preprocess: Any,
) -> CommandResult:
    """Write NAME_fp16.tflite and so on to the directory `output`, and return the table `variants`.

    `source` is an FP32 file or a suite, and `to` lists the precisions. The other keywords match the command's options
    and override the suite. `preprocess` takes scale, mean, std, resize, crop, letterbox and channels. A `mixed` variant
    that misses its budget is a finding. A variant that cannot be made has an `error` and no file, and makes the result
    incomplete.
    """
    directory = Path(output).expanduser()
    if directory.suffix in {runtime.suffix for runtime in list_runtimes()} or directory.is_file():
        raise UserError(f"--output {output}: name a directory. The files in it are named NAME_fp16 and so on.")
    limits = {name: limit for name, limit in (("top1_loss", top1_loss), ("sqnr_db", sqnr_db)) if limit is not None}
    options = {
        "calibration": calibration,
        "validation": validation,
        "classes": classes,
        "keep_fp32": split_values(keep_fp32),
        "budget": limits or None,
        "shape": shape,
        "signature": signature,
    }
    models = [
        replace(float_model, file=map_model(embed_external_weights(float_model.file)))
        for float_model in load_float_models(source, to_list(model), options, preprocess, progress)
    ]
    requests = [
        (float_model, derivation)
        for float_model in models
        for derivation in _plan_derivations(float_model, split_values(to))
    ]
    if (keep_fp32 or limits) and not any(derivation.to == "mixed" for _, derivation in requests):
        raise UserError("--keep-fp32, --top1-loss and --sqnr-db apply to mixed alone. Add it to --to.")
    if len({derivation.name.lower() for _, derivation in requests}) < len(requests):
        raise UserError(f"{source}: two models would give files of the same name. Choose one with --model.")

    results = _make_variants([derivation for _, derivation in requests], progress)
    variants = [result for result in results if isinstance(result, DerivedVariant)]
    rows = [
        _build_row(float_model, derivation.to, result, directory)
        for (float_model, derivation), result in zip(requests, results, strict=True)
    ]
    _write_variants(variants, directory, models, force)
    is_budget_missed = any(variant.budget_met is False for variant in variants)
    return CommandResult(
        ExitCode.from_conditions(finding=is_budget_missed, incomplete=len(variants) < len(rows)), variants=rows
    )


def _plan_derivations(model: FloatModel, to: list[str]) -> list[Derivation]:
    settings = model.settings
    default_precisions = ["fp16", "dynamic", *(["int8"] if settings.calibration else [])]
    calibration, validation = (
        open_model_dataset(path, settings) for path in (settings.calibration, settings.validation)
    )
    options = build_derivation_options(settings)
    options |= {"calibration": calibration, "validation": validation}
    return [
        Derivation(model.file, precision, name=model.name, **options)
        for precision in dict.fromkeys(word.lower() for word in to or settings.derive or default_precisions)
    ]


def _make_variants(derivations: list[Derivation], progress: Progress) -> list[DerivedVariant | QuantizationError]:
    """Run the derivations concurrently, each in its own process, unless a model is large."""

    def make_variant(derivation: Derivation) -> DerivedVariant | QuantizationError:
        try:
            return derivation.make_variant(progress)
        except QuantizationError as error:
            return error

    is_large = any(derivation.model.blob.size >= LARGE_MODEL_BYTES for derivation in derivations)
    # Unlike an executor, this pool does not wait for running conversions after an interrupt.
    with ThreadPool(1 if is_large else min(os.process_cpu_count() or 1, MAX_CONCURRENT_DERIVATIONS)) as pool:
        return pool.map(make_variant, derivations, chunksize=1)


def _write_variants(variants: list[DerivedVariant], directory: Path, sources: list[FloatModel], force: bool) -> None:
    """Check every target path first, so that a conflict leaves all files unwritten."""
    files = {directory / variant.model.name: map_blob(variant.model.blob) for variant in variants}
    try:
        for path, blob in files.items():
            if not path.exists():
                continue
            existing_hash = compute_file_hash(path)
            if any(existing_hash == source.file.blob.hash for source in sources):
                raise UserError(f"{path} is the FP32 model itself. Choose another directory with --output.")
            if existing_hash != blob.hash and not force:
                raise UserError(
                    f"{path} exists with other content. Choose another directory, or replace it with --force."
                )
    except OSError as error:
        raise UserError(f"Cannot replace {error.filename}: {error.strerror}.") from None
    for path, blob in files.items():
        with write_atomically(path) as temporary_path:
            shutil.copyfile(blob.path, temporary_path)


def _build_row(source: FloatModel, to: str, result: DerivedVariant | QuantizationError, directory: Path) -> Row:
    derived = result if isinstance(result, DerivedVariant) else None
    return {
        "model": source.name,
        "variant": to,
        "precision": derived and derived.model.precision,
        "file": derived and str(directory / derived.model.name),
        "size_bytes": derived and derived.model.blob.size,
        "size_pct": derived and 100 * derived.model.blob.size / source.file.blob.size,
        "sqnr_db": derived and derived.sqnr_db,
        "kept_fp32": derived.kept_fp32 if derived else [],
        "budget_met": derived and derived.budget_met,
        "notes": derived.notes if derived else [],
        "error": None if derived else str(result),
    }
