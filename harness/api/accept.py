"""`boardbench accept`: update baselines, and log each update."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.api.run_selection import load_run_inventory, select_run, select_scope
from harness.command_result import CommandResult
from harness.errors import UserError
from harness.provenance import get_user_name
from harness.records.acceptance import Acceptance
from harness.records.case import Row, flatten_record
from harness.records.gate import Scope, get_planned_keys, is_device_disabled, resolve_current_key
from harness.records.run import get_timestamp
from harness.store import Store, open_store
from harness.store.baselines import read_acceptances, read_baselines, save_acceptance


def accept(
    run: str | None = None,
    *,
    reason: str | None = None,
    on: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    branch: str | None = None,
    undo: bool = False,
    log: bool = False,
    store: str | Path | None = None,
    devices: str | Path | None = None,
) -> CommandResult:
    """Make the `ok` cases of a run the baselines, and retire the cases that it no longer has or supports.

    Args:
        run: The id of a main-branch run or, with `undo`, of an acceptance. Default: the latest.
        reason: Text for the acceptance log.
        on, model: Accept only these devices and models.
        undo: Revert an acceptance.
        log: Only list the acceptances.

    Returns:
        The table `acceptances` and, for a new acceptance, `cases` with the column `action`.
    """
    if (undo or log) and (reason or on or model or branch or (log and (undo or run))):
        raise UserError("--undo takes only an acceptance's id, and --log takes nothing.")
    with open_store(store, create=False) as database:
        if log:
            return CommandResult(acceptances=read_acceptances(database))
        if undo:
            return CommandResult(acceptances=[_undo_acceptance(database, run)])
        accepted_run = select_run(database, run, branch)
        if not accepted_run.on_main:
            raise UserError(
                f"The run {accepted_run.id} is on the branch {accepted_run.branch}, "
                "and only the main branch has baselines. Merge it, and accept the main branch's next run."
            )
        cases = database.read_gated_cases(run=accepted_run.id)
        expected = get_planned_keys(accepted_run) | {case.key for case in cases}
        # An interrupted run retires nothing, since it may not have reached the absent cases.
        run_scope = Scope.from_run(accepted_run) if accepted_run.state == "finished" else Scope(())
        # A baseline is kept until its case succeeds again, under any name, or no longer applies to the device.
        succeeded = {case.key for case in cases if case.status == "ok"}
        unsupported = {case.key for case in cases if case.status == "skipped" and not is_device_disabled(case)}
        removed = {}
        for key, case in read_baselines(database, accepted_run.suite, as_of=accepted_run).items():
            current_key = resolve_current_key(key, accepted_run)
            is_replaced = current_key != key and current_key in succeeded
            if is_replaced or current_key in unsupported or (current_key in run_scope and current_key not in expected):
                removed[key] = current_key, case
        cases = [case for case in cases if case.key not in removed]
        keys = [case.key for case in cases] + [current_key for current_key, _ in removed.values()]
        inventory = load_run_inventory(accepted_run, devices)
        scope = select_scope(on, model, inventory, {key.device for key in keys}, {key.model for key in keys})
        actions = [(case, "accepted" if case.status == "ok" else "left") for case in cases if case.key in scope]
        actions += [(case, "retired") for current_key, case in removed.values() if current_key in scope]
        entry = Acceptance(accepted_run.id, accepted_run.suite, _get_author(), reason)
        entry.accepted = [case.key.id for case, action in actions if action == "accepted"]
        entry.retired = [case.key.id for case, action in actions if action == "retired"]
        if not entry.accepted and not entry.retired:
            raise UserError(f"Nothing to accept: none of the selected cases of the run {accepted_run.id} is ok.")
        save_acceptance(database, entry)
    rows: list[Row] = [flatten_record(case) | {"action": action} for case, action in actions]
    return CommandResult(id=accepted_run.id, acceptances=[entry], cases=rows)


def _undo_acceptance(store: Store, ref: str | None) -> Acceptance:
    active = [entry for entry in read_acceptances(store) if not entry.undone_at]
    matches = [entry for entry in active if entry.id.startswith(ref) or entry.run == ref] if ref else active[-1:]
    if len(matches) != 1:
        problem = (
            f"{ref!r} names {len(matches) or 'no'} acceptances that can be undone"
            if ref
            else "There is no acceptance to undo"
        )
        raise UserError(f"{problem}. `boardbench accept --log` lists them.")
    entry = matches[0]
    entry.undone_at, entry.undone_by = get_timestamp(), _get_author()
    save_acceptance(store, entry)
    return entry


def _get_author() -> str:
    return os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN") or get_user_name()
