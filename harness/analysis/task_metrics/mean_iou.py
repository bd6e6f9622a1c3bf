"""The mean intersection over union of a semantic segmentation."""

from collections import Counter

import numpy as np

from harness.analysis.label_mapping import LabelMappingError, check_metric_mapping
from harness.analysis.task_metrics.base import TaskMetric
from harness.config.task import LabelMapping
from harness.datasets.dataset import Dataset
from harness.models.graph import Array, ModelFile, Signature

IGNORED_LABEL = 255

type _Confusion = Counter[tuple[int, int]]  # pixel counts by stored label and predicted class


class MeanIou(TaskMetric):
    """Pixels are counted over the whole data set. The mean is over the classes that are labelled or predicted."""

    def __init__(self, model: ModelFile, signature: Signature, data: Dataset) -> None:
        super().__init__(model, signature, data)
        self.has_labels = data.has_masks
        self._layout = data.get_image_layout(signature)
        self._confusion: _Confusion = Counter()
        self._class_count: int | None = None
        # Operators between an activation and the output, such as a resize, keep its range.
        operators = [op.op for op in model.get_operators(signature.subgraph)]
        last_operator = next((op for op in reversed(operators) if op == "LOGISTIC" or "CONV" in op), None)
        self._has_arg_max = "ARG_MAX" in operators  # its indices may have been cast to floats
        self._threshold = 0.5 if last_operator == "LOGISTIC" else 0.0

    def add_sample(self, index: int, outputs: list[Array], reference: list[Array]) -> None:
        predicted = self._predict_classes(outputs)
        expected = self.data.read_mask(index) if self.has_labels else self._predict_classes(reference)
        left, top, width, height = self._layout.regions[index] if self.has_labels else (0, 0, 1, 1)
        rows, has_row = _map_pixels(expected.shape[0], top, height, predicted.shape[0])
        columns, has_column = _map_pixels(expected.shape[1], left, width, predicted.shape[1])
        predicted, expected = predicted[np.ix_(rows, columns)], expected[np.ix_(has_row, has_column)]
        base = int(predicted.max(initial=0)) + 1
        pairs, counts = np.unique(expected * base + predicted, return_counts=True)
        self._confusion.update({divmod(pair, base): n for pair, n in zip(pairs.tolist(), counts.tolist(), strict=True)})

    def compute_value(self) -> float:
        offset = self.data.task.mapping.offset if self.has_labels else 0
        confusion = self._select_labelled_pixels(offset)
        highest = max((label for label, _ in confusion), default=0)
        if self._class_count and highest >= self._class_count:
            raise LabelMappingError(
                f"{self.data.path}: a mask has the class {highest}, and {self.model.name} has {self._class_count} "
                f"classes, numbered from 0. Mark ignored pixels with {IGNORED_LABEL}, or set `label_offset`."
            )
        return _compute_mean_iou(confusion)

    def check_label_mapping(self) -> None:
        if self.has_labels and len({label for label, _ in self._confusion}) > 1:
            scores = {LabelMapping(None, n): _compute_mean_iou(self._select_labelled_pixels(n)) for n in (0, 1, -1)}
            check_metric_mapping(self.data.path, "miou", self.compute_value(), scores)

    def _select_labelled_pixels(self, offset: int) -> _Confusion:
        if not self.has_labels:
            return self._confusion
        labels = {label for label, _ in self._confusion}
        is_black_and_white = labels <= {0, IGNORED_LABEL} and self._class_count in (2, None)
        confusion: _Confusion = Counter()
        for (label, predicted), count in self._confusion.items():
            if is_black_and_white:
                confusion[int(label > 0), predicted] += count
            elif label + offset >= 0 and (label != IGNORED_LABEL or (self._class_count or 0) > IGNORED_LABEL):
                confusion[label + offset, predicted] += count
        return confusion

    def _predict_classes(self, outputs: list[Array]) -> Array:
        """Return the class of each pixel in the first output that is a map of scores or of class indices."""
        values = next((values for values in outputs if values.ndim in (2, 3)), None)
        if values is None:
            raise self.build_output_error(outputs, "scores of the shape HxWxC or CxHxW, or class indices of HxW")
        is_channels_first = values.ndim == 3 and self._is_channels_first(values)
        values = np.moveaxis(values, 0, -1) if is_channels_first else np.atleast_3d(values)
        if values.shape[2] > 1:
            self._class_count = values.shape[2]
            return np.asarray(values.argmax(axis=2))
        if values.dtype.kind != "f" or self._has_arg_max:
            return np.asarray(np.nan_to_num(values[..., 0]), np.int64)
        self._class_count = 2
        return np.asarray(values[..., 0] > self._threshold, np.int64)

    def _is_channels_first(self, values: Array) -> bool:
        """The spatial axes have the input's aspect ratio. If that is ambiguous, the layout is the input's."""
        aspect_ratio = self._layout.width / self._layout.height
        last, first = (abs(np.log(values.shape[i + 1] / values.shape[i] / aspect_ratio)) for i in (0, 1))
        return self._layout.channels_first if abs(first - last) < 0.1 else bool(first < last)


def _map_pixels(size: int, start: float, extent: float, output_size: int) -> tuple[Array, Array]:
    """Return the output pixel under each mask pixel along one axis, and which mask pixels were not cropped away."""
    indices = np.floor((start + extent * (np.arange(size) + 0.5) / size) * output_size).astype(np.int64)
    is_visible = (indices >= 0) & (indices < output_size)
    return indices[is_visible], is_visible


def _compute_mean_iou(confusion: _Confusion) -> float:
    unions: Counter[int] = Counter()
    for classes, count in confusion.items():
        unions.update(dict.fromkeys(classes, count))
    return float(np.mean([confusion[index, index] / union for index, union in unions.items()] or [0]))
