"""Settings for a built-in task metric, and for the labels that a model is scored against."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from harness.config.section import ConfigSection

BuiltinMetric = Literal["map", "miou", "cosine"]
DetectorFormat = Literal["yolov5", "yolov8", "ssd", "end2end"]
YoloLabelFormat = Literal["polygon", "obb", "pose"]
LabelOrder = Literal["value", "text", "natural"]

Fraction = Annotated[float, Field(ge=0, le=1)]


class DetectionSettings(ConfigSection):
    """How `map` decodes a detector's outputs and reads YOLO labels. What is unset is inferred."""

    format: DetectorFormat | None = None
    box_order: Literal["xyxy", "yxyx"] | None = None  # of an SSD's corners
    score_threshold: Fraction = 0.001
    iou_threshold: Fraction | None = None  # of non-maximum suppression
    label_format: YoloLabelFormat | None = None  # of the lines that have more values than a box


@dataclass(frozen=True)
class LabelMapping:
    """How stored labels become class indices: they are numbered in `order`, and `offset` is added."""

    order: LabelOrder | None = None  # None is the default for the kind of label
    offset: int = 0

    def __str__(self) -> str:
        return f'label_order = "{self.order}" and ' * bool(self.order) + f"label_offset = {self.offset}"


@dataclass(frozen=True)
class Task:
    """The settings that determine how a data set's labels are read and scored."""

    metric: BuiltinMetric | None = None
    labels: Path | None = None  # a COCO JSON file, or a directory of YOLO labels or of masks
    mapping: LabelMapping = field(default_factory=LabelMapping)
    detection: DetectionSettings = field(default_factory=DetectionSettings)
