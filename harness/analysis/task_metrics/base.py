"""The interface of a built-in task metric."""

from abc import ABC, abstractmethod

from harness.datasets.dataset import Dataset
from harness.errors import UserError
from harness.models.graph import Array, ModelFile, Signature, format_shape


class TaskMetric(ABC):
    """Accumulates one variant's score, one sample at a time in the data set's order. Higher is better, up to 1."""

    has_labels: bool  # without labels, the reference's outputs are the ground truth

    def __init__(self, model: ModelFile, signature: Signature, data: Dataset) -> None:
        self.model, self.signature, self.data = model, signature, data

    @abstractmethod
    def add_sample(self, index: int, outputs: list[Array], reference: list[Array]) -> None:
        """Add the real-valued outputs for sample `index`. Raises UserError if the metric cannot decode them."""

    @abstractmethod
    def compute_value(self) -> float:
        """Return the score of the samples added so far."""

    def check_label_mapping(self) -> None:  # noqa: B027 (optional)
        """Raise LabelMappingError if another numbering of the labels gives a far higher score."""

    def build_output_error(self, outputs: list[Array], expected: str) -> UserError:
        """Return the error for `outputs` that do not have the `expected` form."""
        shapes = ", ".join(format_shape(values.shape) for values in outputs)
        return UserError(
            f"{self.data.task.metric} cannot decode the outputs of {self.model.name} ({shapes} for each sample). "
            f'It needs {expected}. For other outputs, set metric = "file.py:function".'
        )
