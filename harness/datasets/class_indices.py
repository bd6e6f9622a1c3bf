"""Convert stored labels, and a detection data set's categories, to class indices."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from harness.config.section import format_suggestion
from harness.config.task import LabelMapping, LabelOrder
from harness.datasets.annotations import ObjectLabels
from harness.datasets.label_file import normalize_text, read_text
from harness.errors import UserError
from harness.models.graph import Array

# Not 1.000 or 1,000, which may be one or a thousand.
UNAMBIGUOUS_NUMBER = re.compile(r"[+-]?[0-9]{1,15}([.,]0{1,2}|(\.[0-9]+)?[eE]\+?0*[0-9])?")
NUMBER = re.compile(r"[+-]?[0-9][0-9.,' ]*([eE][+-]?[0-9]+)?")

# The 80 categories of the COCO data set. Ten ids below 91 are unused.
_COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True)
class ClassIndices:
    """The class index of each sample."""

    indices: Array | None  # None if the labels are not classes, such as bounding boxes
    sorted_names: list[str] | None = None  # set if the indices come from sorting the names


def list_label_mappings() -> list[LabelMapping]:
    """Return the numberings that models commonly use, the simplest first."""
    return [LabelMapping(order, offset) for order in (None, *get_args(LabelOrder)) for offset in (0, 1, -1)]


def apply_mapping(default: ClassIndices, labels: Array, mapping: LabelMapping) -> Array | None:
    """Return the class indices of `labels` under `mapping`, or None if it needs numbers and they are names."""
    if default.indices is None or mapping.order is None:
        return None if default.indices is None else default.indices + mapping.offset
    names = _decode_names(labels.ravel()) if labels.dtype.kind in "SU" else list(map(str, default.indices.tolist()))
    distinct = sorted(set(names), key=_compute_natural_key if mapping.order == "natural" else None)
    numbers = {name: _parse_integer(name) if mapping.order == "value" else n for n, name in enumerate(distinct)}
    return None if None in numbers.values() else np.array([numbers[name] for name in names]) + mapping.offset


def number_categories(
    labels: ObjectLabels, mapping: LabelMapping, classes: Path | None, class_count: int | None
) -> dict[int, int]:
    """Return the class index of each category that `labels` use, for a detector with `class_count` classes."""
    if class_count and labels.yolo_format in ("pose", "obb"):
        _check_class_count(labels, classes, class_count)
    names, used = labels.category_names, labels.used_categories
    ids = sorted(names or used)
    if names and classes and not mapping.order:
        listed = _read_classes(classes)
        numbers = [listed.get(names[category], listed.get(names[category].casefold())) for category in used]
        if None in numbers:
            unknown = names[used[numbers.index(None)]]
            raise UserError(f"{labels.path}: the category {unknown!r} is not in {classes}, or is there twice.")
        return {category: (n or 0) + mapping.offset for category, n in zip(used, numbers, strict=True)}
    if mapping.order == "text":
        ids.sort(key=lambda category: names[category] if names else str(category))
    elif mapping.order == "value" or not (names or mapping.order):
        return {category: category + mapping.offset for category in used}
    elif not mapping.order and class_count != len(ids):
        if class_count == len(_COCO_CATEGORIES) and set(used) <= set(_COCO_CATEGORIES):
            ids = _COCO_CATEGORIES
        else:  # COCO numbers categories from 1, unless 0 is in use
            first = int(used[0] > 0 if class_count else ids[0] > 0)
            return {category: category - first + mapping.offset for category in used}
    return {category: ids.index(category) + mapping.offset for category in used}


def _check_class_count(labels: ObjectLabels, classes: Path | None, class_count: int) -> None:
    """Raise UserError if the model may be a pose or OBB model, whose keypoints or angle would be decoded as scores."""
    indices = [index for index in _read_classes(classes).values() if index is not None] if classes else []
    expected_count = max(indices) + 1 if indices else labels.class_count
    if class_count > expected_count:
        raise UserError(
            f"{labels.path} has {labels.yolo_format} labels with a class count of {expected_count}, and the model has "
            f"{class_count} values after each box. `map` decodes no keypoints or angles: score such a model with a "
            "custom `metric`. If all of those values are class scores, list the model's classes in `classes`."
        )


def _compute_natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _decode_names(labels: Array) -> list[str]:
    texts = (label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels.tolist())
    return list(map(normalize_text, texts))


def resolve_class_indices(path: Path, labels: Array | None, classes: Path | None) -> ClassIndices:
    """Interpret `labels` as class indices, one-hot vectors or class names.

    Names are looked up in the file `classes`, or else numbered in sorted order. `path` is for error messages.
    """
    if labels is None:
        return ClassIndices(None)
    if labels.size == len(labels):
        labels = labels.reshape(-1)
    if labels.dtype.kind in "SU" and labels.ndim == 1:
        return _resolve_class_names(path, _decode_names(labels), classes)
    if labels.dtype.kind not in "biuf":
        return ClassIndices(None)
    if labels.ndim == 1 and (np.abs(labels) < 2**53).all() and (labels == np.floor(labels)).all():
        return ClassIndices(labels.astype(np.int64))
    if labels.ndim == 2 and ((labels == 1).sum(axis=1) == 1).all() and np.count_nonzero(labels) == len(labels):
        return ClassIndices(labels.argmax(axis=1))
    return ClassIndices(None)


def _resolve_class_names(path: Path, names: list[str], classes: Path | None) -> ClassIndices:
    distinct = sorted(set(names))
    integer_labels = {name: number for name in distinct if (number := _parse_integer(name)) is not None}
    listed = _read_classes(classes) if classes else {}
    listed_indices = {name: listed.get(name, listed.get(name.casefold())) for name in distinct}
    if None not in listed_indices.values():
        return ClassIndices(np.array([listed_indices[name] for name in names], np.int64))
    if len(integer_labels) == len(distinct):
        return ClassIndices(np.array([integer_labels[name] for name in names], np.int64))
    if classes:
        unknown = next(name for name in distinct if listed_indices[name] is None)
        hint = format_suggestion(unknown, list(listed)) if len(listed) < 50 else ""
        raise UserError(f"{path}: the label {unknown!r} is not in {classes}, or is there twice. {hint}".strip())
    if all(NUMBER.fullmatch(name) for name in distinct) or 2 * sum(name in integer_labels for name in names) > len(
        names
    ):
        invalid_name = next(name for name in distinct if name not in integer_labels)
        raise UserError(f"{path}: the labels are class numbers, but {invalid_name!r} is not an integer.")
    indices = {name: number for number, name in enumerate(distinct)}
    return ClassIndices(np.array([indices[name] for name in names], np.int64), distinct)


def _parse_integer(text: str) -> int | None:
    value = float(text.replace(",", ".")) if UNAMBIGUOUS_NUMBER.fullmatch(text) else None
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else None


def _read_classes(path: Path) -> dict[str, int | None]:
    """Return each class index by name and by case-folded name. A name that two classes share maps to None."""
    # A blank line is a class without a name, such as the background, so it counts in the numbering.
    lines = {index: line for index, line in enumerate(map(normalize_text, read_text(path).split("\n"))) if line}
    numbered = [re.fullmatch(r"([0-9]{1,9})[\s:,;]+(.+)", line) for line in lines.values()]
    entries = [(int(match[1]), match[2]) for match in numbered if match] if all(numbered) else list(lines.items())
    exact: dict[str, int | None] = {}
    case_folded: dict[str, int | None] = {}
    for number, name in entries:
        exact[name] = None if name in exact else number
        case_folded[name.casefold()] = None if name.casefold() in case_folded else number
    return case_folded | exact
