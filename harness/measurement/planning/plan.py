"""Expand a suite to its cases, reading and validating every file before connecting to any device."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from harness.blobs import Blob
from harness.config.device import Device
from harness.config.inventory import Inventory, load_inventory
from harness.config.load import OneOrMany, to_list
from harness.config.section import format_suggestion
from harness.config.suite import ModelConfig, Suite
from harness.config.thresholds import Thresholds
from harness.datasets.benchmark_inputs import make_inputs
from harness.devices.provisioning.releases import validate_spec
from harness.errors import UserError
from harness.measurement.planning.case_matrix import CaseMatrix
from harness.measurement.planning.plan_validation import (
    MAX_CASES,
    check_backend_names,
    check_case_count,
    check_case_keys,
    check_device_references,
    check_shipped_variants,
)
from harness.measurement.planning.suite_resolution import (
    apply_input_options,
    is_suite,
    parse_input_options,
    parse_matrix_options,
    read_sources,
    select_models,
)
from harness.measurement.planning.variants import derive_variants, find_fp32_variant, read_variants
from harness.measurement.workload import Workload
from harness.models.graph import ModelFile, Signature
from harness.progress import NULL_PROGRESS, Progress
from harness.records.case import CaseKey
from harness.runtimes.registry import get_model_runtime

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset


@dataclass(frozen=True)
class PlannedCase:
    key: CaseKey
    device: Device
    workload: Workload
    settings: ModelConfig
    thresholds: Thresholds
    validation: Dataset | None
    fp32: PlannedCase | None = None  # the same case of the FP32 variant, even where that is excluded

    @property
    def file(self) -> str:
        return self.workload.model.name


@dataclass(frozen=True)
class Plan:
    suite: Suite
    inventory: Inventory
    devices: list[Device]  # every device with a case or a conversion
    suite_devices: list[Device]  # where `[fp16]` runs
    cases: list[PlannedCase]
    directory: Path


class PlanOptions(TypedDict, total=False):
    """Command options that select cases or override the suite. None means unset."""

    on: OneOrMany[str] | None
    model: OneOrMany[str] | None
    devices: str | Path | None
    runtime: OneOrMany[str] | None
    threads: OneOrMany[int | str] | None
    backend: OneOrMany[str] | None
    cores: str | OneOrMany[int] | None
    shape: OneOrMany[str] | Mapping[str, str] | None
    range: OneOrMany[str] | tuple[float, float] | Mapping[str, tuple[float, float]] | None
    input: OneOrMany[str] | Path | Mapping[str, Path] | None
    signature: OneOrMany[str] | None
    allow_emulation: bool
    progress: Progress


def make_plan(sources: Sequence[str | Path], **options: Unpack[PlanOptions]) -> Plan:
    """Plan the cases of the suite or model files in `sources`. Raise UserError for an invalid file or option."""
    return plan_suite(read_sources(sources), Path(sources[0]), **options)


def plan_suite(suite: Suite, source: Path, **options: Unpack[PlanOptions]) -> Plan:
    """Plan the cases of `suite`, which was read from the suite or model file `source`."""
    on, progress = to_list(options.get("on")), options.get("progress", NULL_PROGRESS)
    suite = select_models(suite, to_list(options.get("model")))
    adhoc = not is_suite(source)
    directory = Path() if adhoc else source.parent
    inventory = load_inventory(
        options.get("devices"), beside=directory, allow_emulation=options.get("allow_emulation", False)
    )
    check_device_references(suite, inventory, on, source)
    overrides = parse_matrix_options(
        options.get("runtime"), options.get("threads"), options.get("backend"), options.get("cores")
    )
    matrix = CaseMatrix(suite, inventory, on, overrides)
    check_case_count(matrix.count_minimum_cases(MAX_CASES), suite)
    planner = _Planner(suite, inventory, matrix, progress)
    # Read every file before the slow derivation starts, so that an invalid one is reported immediately.
    files = {name: read_variants(name, settings, adhoc=adhoc) for name, settings in suite.models.items()}
    inputs = parse_input_options(options.get("shape"), options.get("range"), options.get("input"))
    models = apply_input_options(suite.models, files, inputs, to_list(options.get("signature")))
    planned = (case for name, settings in models.items() for case in planner.plan_cases(name, settings, files[name]))
    cases = list(itertools.islice(planned, MAX_CASES + 1))
    check_case_keys([case.key for case in cases], suite)
    suite_devices = inventory.select_devices(on or suite.devices or []) if suite.fp16 else []
    active_devices = {device.name: device for device in [*(case.device for case in cases), *suite_devices]}
    for spec in filter(None, (device.runtime for device in active_devices.values())):
        validate_spec(spec)
    for spec in overrides.runtime or []:
        if cases and spec not in planner.applied_specs:
            raise UserError(f"--runtime {spec} cannot run any of the selected models on the selected backends.")
    return Plan(suite, inventory, list(active_devices.values()), suite_devices, cases, directory)


class _Planner:
    def __init__(self, suite: Suite, inventory: Inventory, matrix: CaseMatrix, progress: Progress) -> None:
        self._suite, self._inventory, self._matrix, self._progress = suite, inventory, matrix, progress
        self._inputs: dict[str, Blob] = {}  # deduplicated by hash: most variants have identical inputs
        self.applied_specs: set[str | None] = set()

    def plan_cases(self, name: str, settings: ModelConfig, variants: dict[str, ModelFile]) -> Iterator[PlannedCase]:
        devices = self._matrix.select_devices(settings)
        check_backend_names(self._matrix.list_backends(settings), self._inventory)
        if not devices:
            return
        calibration, validation = (
            open_model_dataset(path, settings) for path in (settings.calibration, settings.validation)
        )
        variants = variants | derive_variants(name, settings, variants, calibration, validation, self._progress)
        check_shipped_variants(name, settings, variants)
        fp32 = find_fp32_variant(variants)
        thresholds = _merge_thresholds(self._suite.thresholds, settings.thresholds)
        references: dict[CaseKey, PlannedCase] = {}
        for variant, file in sorted(variants.items(), key=lambda item: item[0] != fp32):
            configurations = list(self._matrix.expand_configurations(settings, get_model_runtime(file)))
            self.applied_specs.update(configuration.runtime for configuration in configurations)
            for signature in _select_signatures(file, settings):
                inputs = make_inputs(file, signature, settings, validation)
                inputs = self._inputs.setdefault(inputs.hash, inputs)
                signature_name = signature.name if len(file.signatures) > 1 else None
                for device, (runtime, runtime_choice, backend, threads, cores) in itertools.product(
                    devices, configurations
                ):
                    execution = backend, threads, cores
                    key = CaseKey(
                        self._suite.name,
                        device.name,
                        name,
                        variant,
                        signature_name,
                        _format_shape_key(settings),
                        *execution,
                        runtime_choice,
                    )
                    workload = Workload(file, signature, inputs, runtime, *execution)
                    case = PlannedCase(key, device, workload, settings, thresholds, validation)
                    if variant == fp32:
                        references[key] = case
                        references.setdefault(replace(key, runtime_choice=None), case)
                    if not self._matrix.is_excluded(key, device, runtime):
                        # A variant of another format has other runtimes than the FP32 variant.
                        fp32_key = replace(key, variant=fp32 or "")
                        reference = references.get(fp32_key) or references.get(replace(fp32_key, runtime_choice=None))
                        yield replace(case, fp32=reference)


def open_model_dataset(path: Path | None, settings: ModelConfig) -> Dataset | None:
    """Open the data set at `path` with the model's preprocessing and classes. Return None if `path` is None."""
    if path is None:
        return None
    from harness.datasets import open_dataset

    return open_dataset(path, settings.preprocess, settings.classes, settings.get_task(path))


def _select_signatures(file: ModelFile, settings: ModelConfig) -> list[Signature]:
    names = [signature.name for signature in file.signatures if signature.name]
    for requested in settings.signature or []:
        if requested not in names:
            raise UserError(f"{file.name} has no signature {requested!r}. {format_suggestion(requested, names)}")
    return [
        signature for signature in file.signatures if not settings.signature or signature.name in settings.signature
    ]


def _format_shape_key(settings: ModelConfig) -> str | None:
    def normalize_shape(shape: str) -> str:
        return "x".join(re.findall(r"\d+", shape))

    if isinstance(settings.shape, dict):
        return ",".join(f"{name}={normalize_shape(shape)}" for name, shape in sorted(settings.shape.items()))
    return settings.shape and normalize_shape(settings.shape)


def _merge_thresholds(*levels: Thresholds | None) -> Thresholds:
    explicit_values = [level.model_dump(exclude_unset=True) for level in levels if level]
    return Thresholds(**{name: value for level in explicit_values for name, value in level.items()})
