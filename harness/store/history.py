"""Read the latency history of cases on the main branch, and find its change points."""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from harness.config.load import to_list
from harness.config.section import format_suggestion
from harness.errors import UserError
from harness.records.case import KEY_COLUMNS, Case, CaseKey, Row, Status
from harness.records.comparison import Verdict
from harness.records.differences import CAUSE_COLUMNS, describe_cause
from harness.records.gate import Timing, get_planned_keys
from harness.records.run import Run
from harness.stats.changepoints import find_steps
from harness.store.baselines import read_newest_on_main
from harness.store.filters import batch_by_run, build_conditions
from harness.store.schema import GATED, GATED_TABLES, results, runs
from harness.store.tables import Tables

CHANGE_POINT_COLUMNS = [
    *KEY_COLUMNS,
    *("case_id", "run", "previous_run", "commit", "previous_commit", "measured_at"),
    *("before_ms", "after_ms", "change_pct", "cause", "facts", "previous_facts"),
]
# Parsing a year of comparisons takes seconds. A quote inside a JSON string is escaped, so only the fields match.
_VERDICT_FIELDS = re.compile(r'"metric":"(\w+)","verdict":"(\w+)"')


class Timeline(NamedTuple):
    """Every main-branch measurement of one case, oldest first, including flagged and failed ones."""

    runs: Sequence[str]
    measured_at: Sequence[str]
    statuses: Sequence[Status]
    p50_ms: NDArray[np.float64]  # NaN where it was not measured
    clean: NDArray[np.bool_]


class Series(NamedTuple):
    """The clean timings of one case, oldest first."""

    runs: Sequence[str]
    measured_at: Sequence[str]
    p50_ms: NDArray[np.float64]


def read_latest_cases(store: Tables, suites: Collection[str] = ()) -> list[Case]:
    """Return each case's newest main-branch measurement with status ok, in `suites` or, if empty, in all."""
    known = sorted({run.suite for run in store.read_runs(on_main=True)})
    if unknown := set(suites).difference(known):
        raise UserError(
            f"--suite {(name := min(unknown))} has no run on the main branch. {format_suggestion(name, known)}"
        )
    cases = {key.id: case for suite in suites or known for key, case in read_newest_on_main(store, suite).items()}
    renames = read_renames(store, on_main=True)
    return [case for case_id, case in cases.items() if renames.get(case_id) not in cases]


def read_renames(store: Tables, **run_filters: Any) -> dict[str, str]:
    """Return the current id of each case of a renamed model, by its earlier id."""
    return {
        earlier.id: key.id
        for run in store.read_runs(**run_filters)
        if run.settings.get("renamed_from")
        for key in get_planned_keys(run)
        for earlier in list_earlier_keys(key, run)
    }


def list_earlier_keys(key: CaseKey, run: Run) -> list[CaseKey]:
    """Return the keys that the case `key` of `run` had before its model was renamed."""
    return [replace(key, model=name) for name in run.settings.get("renamed_from", {}).get(key.model, ())]


def read_timelines(store: Tables, **filters: Any) -> dict[str, Timeline]:
    """Return the timelines that match the column `filters`, by case id. `kind="model"` excludes FP16 conversions.

    The timeline of a renamed model starts with the measurements under its earlier names.
    """
    renames = read_renames(store, on_main=True)
    case_ids = set(to_list(filters.get("case_id")))
    if renames and case_ids:
        filters["case_id"] = case_ids | {earlier for earlier, current in renames.items() if current in case_ids}
    timelines = {}
    with store.begin_read() as connection:
        main_run_ids = set(connection.scalars(select(runs.c.id).where(runs.c.on_main)))
        for table in GATED_TABLES:
            query = (
                select(*(table.c[name] for name in ("case_id", "run", "measured_at", "status", "p50_ms", "clean")))
                .where(*build_conditions(table, {"kind": GATED, **filters}))
                .order_by(table.c.case_id, table.c.measured_at)
            )
            rows = (row for row in connection.execute(query) if row[1] in main_run_ids)
            for case_id, group in groupby(rows, itemgetter(0)):
                timelines[case_id] = _build_timeline(row[1:] for row in group)
    for earlier, current in renames.items():
        if earlier in timelines and (current in timelines or current in case_ids):
            entries = [*zip(*timelines.pop(earlier), strict=True), *zip(*timelines.get(current, ()), strict=True)]
            timelines[current] = _build_timeline(sorted(entries, key=itemgetter(1)))
    return timelines


