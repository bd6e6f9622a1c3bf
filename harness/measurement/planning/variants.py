"""Read the variants that a model's settings name, and derive the others."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.budget import Budget
from harness.config.suite import ModelConfig
from harness.errors import UserError
from harness.models.graph import ModelFile
from harness.models.unavailable_variant import UnavailableVariant
from harness.progress import Progress
from harness.runtimes.model_loading import read_model
from harness.runtimes.registry import get_model_runtime, list_runtimes

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset

_PRECISION_SUFFIX = re.compile(
    r"([-_.](f(p|loat)?(16|32)|float|u?int(4|8|16)|dynamic(_range)?|mixed|(full_)?integer|quant(ized)?))+$", re.I
)


def derive_model_name(path: Path) -> str:
    """Return the file's stem without a precision suffix such as `_int8`."""
    return _PRECISION_SUFFIX.sub("", path.stem) or path.stem


def read_variants(name: str, settings: ModelConfig, *, adhoc: bool) -> dict[str, ModelFile]:
    """Read the model's files, by variant name: the key in `settings.files`, else the file's precision.

    Two files of one precision are an error in a suite. With `adhoc` they are named by their paths.
    If two formats claim one name, the earlier in the registry keeps it, and the other gets its file suffix as a prefix.
    """
    if isinstance(settings.files, dict):
        return {variant: read_model(path) for variant, path in settings.files.items()}
    files = {path: read_model(path) for path in settings.files}
    variants: dict[str, ModelFile] = {}
    derived_names: set[str] = set()
    for runtime in list_runtimes():
        same_format = {path: file for path, file in files.items() if get_model_runtime(file) is runtime}
        reserved_names = variants.keys() | derived_names
        for variant, file in _name_variants(name, same_format, adhoc=adhoc).items():
            variants[f"{runtime.suffix[1:]}-{variant}" if variant in reserved_names else variant] = file
        if find_fp32_variant(variants):
            derived_names.update(settings.derive)
    return variants


def _name_variants(name: str, files: dict[Path, ModelFile], *, adhoc: bool) -> dict[str, ModelFile]:
    precision_counts = Counter(file.precision for file in files.values())
    stem_counts = Counter(path.stem for path in files)
    variants: dict[str, ModelFile] = {}
    for path, file in files.items():
        if precision_counts[file.precision] == 1:
            variants[file.precision] = file
        elif adhoc:
            variants[path.stem if stem_counts[path.stem] == 1 else _find_unique_suffix(path, list(files))] = file
        else:
            same_precision = " and ".join(str(other) for other in files if files[other].precision == file.precision)
            raise UserError(
                f"models.{name}: {same_precision} are all {file.precision}, so their cases would have equal keys. "
                'Name the variants: files = { one = "...", other = "..." }'
            )
    return variants


def _find_unique_suffix(path: Path, paths: list[Path]) -> str:
    suffixes = (path.parts[-count:] for count in range(2, len(path.parts) + 1))
    unique = (suffix for suffix in suffixes if sum(other.parts[-len(suffix) :] == suffix for other in paths) == 1)
    return str(Path(*next(unique, path.parts)).with_suffix(""))


def find_fp32_variant(variants: dict[str, ModelFile]) -> str | None:
    """Return the name of the FP32 variant, which is the source of derived variants and the accuracy reference."""
    candidates = [variant for variant, file in variants.items() if file.precision == "fp32"]
    return "fp32" if "fp32" in candidates else next(iter(candidates), None)


def build_derivation_options(settings: ModelConfig) -> dict[str, Any]:
    """Return the keywords of `Derivation` that `settings` determine, except for the data sets."""
    budget = settings.budget or Budget()
    return {
        **{name: getattr(budget, name) for name in ("top1_loss", "sqnr_db", "metric")},
        **{name: getattr(settings, name) for name in ("keep_fp32", "shape", "signature")},
    }


def derive_variants(
    name: str,
    settings: ModelConfig,
    variants: dict[str, ModelFile],
    calibration: Dataset | None,
    validation: Dataset | None,
    progress: Progress,
) -> dict[str, ModelFile]:
    """Build the variants listed in `settings.derive`, by precision. One that cannot be made is unavailable."""
    if not settings.derive:
        return {}
    from harness.quantization.client import QuantizationError
    from harness.quantization.derivation import derive_variant

    if conflicts := set(settings.derive) & set(variants):
        raise UserError(
            f"models.{name}: {conflicts.pop()} is both a file and derived, so its cases would have equal keys"
        )
    source = variants[find_fp32_variant(variants) or next(iter(variants))]
    options = build_derivation_options(settings) | {"calibration": calibration, "validation": validation}
    derived: dict[str, ModelFile] = {}
    for precision in settings.derive:
        try:
            derived[precision] = derive_variant(source, precision, name=name, progress=progress, **options)
        except QuantizationError as error:
            derived[precision] = UnavailableVariant.from_source(source, precision, str(error))
    return derived
