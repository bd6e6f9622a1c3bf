"""The schema of a suite: which models to measure, with which settings, on which devices."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from harness.config.budget import Budget
from harness.config.conversions import ConversionSettings
from harness.config.inputs import InputSettings
from harness.config.section import MAX_THREADS, ConfigSection, ExistingPath, Many, find_paths, get_base_directory
from harness.config.task import BuiltinMetric, DetectionSettings, LabelMapping, LabelOrder, Task
from harness.config.thresholds import Thresholds


def _normalize_cores(value: Any) -> Any:
    """Normalize `cores`, so that `[4, 5]`, `"4,5"` and `"5, 4"` give the same case key."""
    if isinstance(value, str) and value.lower() in ("fastest", "big", "little", "all"):
        return value.lower()
    cpu_ids = [str(part).strip() for part in (value if isinstance(value, list) else str(value).split(","))]
    if not cpu_ids or not all(cpu_id.isdecimal() for cpu_id in cpu_ids):
        raise ValueError(f"{value!r} is not fastest, big, little, all, or a list of CPU numbers")
    return ",".join(str(cpu_id) for cpu_id in sorted({int(cpu_id) for cpu_id in cpu_ids}))


Threads = Annotated[int, Field(ge=1, le=MAX_THREADS, strict=True)]
Cores = Annotated[str, BeforeValidator(_normalize_cores)]
DerivedPrecision = Literal["fp16", "dynamic", "int8", "int16", "mixed"]


class Matrix(ConfigSection):
    """The settings whose Cartesian product defines the cases. A model's values override the suite's."""

    devices: Annotated[Many[str], Field(min_length=1)] | None = None
    backends: Annotated[Many[str], Field(min_length=1)] | None = None
    threads: Annotated[Many[Threads], Field(min_length=1)] | None = None
    cores: Cores | None = None
    runtime: Annotated[Many[str], Field(min_length=1)] | None = None
    thresholds: Thresholds | None = None


class ModelConfig(Matrix, InputSettings):
    files: list[Path] | dict[str, ExistingPath]
    signature: Many[str] | None = None
    renamed_from: Many[str] = []  # earlier names, whose baselines and history the model continues

    derive: Many[DerivedPrecision] = []
    keep_fp32: Many[str] | None = None  # the layers that `mixed` leaves in FP32; chosen by the audit if unset
    calibration: ExistingPath | None = None
    validation: ExistingPath | None = None
    classes: ExistingPath | None = None  # class names, one per line, in the model's order
    labels: ExistingPath | None = None  # of `validation`: a COCO JSON file, or a directory of YOLO labels or masks
    label_order: LabelOrder | None = None
    label_offset: Annotated[int, Field(ge=-1000, le=1000, strict=True)] = 0
    detection: DetectionSettings = DetectionSettings()
    metric: str | None = None  # a `BuiltinMetric`, or "file.py:function"
    metric_goal: Literal["max", "min"] = "max"

    budget: Budget | None = None
    ship: str | dict[str, str] | None = None  # a variant, or one by device name or "tag:TAG"

    @field_validator("files", mode="before")
    @classmethod
    def _find_files(cls, value: Any, info: ValidationInfo) -> Any:
        if not value:
            raise ValueError("name at least one model file")
        if isinstance(value, dict):
            return value
        patterns = value if isinstance(value, list) else [value]
        if invalid := [pattern for pattern in patterns if not isinstance(pattern, str | Path)]:
            raise ValueError(f"{invalid[0]!r} is not a path")
        return list(
            dict.fromkeys(path for pattern in patterns for path in find_paths(pattern, get_base_directory(info)))
        )

    @field_validator("metric")
    @classmethod
    def _find_metric(cls, value: str, info: ValidationInfo) -> str:
        if value in get_args(BuiltinMetric):
            return value
        file, _, function = value.rpartition(":")
        if not file or not function.isidentifier():
            raise ValueError(f"{value!r} is not map, miou, cosine, or of the form file.py:function")
        return f"{find_paths(file, get_base_directory(info))[0]}:{function}"

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        if self.metric in get_args(BuiltinMetric) and self.metric_goal == "min":
            raise ValueError(f'a higher {self.metric} is better, so metric_goal cannot be "min"')
        if self.labels and self.metric not in ("map", "miou"):
            raise ValueError('`labels` needs metric = "map" or "miou"; class labels are part of the data set')
        if self.detection != DetectionSettings() and self.metric != "map":
            raise ValueError('`detection` needs metric = "map"')
        return self

    @property
    def custom_metric(self) -> str | None:
        return None if self.metric in get_args(BuiltinMetric) else self.metric

    def get_task(self, path: Path) -> Task:
        """Return the label and metric settings for the data set at `path`, which may be the calibration set."""
        metric = next((name for name in get_args(BuiltinMetric) if name == self.metric), None)
        labels = self.labels if path == self.validation else None
        return Task(metric, labels, LabelMapping(self.label_order, self.label_offset), self.detection)


class Exclusion(ConfigSection):
    """A rule that excludes the cases that match all of its non-null fields."""

    device: str | None = None
    model: str | None = None
    variant: str | None = None
    signature: str | None = None
    backend: str | None = None
    threads: int | None = None
    runtime: str | None = None


class Suite(Matrix):
    name: Annotated[str, Field(min_length=1)]
    main_branch: str | None = None
    exclude: Many[Exclusion] = []
    models: dict[str, ModelConfig] = {}
    fp16: ConversionSettings | None = None
    profile: bool = False  # also store each case's time per operator
    audit: bool = False  # also store each model's audit

    @model_validator(mode="after")
    def _validate_renames(self) -> Self:
        new_names: dict[str, str] = {}
        for name, model in self.models.items():
            for old_name in model.renamed_from:
                if old_name in self.models:
                    raise ValueError(f"models.{name}.renamed_from: {old_name!r} is the current name of a model")
                if new_names.setdefault(old_name, name) != name:
                    raise ValueError(f"models {new_names[old_name]} and {name} both have renamed_from {old_name!r}")
        return self
