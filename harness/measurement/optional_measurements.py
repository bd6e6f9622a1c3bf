"""The measurements that follow a case's trials: delegation time, energy, sustained load, accuracy and the profile."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from harness.config.backends import get_backend_traits
from harness.errors import CaseError
from harness.measurement.delegation_time import measure_delegation_time
from harness.measurement.operator_profile import profile_workload
from harness.measurement.planning.plan import PlannedCase
from harness.measurement.sustained_load import measure_energy, measure_sustained_load
from harness.measurement.workload import deploy_workload
from harness.records.case import Case

if TYPE_CHECKING:
    from harness.devices.session import Session
    from harness.store import Store


@dataclass(frozen=True)
class OptionalMeasurements:
    """The measurements and checks that the user has requested."""

    sustain_s: float | None = None
    rate: float | None = None
    profile: bool = False
    full_delegation: bool = False  # an operator that is not delegated fails the case


def add_optional_measurements(
    session: Session, planned: PlannedCase, case: Case, optional: OptionalMeasurements, store: Store
) -> None:
    """Set the columns of `case` that its trials do not. Raises CaseError if the case fails."""
    deployed = deploy_workload(session, planned.workload)
    if optional.full_delegation and case.cpu_ops and get_backend_traits(planned.key.backend).expects_delegation:
        raise CaseError(f"not fully delegated: {', '.join(case.cpu_ops)} stayed on the CPU")
    measure_delegation_time(session, planned.workload, case)
    measure_energy(session, deployed, case)
    measure_sustained_load(session, deployed, case, seconds=optional.sustain_s, rate=optional.rate)
    if planned.validation is not None:
        from harness.measurement.accuracy.scores import add_accuracy

        add_accuracy(session, case, planned, planned.fp32, store, session.progress)
    elif case.precision != "fp32" or case.arithmetic:
        from harness.measurement.output_comparison import add_output_comparison

        add_output_comparison(session, case, planned, store, session.progress)
    if optional.profile:
        _store_profile(session, planned, case.run, store)


def _store_profile(session: Session, planned: PlannedCase, run_id: str, store: Store) -> None:
    key = planned.key
    try:
        operators = profile_workload(session, planned.workload)
    except CaseError as error:
        session.progress.log(key.device, f"{key.label}: no profile: {error}")
        return
    if operators and operators[0].warning:
        session.progress.log(key.device, f"{key.label}: in its profile, {operators[0].warning}")
    other_rows = [
        row for row in store.read_rows("operators", run=run_id, device=key.device) if row["case_id"] != key.id
    ]
    rows = [replace(operator, case_id=key.id, case=key.label) for operator in operators]
    store.add_rows(run_id, "operators", [*other_rows, *rows], device=key.device)
