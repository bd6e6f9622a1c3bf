"""The cosine similarity of embeddings."""

import numpy as np

from harness.analysis.task_metrics.base import TaskMetric
from harness.datasets.dataset import Dataset
from harness.models.graph import Array, ModelFile, Signature


class CosineSimilarity(TaskMetric):
    """The mean over the samples, for the worst real-valued output. Labels that are vectors replace the reference."""

    def __init__(self, model: ModelFile, signature: Signature, data: Dataset) -> None:
        super().__init__(model, signature, data)
        is_vectors = data.labels is None and data.targets is not None and data.targets.ndim > 1
        self._targets = data.targets if is_vectors else None
        self.has_labels = is_vectors
        self._similarities: list[list[float]] = []  # by sample, then by output

    def add_sample(self, index: int, outputs: list[Array], reference: list[Array]) -> None:
        pairs = [pair for pair in zip(outputs, reference, strict=True) if pair[0].dtype.kind == "f"]
        if self._targets is not None:
            target = self._targets[index]
            pairs = [(actual, target) for actual, _ in pairs if actual.size == target.size]
            if len(pairs) != 1:
                raise self.build_output_error(outputs, f"exactly one output of {target.size} values, like each label")
        if not pairs:
            raise self.build_output_error(outputs, "a real-valued output")
        self._similarities.append([_compute_cosine(*pair) for pair in pairs])

    def compute_value(self) -> float:
        return float(np.mean(self._similarities, axis=0).min())


def _compute_cosine(actual: Array, expected: Array) -> float:
    """Return 1 for equal vectors, and otherwise 0 where the cosine is undefined."""
    first, second = (values.astype(np.float64).ravel() for values in (actual, expected))
    if first.size != second.size or not (np.isfinite(first).all() and np.isfinite(second).all()):
        return 0
    if np.array_equal(first, second):
        return 1
    norms = np.sqrt(np.sum(first**2) * np.sum(second**2))
    return float(np.clip(np.sum(first * second) / norms, -1, 1)) if norms else 0