def _build_timeline(entries: Iterable[Sequence[Any]]) -> Timeline:
    run_ids, times, statuses, timings, clean = zip(*entries, strict=True)
    return Timeline(run_ids, times, statuses, np.array(timings, float), np.array(clean, bool))


def read_series(store: Tables, **filters: Any) -> dict[str, Series]:
    """Return the clean timings of the cases that `read_timelines` returns, omitting those that have none."""
    return select_clean_series(read_timelines(store, clean=True, **filters))


def select_clean_series(timelines: Mapping[str, Timeline]) -> dict[str, Series]:
    """Return the clean timings of each of `timelines` that has any."""
    series_by_id = {}
    for case_id, timeline in timelines.items():
        if (mask := timeline.clean & (timeline.p50_ms > 0)).any():
            run_ids, times = (list(compress(values, mask.tolist())) for values in (timeline.runs, timeline.measured_at))
            series_by_id[case_id] = Series(run_ids, times, timeline.p50_ms[mask])
    return series_by_id


def read_verdicts(store: Tables, run_ids: Sequence[str]) -> dict[str, set[tuple[str, Verdict]]]:
    """Return the distinct metrics and verdicts of the stored comparisons, for each of `run_ids` that has any."""
    verdicts: dict[str, set[tuple[str, Verdict]]] = {}
    conditions = build_conditions(results, {"kind": "comparisons", "run": run_ids})
    with store.begin_read() as connection:
        for run_id, content in connection.execute(select(results.c.run, results.c.content).where(*conditions)):
            verdicts.setdefault(run_id, set()).update(_VERDICT_FIELDS.findall(zlib.decompress(content).decode()))
    return verdicts


def build_series(newest_first: Sequence[Timing]) -> Series:
    """Return the series of the timings `newest_first`, without control measurements."""
    timings = [timing for timing in reversed(newest_first) if timing.kind in GATED]
    latencies_ms = np.array([timing.p50_ms for timing in timings])
    return Series([timing.run for timing in timings], [timing.measured_at for timing in timings], latencies_ms)


def find_change_points(store: Tables, series_by_id: Mapping[str, Series] | None = None, **filters: Any) -> list[Row]:
    """Return the change points of `series_by_id`, or else of the series that match `filters`, oldest first."""
    series_by_id = read_series(store, **filters) if series_by_id is None else series_by_id
    steps = [
        (case_id, history.runs[step.position - 1], history.runs[step.position], step)
        for case_id, history in series_by_id.items()
        for step in find_steps(history.p50_ms)
    ]
    cause_rows = _read_cause_rows(store, {(case_id, run) for case_id, *pair, _ in steps for run in pair})
    points = []
    for case_id, previous_run, run, step in steps:
        before, after = cause_rows[previous_run, case_id], cause_rows[run, case_id]
        reason = describe_cause(before, after)
        if reason or run != series_by_id[case_id].runs[-1]:  # a step without a cause needs a second run
            row = after | {f"previous_{name}": before[name] for name in ("run", "commit", "facts")} | step._asdict()
            row |= {"case_id": case_id, "change_pct": 100 * (step.after_ms / step.before_ms - 1), "cause": reason}
            points.append({name: row[name] for name in CHANGE_POINT_COLUMNS})
    return sorted(points, key=itemgetter("measured_at"))


def _read_cause_rows(store: Tables, case_run_ids: Collection[tuple[str, str]]) -> dict[tuple[str, str], Row]:
    columns = [*KEY_COLUMNS, "case_id", "run", "measured_at", *CAUSE_COLUMNS]
    renames = read_renames(store) if case_run_ids else {}
    earlier_ids = [(old, run) for old, new in renames.items() for case_id, run in case_run_ids if case_id == new]
    rows: dict[tuple[str, str], Row] = {}
    for table in GATED_TABLES:
        query = select(*(table.c[name] for name in columns), runs.c.commit).join(runs, runs.c.id == table.c.run)
        for run, batch in batch_by_run([*case_run_ids, *earlier_ids]):
            matches = store.fetch_rows(
                query.where(*build_conditions(table, {"run": run, "kind": GATED, "case_id": batch}))
            )
            rows |= {(run, row["case_id"]): row for row in matches}
    return {(run, renames.get(case_id, case_id)): row for (run, case_id), row in rows.items()} | rows
