"""Records what a backend did with a model: its delegation, its arithmetic, and whether its outputs are correct."""

from device_agents.rpc.messages import InspectionResult
from harness.analysis.output_validation import check_outputs, detect_fp16_arithmetic
from harness.config.backends import get_backend_traits
from harness.measurement.reference_outputs import compute_reference_outputs, unpack_outputs
from harness.measurement.workload import DeployedWorkload
from harness.records.case import Case

_MIN_DELEGATED_PCT = 50


def record_placement(deployed: DeployedWorkload, case: Case, result: InspectionResult) -> None:
    """Set the delegation columns of `case`."""
    report = deployed.backend.interpret_inspection(result)
    case.delegated_pct, case.partitions, case.cpu_ops = report.delegated_pct, report.partitions, report.cpu_ops
    case.delegate_hash, case.accelerator, case.compile_ms = report.delegate_hash, report.accelerator, report.compile_ms
    case.driver, case.input_transfer_ms = report.driver, report.input_transfer_ms
    case.output_transfer_ms = report.output_transfer_ms
    case.flags += report.flags
    if report.details:
        case.details["backend"] = dict(report.details)
    if get_backend_traits(deployed.workload.backend).expects_delegation and report.delegated_pct < _MIN_DELEGATED_PCT:
        case.flags.append("not_delegated")
    if not result["all_finite"]:
        case.flags.append("nonfinite_output")


def verify_outputs(deployed: DeployedWorkload, case: Case, result: InspectionResult) -> None:
    """Compare the device's outputs with the host's, and set the status and the arithmetic of `case`."""
    workload, backend, model = deployed.workload, deployed.backend, deployed.workload.model
    actual, fp16_observed = unpack_outputs(result["outputs"]), None
    if expected := compute_reference_outputs(workload):
        reduced_precision = backend.may_reduce_precision()
        on_gpu = get_backend_traits(workload.backend).compute_unit == "gpu"
        check = check_outputs(
            model, workload.signature, actual, expected, reduced_precision=reduced_precision, on_gpu=on_gpu
        )
        case.output_error = check.error
        if check.fault:
            case.status, case.error = "wrong_output", check.fault
        if check.is_inexact:
            case.flags.append("inexact_output")
        fp16_observed = reduced_precision and detect_fp16_arithmetic(model, actual, expected, check.error)
    if case.output_error is None:
        case.flags.append("output_unchecked")
    arithmetic = backend.determine_arithmetic(fp16_observed)
    if case.status == "wrong_output" and arithmetic == "fp16":
        from harness.measurement.fp16_diagnosis import describe_fp16_faults

        case.error = f"{case.error}. {describe_fp16_faults(workload)}"
    case.arithmetic = None if arithmetic == model.precision else arithmetic
