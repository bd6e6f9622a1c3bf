"""Compute a variant's accuracy from its outputs and those of the FP32 reference."""

import math
from dataclasses import dataclass, field
from typing import SupportsInt, TypedDict

import numpy as np

from harness.analysis.label_mapping import check_class_mapping
from harness.analysis.task_metrics import TaskMetric, create_task_metric
from harness.datasets.dataset import Dataset
from harness.models.classifier_head import ClassifierHead, find_classifier_head
from harness.models.graph import Array, ModelFile, Signature
from harness.records.case_details import AccuracyDetails, OutputDetails
from harness.stats.accuracy import OutputErrorAccumulator, compute_label_ranks, compute_paired_loss, pack_hits

MAX_REPORTED_CHANNELS = 20


class AccuracyColumns(TypedDict, total=False):
    """The accuracy fields of a `Case`. A figure that was not measured is absent."""

    accuracy_samples: int
    top1: float
    top5: float | None
    top1_loss: float
    top1_loss_low: float
    top1_loss_high: float
    agreement: float
    sqnr_db: float
    max_error: float | None
    metric: float


@dataclass
class AccuracyScore:
    """The accuracy results of one case."""

    columns: AccuracyColumns = field(default_factory=AccuracyColumns)
    flags: list[str] = field(default_factory=list)
    details: AccuracyDetails = field(default_factory=AccuracyDetails)


class AccuracyScorer:
    """Accumulates the accuracy of one signature. Top-1 requires both `head` and `labels`."""

    def __init__(
        self,
        signature: Signature,
        head: ClassifierHead | None,
        labels: Array | None,
        task_metric: TaskMetric | None = None,
        data: Dataset | None = None,
    ) -> None:
        """With `data`, `compute_score` also checks that the labels are numbered like the model's classes."""
        self.task_metric, self._data = task_metric, data
        self._predictions: list[Array] = []  # of the reference, if there is one
        self._names = [tensor.name for tensor in signature.outputs]
        self._head, self._labels = head, labels
        self._output_errors = [OutputErrorAccumulator() for _ in signature.outputs]
        self._ranks = np.zeros((2, 0 if labels is None else len(labels)), np.int32)  # rows: variant, reference
        self._sample_count = self._compared_count = self._agreement_count = 0
        self._has_nonfinite_output = False

    @classmethod
    def from_dataset(cls, model: ModelFile, signature: Signature, data: Dataset) -> AccuracyScorer:
        """Return a scorer for all samples of `data`, in order, with its labels and its built-in metric."""
        head = find_scored_head(model, signature, data)
        return cls(signature, head, data.labels, create_task_metric(model, signature, data), data)

    def add_batch(self, count: int, outputs: list[Array], reference: list[Array] | None) -> None:
        """Add the next `count` samples. Each output holds real values, with samples on the first axis."""
        self._has_nonfinite_output |= any(
            values.dtype.kind == "f" and not np.isfinite(values).all() for values in outputs
        )
        for errors, actual, expected in zip(self._output_errors, outputs, reference or (), strict=False):
            if actual.dtype.kind in "fiub":
                errors.add_batch(expected, actual)
        if self.task_metric:
            for index in range(count):
                sample = [values[index] for values in outputs]
                expected_sample = [values[index] for values in reference or ()]
                self.task_metric.add_sample(self._sample_count + index, sample, expected_sample or sample)
        if self._head:
            variants = [outputs, reference] if reference else [outputs]
            scores = [
                self._head.get_class_scores(variant[self._head.output_index].reshape(count, -1)) for variant in variants
            ]
            if self._labels is not None:
                self._predictions.append(scores[-1].argmax(axis=1))
                span = slice(self._sample_count, self._sample_count + count)
                self._ranks[: len(variants), span] = [
                    compute_label_ranks(values, self._labels[span]) for values in scores
                ]
            if reference:
                self._agreement_count += int(np.sum(compute_label_ranks(scores[0], scores[1].argmax(axis=1)) == 0))
        self._sample_count += count
        self._compared_count += count if reference else 0

    def compute_score(self) -> AccuracyScore:
        """Return the results for the samples added so far. Raises `LabelMappingError` if the labels do not fit."""
        if self._data and self._head and self._predictions:
            check_class_mapping(self._data, np.concatenate(self._predictions), self._head.class_count)
        score = AccuracyScore(
            {"accuracy_samples": self._sample_count}, ["nonfinite_output"] if self._has_nonfinite_output else []
        )
        if self._head and self._labels is not None:
            ranks, reference_ranks = self._ranks[:, : self._sample_count]
            score.columns["top1"] = self._to_percent(np.sum(ranks == 0))
            score.columns["top5"] = self._to_percent(np.sum(ranks < 5)) if self._head.class_count >= 5 else None
            score.details["hits"] = pack_hits(ranks == 0)
            score.details["class_count"] = self._head.class_count
            if self._compared_count:
                loss = compute_paired_loss(reference_ranks == 0, ranks == 0)
                score.columns |= {"top1_loss": loss.value, "top1_loss_low": loss.low, "top1_loss_high": loss.high}
        if self._head and self._compared_count:
            score.columns["agreement"] = self._to_percent(self._agreement_count)
        if compared := [pair for pair in zip(self._names, self._output_errors, strict=True) if pair[1].sample_count]:
            outputs = [_describe_output(name, errors) for name, errors in compared]
            score.columns["sqnr_db"] = min(errors.sqnr_db for _, errors in compared)
            score.columns["max_error"] = _replace_nonfinite(max(errors.max_error for _, errors in compared))
            score.flags += ["collapsed_output"] if any(output["collapsed"] for output in outputs) else []
            score.details["outputs"] = outputs
        if self.task_metric:
            score.columns["metric"] = self.task_metric.compute_value()
            score.details["metric_reference"] = "labels" if self.task_metric.has_labels else "fp32"
            if not self._compared_count:  # a variant's low score may be its own fault
                self.task_metric.check_label_mapping()
        return score

    def _to_percent(self, count: SupportsInt) -> float:
        return 100 * int(count) / self._sample_count


def find_scored_head(model: ModelFile, signature: Signature, data: Dataset) -> ClassifierHead | None:
    """Return the classification output, unless the metric of `data` shows that the model is no classifier."""
    head = find_classifier_head(model, signature)
    if not head or not data.task.metric:
        return head
    has_all_classes = data.labels is not None and data.labels.max() + 1 == head.class_count
    is_classifier = has_all_classes or head.operator_type in ("SOFTMAX", "ARG_MAX")
    return head if is_classifier and data.task.metric == "cosine" else None


def _describe_output(name: str, errors: OutputErrorAccumulator) -> OutputDetails:
    collapsed = errors.find_collapsed_channels()
    return {
        "name": name,
        "sqnr_db": errors.sqnr_db,
        "max_error": _replace_nonfinite(errors.max_error),
        "collapsed": len(collapsed),
        "collapsed_channels": collapsed[:MAX_REPORTED_CHANNELS],
    }


def _replace_nonfinite(value: float) -> float | None:
    return value if math.isfinite(value) else None
