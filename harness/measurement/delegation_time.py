"""Measures the delegated share of a model's latency. A few slow operators can outweigh many fast ones."""

from collections import defaultdict
from typing import TYPE_CHECKING

from harness.config.backends import get_backend_traits
from harness.errors import CaseError
from harness.measurement.operator_profile import profile_workload
from harness.measurement.workload import Workload
from harness.records.case import Case

if TYPE_CHECKING:
    from harness.devices.session import Session

MIN_DELEGATED_TIME_PCT = 50


def measure_delegation_time(session: Session, workload: Workload, case: Case) -> None:
    """Set `delegated_time_pct` and, from it, the flag `not_delegated`.

    Only a partly delegated model is profiled. Without a profiler, the flag keeps its value from the operator count.
    """
    if not get_backend_traits(workload.backend).expects_delegation:
        return
    if not (case.cpu_ops and case.partitions):
        case.delegated_time_pct = 100.0 if case.partitions else 0.0
        return
    if get_backend_traits(workload.backend).compute_unit == "gpu":
        return  # its profiler is slow, and runs the CPU operators without XNNPACK
    try:
        operators = profile_workload(session, workload)
    except CaseError:
        return
    if not any(operator.share_pct for operator in operators):
        return
    shares: dict[str, float] = defaultdict(float)
    for operator in operators:
        if not operator.delegated and operator.share_pct:
            shares[operator.op] += operator.share_pct
    case.details["cpu_op_time_pct"] = dict(sorted(shares.items(), key=lambda item: -item[1]))
    case.delegated_time_pct = max(100 - sum(shares.values()), 0.0)
    case.flags = [flag for flag in case.flags if flag != "not_delegated"]
    if case.delegated_time_pct < MIN_DELEGATED_TIME_PCT:
        case.flags.append("not_delegated")
