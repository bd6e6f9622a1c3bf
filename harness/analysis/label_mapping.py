"""Detect labels that are numbered differently from the model's classes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from harness.config.task import LabelMapping
from harness.datasets.dataset import Dataset
from harness.errors import UserError
from harness.models.graph import Array
from harness.stats.accuracy import compute_paired_loss

MIN_GAIN = 0.1  # of a score from 0 to 1, that another mapping must add

_ORDER_DESCRIPTIONS = {
    "value": "each label's own number",
    "text": "the labels sorted as text, as in Keras and torchvision",
    "natural": "the labels sorted by numeric value, ignoring letter case",
}


class LabelMappingError(UserError):
    """The labels do not match the model's classes. It stops the command, since every case would be scored wrongly."""


def check_class_mapping(data: Dataset, predictions: Array, class_count: int) -> None:
    """Raise `LabelMappingError` if another mapping gives `predictions` a significantly and far higher top-1."""
    if data.labels is None:
        return
    hits = predictions == data.labels[: len(predictions)]
    scores = {}
    for mapping, labels in data.iter_alternative_labels(class_count):
        other_hits = predictions == labels[: len(predictions)]
        beats_constant_prediction = other_hits.sum() > np.bincount(labels[: len(predictions)]).max()
        if beats_constant_prediction and compute_paired_loss(other_hits, hits).low > 100 * MIN_GAIN:
            scores[mapping] = float(other_hits.mean())
    _raise_for_best(data.path, "top-1", ".2%", float(hits.mean()), scores)


def check_metric_mapping(path: Path, metric: str, score: float, scores: Mapping[LabelMapping, float]) -> None:
    """Raise `LabelMappingError` if one of `scores` is far above `score`, the value with the current mapping."""
    better = {mapping: other for mapping, other in scores.items() if other > max(2 * score, score + MIN_GAIN)}
    _raise_for_best(path, metric, ".3f", score, better)


def _raise_for_best(path: Path, metric: str, spec: str, score: float, scores: Mapping[LabelMapping, float]) -> None:
    if not scores:
        return
    best = max(scores, key=lambda mapping: scores[mapping])
    description = _ORDER_DESCRIPTIONS[best.order] if best.order else "the labels"
    description += f" shifted by {best.offset:+}" if best.offset else "" if best.order else " unshifted"
    raise LabelMappingError(
        f"{path}: the labels are numbered differently from the model's classes. Its {metric} is {score:{spec}} with "
        f"the current mapping, and {scores[best]:{spec}} with {description}. Set {best} for the model in its suite."
    )
