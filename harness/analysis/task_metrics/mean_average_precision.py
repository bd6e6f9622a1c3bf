"""The mean average precision of an object detector."""

import numpy as np

from harness.analysis.label_mapping import LabelMappingError, check_metric_mapping
from harness.analysis.task_metrics.base import TaskMetric
from harness.analysis.task_metrics.detection_decoding import DetectionDecoder, Detections, find_output_roles
from harness.config.task import LabelMapping
from harness.datasets.annotations import ImageObjects, ObjectLabels
from harness.datasets.class_indices import list_label_mappings, number_categories
from harness.datasets.dataset import Dataset
from harness.errors import UserError
from harness.models.graph import Array, ModelFile, Signature

REFERENCE_MIN_SCORE = 0.25  # without labels, the reference's detections from this score up are the ground truth
MAPPING_CHECK_IMAGE_COUNT = 200


class MeanAveragePrecision(TaskMetric):
    """COCO's mAP at IoU 0.50 to 0.95, in the coordinates of the original images."""

    def __init__(self, model: ModelFile, signature: Signature, data: Dataset) -> None:
        super().__init__(model, signature, data)
        self.has_labels = data.objects is not None
        self._layout = layout = data.get_image_layout(signature)
        self._decoder = DetectionDecoder(
            data.task.detection,
            layout.width,
            layout.height,
            find_output_roles(model, signature),
            data.objects.class_count if data.objects else None,
        )
        self._detections: list[Detections] = []
        self._reference_detections: list[Detections] = []

    def add_sample(self, index: int, outputs: list[Array], reference: list[Array]) -> None:
        self._detections.append(self._detect_objects(index, outputs))
        if not self.has_labels:
            is_same = reference is outputs
            self._reference_detections.append(
                self._detections[-1] if is_same else self._detect_objects(index, reference)
            )

    def compute_value(self) -> float:
        if labels := self.data.objects:
            return self._score_labels(labels, self._number_categories(labels), len(self._detections))
        return self._score_reference()

    def check_label_mapping(self) -> None:
        if not (labels := self.data.objects):
            return
        count, current = min(len(self._detections), MAPPING_CHECK_IMAGE_COUNT), self._number_categories(labels)
        score = self._score_labels(labels, current, count)
        tried, scores = [current], dict[LabelMapping, float]()
        for mapping in list_label_mappings() if score < 0.5 else ():  # a higher score cannot be doubled
            indices = number_categories(labels, mapping, self.data.classes, self._decoder.class_count)
            if indices not in tried and self._find_invalid_category(indices) is None:
                tried.append(indices)
                scores[mapping] = self._score_labels(labels, indices, count)
        check_metric_mapping(labels.path, "map", score, scores)

    def _detect_objects(self, index: int, outputs: list[Array]) -> Detections:
        detections = self._decoder.decode_outputs(outputs)
        if detections is None:
            raise self.build_output_error(
                outputs, "YOLOv5's Nx(5+C), YOLOv8's (4+C)xN, or an SSD's decoded boxes with their scores"
            )
        if self.has_labels:
            left, top, width, height = self._layout.regions[index]
            return detections._replace(boxes=((detections.boxes - (left, top) * 2) / ((width, height) * 2)).clip(0, 1))
        # An empty box overlaps nothing, not even itself.
        return detections.select_rows((detections.boxes[:, 2:] > detections.boxes[:, :2]).all(axis=1))

    def _number_categories(self, labels: ObjectLabels) -> dict[int, int]:
        indices = number_categories(labels, self.data.task.mapping, self.data.classes, self._decoder.class_count)
        if (category := self._find_invalid_category(indices)) is not None:
            class_count = self._decoder.class_count
            raise LabelMappingError(
                f"{labels.path}: category {category} maps to class {indices[category]}, and the classes of "
                f"{self.model.name} are numbered from 0{f' to {class_count - 1}' if class_count else ''}. "
                "Set `classes`, `label_order` or `label_offset`, or `detection.format` if that count is wrong."
            )
        return indices

    def _find_invalid_category(self, indices: dict[int, int]) -> int | None:
        limit = self._decoder.class_count or np.inf
        return next((category for category, index in indices.items() if not 0 <= index < limit), None)

    def _score_labels(self, labels: ObjectLabels, class_indices: dict[int, int], count: int) -> float:
        from harness.analysis.task_metrics.coco_evaluation import compute_map

        objects = [labels.images[name] for name in (self.data.files or [])[:count]]
        return compute_map(objects, self._detections[:count], class_indices)

    def _score_reference(self) -> float:
        from harness.analysis.task_metrics.coco_evaluation import compute_map

        best_score = max(image.scores.max(initial=0) for image in self._reference_detections)
        if not best_score:
            raise UserError("the FP32 variant detects no object, so `map` has no ground truth. Check `preprocess`")
        objects = []
        for image in self._reference_detections:
            boxes, _, classes = _select_confident(image, min(REFERENCE_MIN_SCORE, best_score / 2))
            boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
            objects.append(ImageObjects((1, 1), boxes, classes, np.zeros(len(classes), bool)))
        classes = np.unique(np.concatenate([image.categories for image in objects])).tolist()
        return compute_map(objects, self._detections, {index: index for index in classes})


def _select_confident(detections: Detections, min_score: float) -> Detections:
    """Select the detections from `min_score` up, and no more than the 100 that COCO evaluates."""
    order = np.argsort(-detections.scores, kind="stable")[:100]
    return detections.select_rows(order[detections.scores[order] >= min_score])
