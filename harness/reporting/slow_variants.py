"""Explains why a variant is slower than FP32, or spends most of its time outside the delegate."""

from collections.abc import Sequence

from harness.analysis.speedup import compute_speedups
from harness.config.backends import get_backend_traits
from harness.records.case import Case, CaseKey

MIN_SLOWDOWN = 1.25  # above the differences between equally fast variants on a busy device
MAX_LISTED_TYPES = 3

# The usual cause where delegation does not explain it.
_PRECISION_CAUSES = {
    "dynamic": "it quantizes each layer's input in every inference",
    "int16": "few kernels are optimized for INT16",
    "mixed": "it converts between INT8 and FP32 around each float layer",
}


def explain_slow_variants(cases: Sequence[Case]) -> dict[CaseKey, str]:
    """Return a sentence for each case that is flagged `not_delegated`, or is much slower than its FP32 variant."""
    speedups, explanations = compute_speedups(cases), {}
    for case in (case for case in cases if case.status == "ok"):
        slowdown = 1 / speedups[case.key].ratio if case.key in speedups else 1.0
        is_slower, is_flagged = slowdown >= MIN_SLOWDOWN, "not_delegated" in case.flags
        if is_flagged or (is_slower and _is_delegation_costly(case, slowdown)):
            cause = _describe_delegation(case)
        elif is_slower and case.precision in _PRECISION_CAUSES:
            cause = f"probably because {_PRECISION_CAUSES[case.precision]}; `boardbench profile` times each layer"
        else:
            continue
        explanations[case.key] = f"{slowdown:.1f}× as slow as FP32: " * is_slower + cause
    return explanations


def _is_delegation_costly(case: Case, slowdown: float) -> bool:
    """Return whether undelegated operators explain at least half of the extra time, or may if it was not measured."""
    if not (case.cpu_ops and get_backend_traits(case.key.backend).expects_delegation):
        return False
    return case.delegated_time_pct is None or 1 - case.delegated_time_pct / 100 >= (1 - 1 / slowdown) / 2


def _describe_delegation(case: Case) -> str:
    if not case.partitions:
        return "the delegate took no operator"
    counts, shares = case.cpu_ops or {}, case.details.get("cpu_op_time_pct", {})
    types = sorted(counts, key=lambda name: -shares.get(name, 0))
    listed = ", ".join(f"{counts[name]} {name}" for name in types[:MAX_LISTED_TYPES])
    if others := sum(counts[name] for name in types[MAX_LISTED_TYPES:]):
        listed += f" and {others} more"
    effects = [] if case.delegated_time_pct is None else [f"take {100 - case.delegated_time_pct:.0f}% of the time"]
    if case.partitions > 1:
        effects.append(f"split the graph into {case.partitions} partitions")
    return f"undelegated operators ({listed}) {' and '.join(effects) or 'run on plain CPU kernels'}"
