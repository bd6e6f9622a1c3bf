"""Read YOLO text labels: a file for each image, with a line for each object."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.config.task import YoloLabelFormat
from harness.datasets.annotations import ImageObjects, ObjectLabels, find_existing_file, find_label_files
from harness.datasets.label_file import normalize_text, read_text
from harness.errors import UserError
from harness.grouping import group_by

_RANGE_MARGIN = 0.1  # annotation tools let a box extend slightly beyond the image
_ROUNDING_TOLERANCE = 1e-3  # of an oriented box's corners


class _LabelLine(NamedTuple):
    path: Path
    number: int
    text: str
    category: float
    values: list[float]  # empty if a field is not a number

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}: {self.text[:80]!r}"


def read_yolo_labels(
    root: Path, images: Sequence[str], directory: Path | None, label_format: YoloLabelFormat | None
) -> ObjectLabels | None:
    """Return the objects in `images`, or None if none has a label file. An image without one has no objects."""
    files = find_label_files(root, images, ".txt", ["labels", "label"], directory)
    files = files or {
        image: file for image in images if (file := find_existing_file([(root / image).with_suffix(".txt")]))
    }
    if not files:
        return None
    lines = {image: _read_lines(files[image]) if image in files else [] for image in images}
    label_format = label_format or _infer_format([line for image in images for line in lines[image]])
    objects = {image: _parse_objects(lines[image], label_format) for image in images}
    return ObjectLabels(objects, None, directory or root, label_format)


def _read_lines(path: Path) -> list[_LabelLine]:
    lines = []
    for number, text in enumerate(read_text(path).splitlines(), 1):
        if fields := normalize_text(text.partition("#")[0]).split():
            try:
                category, *values = map(float, fields)
            except ValueError:
                category, values = 0, []
            lines.append(_LabelLine(path, number, text.strip(), category, values))
    return lines


def _infer_format(lines: list[_LabelLine]) -> YoloLabelFormat | None:
    """Return the format of the lines with more values than a box, if any. Raise UserError if it is ambiguous."""
    lines = [line for line in lines if len(line.values) > 4]
    if not lines:
        return None
    are_polygons = all(_is_polygon(line.values) for line in lines)
    if all(len(line.values) % 3 == 1 and set(line.values[6::3]) <= {0, 1, 2} for line in lines):
        if not are_polygons:  # each keypoint's third value is its visibility
            return "pose"
    elif 2 * sum(_is_oriented_box(line.values) for line in lines) > len(lines):  # the rest may have been clipped
        return "obb"
    elif not are_polygons or _has_varying_lengths(lines):
        return "polygon"
    raise UserError(
        f"{lines[0]} may be a polygon, or a box that is followed by keypoints or other values. "
        'Set `detection.label_format` to "polygon" or "pose".'
    )


def _has_varying_lengths(lines: list[_LabelLine]) -> bool:
    """Return whether the lines of one category differ in length, which those of pose labels never do."""
    groups = group_by(lines, lambda line: line.category).values()
    return any(len({len(line.values) for line in group}) > 1 for group in groups)


def _is_in_range(coordinates: list[float]) -> bool:
    return all(-_RANGE_MARGIN <= value <= 1 + _RANGE_MARGIN for value in coordinates)


def _is_polygon(values: list[float]) -> bool:
    return len(values) % 2 == 0 and _is_in_range(values)


def _is_oriented_box(values: list[float]) -> bool:
    """In fractions of an image's width and height, a rectangle is a parallelogram: its diagonals share a midpoint."""
    return len(values) == 8 and all(
        abs(first + third - second - fourth) <= _ROUNDING_TOLERANCE
        for first, second, third, fourth in (values[::2], values[1::2])
    )


def _parse_objects(lines: list[_LabelLine], label_format: YoloLabelFormat | None) -> ImageObjects:
    table = np.array([_parse_object(line, label_format) for line in lines], np.float64).reshape(-1, 5)
    return ImageObjects((1, 1), table[:, 1:], table[:, 0].astype(np.int64), np.zeros(len(table), bool))


def _parse_object(line: _LabelLine, label_format: YoloLabelFormat | None) -> tuple[float, ...]:
    """Return the category, left, top, width and height of an object's box. Raise UserError if `line` is invalid."""
    values = line.values[:4] if label_format == "pose" else line.values
    if line.category.is_integer() and 0 <= line.category < 2**31:
        if len(values) > 4 and _is_polygon(values):
            xs, ys = values[::2], values[1::2]
            return line.category, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
        if len(values) == 4 and _is_in_range(values) and min(values[2:]) >= 0:
            x, y, width, height = values
            return line.category, x - width / 2, y - height / 2, width, height
    hint = ' For a box that is followed by keypoints, set `detection.label_format = "pose"`.' * (len(values) > 4)
    raise UserError(
        f"{line} is not `class x_center y_center width height` or `class x1 y1 x2 y2 ...`: an integer, and "
        f"fractions of the image's size from 0 to 1, separated by spaces.{hint}"
    )
