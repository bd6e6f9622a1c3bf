"""The built-in task metrics. Each is scored against the data set's labels or, without any, against FP32's outputs."""

from harness.analysis.task_metrics.base import TaskMetric
from harness.analysis.task_metrics.cosine import CosineSimilarity
from harness.analysis.task_metrics.mean_average_precision import MeanAveragePrecision
from harness.analysis.task_metrics.mean_iou import MeanIou
from harness.config.task import BuiltinMetric
from harness.datasets.dataset import Dataset
from harness.models.graph import ModelFile, Signature

__all__ = ["TaskMetric", "create_task_metric"]

_METRICS: dict[BuiltinMetric, type[TaskMetric]] = {
    "map": MeanAveragePrecision,
    "miou": MeanIou,
    "cosine": CosineSimilarity,
}


def create_task_metric(model: ModelFile, signature: Signature, data: Dataset) -> TaskMetric | None:
    """Return an accumulator for the built-in metric of `data`, or None if it has none."""
    return _METRICS[data.task.metric](model, signature, data) if data.task.metric else None
