"""Measures a case's accuracy on its own device and backend, against the FP32 variant on that device's CPU."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from harness.analysis.label_mapping import LabelMappingError
from harness.analysis.scoring import AccuracyScore, AccuracyScorer, find_scored_head
from harness.analysis.task_metrics import create_task_metric
from harness.config.backends import DEFAULT_BACKEND, REFERENCE_BACKEND
from harness.datasets.dataset import Dataset
from harness.errors import CaseError, UserError
from harness.measurement.accuracy.custom_metric import compute_metric, load_metric
from harness.measurement.accuracy.evaluation import DatasetEvaluation, OutputBatch, resolve_input_shapes
from harness.models.classifier_head import ClassifierHead, match_outputs
from harness.models.graph import Array
from harness.models.shapes import compute_sample_bytes
from harness.progress import Progress
from harness.records.case import Case

if TYPE_CHECKING:
    from harness.devices.session import Session
    from harness.measurement.planning.plan import PlannedCase
    from harness.store import Store

MAX_CACHED_BYTES = 2 * 10**9  # limit on cached FP32 outputs, unless labels or a metric require every sample


def validate_accuracy(planned: PlannedCase) -> None:
    """Raise UserError if the validation set or the metric function of `planned` cannot be used."""
    settings, data, name = planned.settings, planned.validation, planned.key.model
    levels = [settings.budget, *settings.budget.devices.values()] if settings.budget else []
    if not settings.metric and any(limits.metric is not None for limits in levels):
        raise UserError(
            f'models.{name}: the budget limits `metric`, so set `metric` to map, miou, cosine or "file.py:function".'
        )
    if settings.metric and not data:
        raise UserError(f"models.{name}: `metric` needs a `validation` data set.")
    if settings.custom_metric:
        load_metric(settings.custom_metric)
    if data:
        if not planned.workload.signature.outputs:
            raise UserError(f"{planned.file} has no outputs, so `validation` cannot be used.")
        data.check_samples(resolve_input_shapes(planned.workload))
        if head := _find_classifier_head(planned, data):
            data.check_labels(head.class_count, planned.file)
        _validate_task_metric(planned, data)


def _validate_task_metric(planned: PlannedCase, data: Dataset) -> None:
    """Score placeholder outputs, so that a model or labels that do not fit the built-in metric fail before the run."""
    model, signature = planned.workload.model, resolve_input_shapes(planned.workload)
    if not (metric := create_task_metric(model, signature, data)):
        return
    if not metric.has_labels and not planned.fp32:
        raise UserError(
            f"models.{planned.key.model}: {data.path} has no labels for `{data.task.metric}`, and the model has no "
            "FP32 variant to score against. Add an FP32 file, or set `labels`."
        )
    if all(tensor.shape[:1] == (1,) and -1 not in tensor.dynamic_shape[1:] for tensor in signature.outputs):
        outputs = [
            tensor.dequantize(np.zeros(tensor.shape[1:], "S" if tensor.dtype == "string" else tensor.dtype))
            for tensor in signature.outputs
        ]
        metric.add_sample(0, outputs, outputs)
        if metric.has_labels:
            metric.compute_value()


def add_accuracy(
    session: Session,
    case: Case,
    planned: PlannedCase,
    fp32: PlannedCase | None,
    store: Store | None,
    progress: Progress,
) -> None:
    """Set the accuracy columns of `case`. If the model or the metric function fails, the case becomes `failed`.

    Scores are cached in `store`, if there is one. Raises LabelMappingError if the labels are numbered wrongly.
    """
    data, settings = planned.validation, planned.settings
    if not data or case.status not in ("ok", "wrong_output"):
        return
    head = _find_classifier_head(planned, data)
    count = len(data) if head or settings.metric else _count_cacheable_samples(fp32 or planned, data)
    identity = tuple(filter(None, (case.delegate_hash, case.accelerator, case.driver)))
    evaluation = DatasetEvaluation(session, planned.workload, data, count, planned.key.label, progress, identity)
    try:
        score = _get_or_compute_score(
            evaluation, _create_fp32_evaluation(evaluation, fp32), head, store, use_cache=bool(settings.custom_metric)
        )
        if function := settings.custom_metric:  # never reused: it may read files that the cache key does not cover
            score.columns["metric"] = compute_metric(function, evaluation.iterate_outputs(use_cache=True), data)
    except LabelMappingError:
        raise
    except (CaseError, UserError) as error:
        case.status, case.error = "failed", f"on the validation set, {error}"
        return
    if settings.metric and "metric" in score.columns:
        score.details |= {"metric": settings.metric.rpartition(":")[2], "metric_goal": settings.metric_goal}
    if score.details.get("metric_reference") == "fp32" and planned.fp32 and planned.key == planned.fp32.key:
        progress.log(session.device.name, f"{data.path} has no labels for {settings.metric}: FP32 is the ground truth")
    if data.targets is not None and "top1" not in score.columns and not settings.metric:
        reason = "no single output names a class" if not head else "the labels are not class numbers"
        score.details["note"] = f"top-1 was not measured, since {reason}; `metric` can name a custom one"
    if "note" in score.details:
        progress.log(session.device.name, f"{planned.key.label}: {score.details['note']}")
    for column, value in score.columns.items():
        setattr(case, column, value)
    case.flags += [flag for flag in score.flags if flag not in case.flags]
    case.details["accuracy"] = score.details | {"data": data.hash}


def _find_classifier_head(planned: PlannedCase, data: Dataset) -> ClassifierHead | None:
    signature = planned.workload.signature
    head = find_scored_head(planned.workload.model, signature, data)
    is_autoencoder = head and any(
        signature.outputs[head.output_index].shape == tensor.shape for tensor in signature.inputs
    )
    return None if is_autoencoder and (data.labels is None or planned.settings.metric) else head


def _count_cacheable_samples(planned: PlannedCase, data: Dataset) -> int:
    signature = planned.workload.signature
    # The file stores output shapes for the smallest input. Assume that they grow in proportion to the input.
    growth = compute_sample_bytes(resolve_input_shapes(planned.workload).inputs) / max(
        compute_sample_bytes(signature.inputs), 1
    )
    return max(1, min(len(data), int(MAX_CACHED_BYTES / max(compute_sample_bytes(signature.outputs) * growth, 1))))


def _create_fp32_evaluation(evaluation: DatasetEvaluation, fp32: PlannedCase | None) -> DatasetEvaluation | None:
    """The FP32 variant runs on the CPU, since another backend may compute it in fewer bits."""
    if not fp32:
        return None
    both_undelegated = evaluation.workload.backend == fp32.workload.backend == REFERENCE_BACKEND
    backend = REFERENCE_BACKEND if both_undelegated else DEFAULT_BACKEND
    workload = replace(
        fp32.workload, backend=backend, threads=evaluation.workload.threads or 1, runtime=evaluation.workload.runtime
    )
    return replace(evaluation, workload=workload, label=f"{fp32.key.model} {fp32.key.variant}", backend_identity=())


def _get_or_compute_score(
    evaluation: DatasetEvaluation,
    reference: DatasetEvaluation | None,
    head: ClassifierHead | None,
    store: Store | None,
    use_cache: bool,
) -> AccuracyScore:
    key = f"accuracy {evaluation.key} {reference.key[:32] if reference else None} {bool(head)}"
    key += f" {evaluation.data.task.metric}"
    if store and (cached := store.read_cache(key)):
        score = AccuracyScore(**json.loads(cached))
        return replace(score, details=score.details | {"reused": True})
    score = _compute_score(evaluation, reference, head, use_cache)
    if store and "note" not in score.details:
        store.write_cache(key, json.dumps(asdict(score)).encode())
    return replace(score, details=score.details | {"reused": False})


def _compute_score(
    evaluation: DatasetEvaluation, reference: DatasetEvaluation | None, head: ClassifierHead | None, use_cache: bool
) -> AccuracyScore:
    is_reference = bool(reference and reference.key == evaluation.key)
    expected, note = None, None
    if reference and not is_reference:
        try:
            expected = _ReferenceReader(reference, evaluation)
        except CaseError as error:
            note = f"not compared with FP32: {error}"
    signature, data = resolve_input_shapes(evaluation.workload), evaluation.data
    metric = create_task_metric(evaluation.workload.model, signature, data)
    if metric and not (metric.has_labels or expected or is_reference):
        metric = None
    scorer = AccuracyScorer(signature, head, data.labels, metric, data)
    batches = evaluation.iterate_outputs(use_cache=use_cache or is_reference)
    for batch in _split_batches(batches) if metric else batches:
        scorer.add_batch(batch.count, batch.outputs, expected.read_samples(batch.count) if expected else None)
    score = scorer.compute_score()
    if is_reference and "top1" in score.columns:
        score.columns |= {"top1_loss": 0.0, "top1_loss_low": 0.0, "top1_loss_high": 0.0}
    score.details |= {"note": note} if note else {}
    return score


def _split_batches(batches: Iterator[OutputBatch]) -> Iterator[OutputBatch]:
    """Yield one sample at a time, since the reference's outputs may differ in size from one sample to the next."""
    for batch in batches:
        for index in range(batch.count):
            yield OutputBatch(1, [values[index : index + 1] for values in batch.outputs])


class _ReferenceReader:
    """Reads the FP32 outputs in the variant's output order and batch sizes."""

    def __init__(self, reference: DatasetEvaluation, evaluation: DatasetEvaluation) -> None:
        order = match_outputs(reference.workload.signature.outputs, evaluation.workload.signature.outputs)
        if order is None:
            raise CaseError("the two variants have different outputs")
        self._order = order
        self._batches: Iterator[OutputBatch] = reference.iterate_outputs(use_cache=True)
        self._remainder = OutputBatch(0, [])

    def read_samples(self, count: int) -> list[Array]:
        parts = []
        while count:
            batch = self._remainder if self._remainder.count else next(self._batches)
            part_size = min(count, batch.count)
            parts.append([batch.outputs[index][:part_size] for index in self._order])
            self._remainder = OutputBatch(batch.count - part_size, [values[part_size:] for values in batch.outputs])
            count -= part_size
        return [_concatenate_parts(column) for column in zip(*parts, strict=True)]


def _concatenate_parts(parts: tuple[Array, ...]) -> Array:
    same_shape = len({part.shape[1:] for part in parts}) == 1
    return np.concatenate(parts if same_shape else [part.ravel() for part in parts])
