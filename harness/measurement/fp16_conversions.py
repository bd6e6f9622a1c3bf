"""Verify the FP16 conversion methods on one device, then time them in interleaved rounds."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from device_agents.fp16.bench import METHODS
from device_agents.fp16.yolo import ORDERS, STRIDES, VALUES
from harness.analysis.condition_flags import detect_condition_flags
from harness.analysis.fp16_ranking import assign_ranks, summarize_stages, summarize_times
from harness.config.conversions import CANDIDATES, ConversionSettings
from harness.devices.board_preparation import choose_cpus, wait_for_cool_down
from harness.errors import CaseError
from harness.progress import NULL_PROGRESS, Progress
from harness.records.case import Status
from harness.records.case_details import ConversionIdentity
from harness.records.conversion import Conversion

if TYPE_CHECKING:
    from harness.devices.provisioning.provisioner import Environment
    from harness.devices.session import Session

GROUP_S = 0.3
COOL_DOWN_S = 10

Group = list[Conversion]  # rows that are timed in the same rounds, and ranked against each other


def measure_conversions(
    session: Session, settings: ConversionSettings, progress: Progress = NULL_PROGRESS
) -> list[Conversion]:
    """Return one row per method and configuration. A method's failure sets its status; DeviceError propagates."""
    name = session.device.name
    groups = _plan_groups(
        name, settings, len(choose_cpus(session, "all", None) or ()) or session.facts["cpu_count"] or 1
    )
    rows = list(itertools.chain(*groups))
    try:
        progress.status(name, "verifying the FP16 conversions")
        runner = _ConversionRunner(session, settings, progress)
        runner.verify_methods(rows)
    except CaseError as error:
        return _set_status(rows, "failed", str(error))
    for index, group in enumerate(groups):
        first = group[0]
        progress.status(name, first.workload or f"{first.direction} {first.size:,} values", index, len(groups))
        if verified_rows := [row for row in group if row.status == "ok"]:
            try:
                runner.time_group(verified_rows)
            except CaseError as error:
                _set_status(verified_rows, "failed", str(error))
        assign_ranks(group)
    return rows


def build_unmeasured_conversions(
    device: str, settings: ConversionSettings, status: Status, error: str
) -> list[Conversion]:
    """Return the planned rows for a `device` that could not be used, with `status` and `error` set."""
    return _set_status(list(itertools.chain(*_plan_groups(device, settings, cores=1))), status, error)


def restrict_settings(row: ConversionIdentity, settings: ConversionSettings) -> ConversionSettings:
    """Narrow `settings` to the group of methods that `row` was timed with, in order to remeasure it."""
    if row["workload"]:
        return ConversionSettings.model_validate(
            {"workload": row["workload"], "candidates": _parse_candidate_count(row["data"])}
        )
    uses_file = row["data"] == settings.file_label
    narrowed = {
        "sizes": [row["size"]],
        "data": None if uses_file else [row["data"]],
        "file": settings.file if uses_file else None,
        "alignment": ["aligned" if row["aligned"] else "misaligned"],
        "threads": [row["threads"]],
    }
    return settings.model_copy(update=narrowed | {"workload": None, "candidates": CANDIDATES})


def _parse_candidate_count(data: str) -> int:
    return int(data.removesuffix(" candidates"))


def has_incomplete_conversions(rows: Iterable[Conversion]) -> bool:
    """Return whether any of `rows` failed, was wrong or was unreachable."""
    return any(row.status not in ("ok", "skipped") for row in rows)


def _set_status(rows: list[Conversion], status: Status, error: str) -> list[Conversion]:
    for row in rows:
        row.status, row.error = status, error
    return rows


