"""The name and the value of a case's `metric`, as the terminal and the report show them."""

from harness.records.case import Case
from harness.reporting.formatting import MISSING, format_number

_BUILTIN_METRIC_NAMES = {"map": "mAP", "miou": "mIoU", "cosine": "Cosine similarity"}


def format_metric_name(case: Case) -> str:
    """Return the display name of `case.metric`, with its reference if that is the FP32 variant and not the labels."""
    accuracy = case.details.get("accuracy", {})
    name = accuracy.get("metric", "Custom metric")
    return _BUILTIN_METRIC_NAMES.get(name, name) + " vs FP32" * (accuracy.get("metric_reference") == "fp32")


def format_task_metric(value: float | None) -> str:
    """Format with four decimals up to 1, since three digits would round a cosine similarity of 0.9996 to 1."""
    if value is None:
        return MISSING
    return f"{value:z.4f}" if 0.01 <= abs(value) <= 1 else format_number(value)