def _plan_groups(device: str, settings: ConversionSettings, cores: int) -> list[Group]:
    counts = sorted({n for count in settings.threads for n in (range(1, cores + 1) if count == "all" else [count])})
    alignments = [alignment == "aligned" for alignment in sorted(set(settings.alignment))]
    groups = [
        [Conversion(device, method, direction, size, data, aligned, threads) for method in METHODS[direction]]
        for direction in ("widen", "narrow")
        for data, sizes in settings.get_sizes_by_data().items()
        for aligned, threads, size in itertools.product(alignments, counts, sorted(set(sizes)))
    ]
    # The first variant is the common implementation, and is the reference for the others.
    variants = [("astype", ORDERS[0], 1)] + [
        (method, order, threads)
        for order, threads, method in itertools.product(ORDERS, (1, len(STRIDES)), METHODS["widen"])
        if order != "bits-first" or threads == 1  # a few rows are not worth a thread
    ]
    for count in sorted(set(settings.candidates)) if settings.workload else ():
        common: dict[str, Any] = {"data": f"{count} candidates", "workload": settings.workload}
        groups.append(
            [
                Conversion(device, method, "widen", VALUES, threads=threads, pipeline=order, **common)
                for method, order, threads in variants
            ]
        )
    return groups


class _ConversionRunner:
    def __init__(self, session: Session, settings: ConversionSettings, progress: Progress) -> None:
        self._session = session
        self._environment = _select_environment(session, progress)
        self._paths = (
            {settings.file_label: session.upload_files([settings.build_file_blob()])[0]} if settings.file else {}
        )
        self._retry_flagged = True  # until a retry is flagged too

    def verify_methods(self, rows: Sequence[Conversion]) -> None:
        verify_method = functools.cache(self._verify_method)
        for row in rows:
            vars(row).update(verify_method(row.direction, "numpy" if row.method == "astype" else row.method))
            row.runtime = self._environment.runtime

    def _verify_method(self, direction: str, method: str) -> Any:
        """Verify `method` in its own process, so that a crash affects no other method."""
        try:
            return self._run_job("verify_method", 1, {"direction": direction, "name": method})["result"]
        except CaseError as error:
            return {"status": "failed", "error": str(error)}

    def time_group(self, rows: Sequence[Conversion]) -> None:
        first = rows[0]
        if first.workload:
            variants = [(row.method, row.pipeline, row.threads) for row in rows]
            job = {"variants": variants, "candidates": _parse_candidate_count(first.data)}
            summarize_stages(rows, self._run_with_retry(rows, "time_yolov5", job))
        else:
            job = {name: getattr(first, name) for name in ("direction", "size", "aligned")}
            job |= {"methods": [row.method for row in rows], "data": self._paths.get(first.data, first.data)}
            summarize_times(rows, self._run_with_retry(rows, "time_methods", job | {"threads": first.threads}))

    def _run_with_retry(self, rows: Sequence[Conversion], job: str, arguments: dict[str, Any]) -> Any:
        threads, arguments = max(row.threads for row in rows), arguments | {"seconds": GROUP_S}
        response = self._run_job(job, threads, arguments)
        if (flags := detect_condition_flags(response["readings"])) and self._retry_flagged:
            wait_for_cool_down(
                self._session, flags, COOL_DOWN_S, choose_cpus(self._session, "fastest", threads), threads
            )
            response = self._run_job(job, threads, arguments)
            flags = detect_condition_flags(response["readings"])
            self._retry_flagged = not flags
        for row in rows:
            row.flags = [*row.flags, *flags]
        return response["result"]

    def _run_job(self, job: str, threads: int, arguments: dict[str, Any]) -> Any:
        cpus = choose_cpus(self._session, "fastest", threads)
        return self._session.run_conversion_job(self._environment.launch, cpus, threads, job, arguments)


def _select_environment(session: Session, progress: Progress) -> Environment:
    """Return the newest LiteRT, which `simd` needs, else the default one: other methods need only numpy."""
    try:
        return session.get_environment("newest")
    except CaseError as error:
        progress.log(session.device.name, f"converting in the device's default runtime, because {error}")
        return session.get_environment(None)
