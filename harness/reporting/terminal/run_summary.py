"""The terminal summary of a run, and the plan that `--dry-run` prints."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from harness.analysis.speedup import Speedup, compute_speedups, get_latency_margin
from harness.command_result import CommandResult
from harness.grouping import group_by
from harness.records.case import KEY_COLUMNS, Case, CaseKey
from harness.records.metrics import BYTES_PER_MB
from harness.records.recommendation import Recommendation, exclude_flag_caveats
from harness.reporting.comparisons import format_value
from harness.reporting.flags import FLAG_DESCRIPTIONS
from harness.reporting.formatting import MISSING, format_number, sanitize_text
from harness.reporting.slow_variants import explain_slow_variants
from harness.reporting.task_metric import format_metric_name, format_task_metric
from harness.reporting.terminal.console import build_rich_table
from harness.reporting.terminal.sustained_load import show_sustained


def show_run(console: Console, result: CommandResult, *, verbose: bool = False) -> None:
    """Print the measurements of a run. After a check, print its summary, and the tables only if `verbose` is set."""
    if "findings" not in result.records:
        _show_measurements(console, result)
        console.print(f"Stored as run {result.id}.")
        return
    from harness.reporting.gate import show_check

    if verbose:
        _show_measurements(console, result)
    show_check(console, result, verbose=verbose)


def _show_measurements(console: Console, result: CommandResult) -> None:
    groups = group_by(result.records["cases"], lambda case: (case.key.device, case.key.model))
    for (device, model), cases in groups.items():
        _show_model(console, f"{model} on {device}", cases)
        for recommendation in result.records["recommendations"]:
            has_decision = len(cases) > 1 or cases[0].details.get("budget")
            if (recommendation.device, recommendation.model) == (device, model) and has_decision:
                _show_recommendation(console, recommendation, cases)
        console.print()
    show_sustained(console, result.records["cases"])
    if result.records["conversions"]:
        from harness.reporting.conversions import show_conversions

        show_conversions(console, result)


def _show_model(console: Console, title: str, cases: list[Case]) -> None:
    get_name = _create_name_formatter(cases)
    measured = [case for case in cases if case.status == "ok"]
    speedups = compute_speedups(cases)
    metric_name = next((sanitize_text(format_metric_name(case)) for case in measured if case.metric is not None), "")
    tables: list[dict[str, Callable[[Case], str]]] = [
        {
            "p50 ms": lambda case: format_number(case.p50_ms, get_latency_margin(case)),
            "±": _format_margin,
            "p90 ms": lambda case: format_number(case.p90_ms),
            "speed\nvs FP32": lambda case: str(speedups.get(case.key, MISSING)),
            "95%\ninterval": lambda case: _format_interval(speedups.get(case.key)),
            "compile\nms": lambda case: format_number(case.compile_ms),
            "load\nms": lambda case: format_number(case.load_ms),
            "peak\nMB": lambda case: MISSING if case.peak_mb is None else f"{case.peak_mb:.1f}",
            "size\nMB": lambda case: format_number(case.size_bytes and case.size_bytes / BYTES_PER_MB),
        },
        {
            "top-1 %": lambda case: _format_two_decimals(case.top1),
            "loss": lambda case: _format_two_decimals(case.top1_loss),
            "agree %": lambda case: _format_two_decimals(case.agreement),
            "SQNR dB": lambda case: format_value(case.sqnr_db, "dB").removesuffix(" dB"),
            metric_name: lambda case: format_task_metric(case.metric),
        },
    ]
    setting = " ".join(_format_key_fields(cases[0].key, _get_constant_fields(cases) - {"variant"}))
    console.print(Text(sanitize_text(f"{title} ({setting})" if setting else title), style="bold"))
    for table_index, columns in enumerate(tables):
        cells = {heading: [format_cell(case) for case in measured] for heading, format_cell in columns.items()}
        cells = {heading: column for heading, column in cells.items() if set(column) - {MISSING}}
        if cells:
            names = [get_name(case) + " (emulated)" * case.emulated for case in measured]
            rows = zip(names, *cells.values(), strict=True)
            console.print(
                Padding(
                    build_rich_table(None, ["", *(f">{heading}" for heading in cells)], rows),
                    (table_index > 0, 0, 0, 0),
                    expand=False,
                )
            )
    for accelerator, peers in group_by(cases, lambda case: case.accelerator).items():
        if accelerator:
            console.print(sanitize_text(f"{', '.join(map(get_name, peers))} ran on {accelerator}"))
    cases_by_warning, explanations = defaultdict(list), explain_slow_variants(cases)
    for case in cases:
        if case.status != "ok":
            cases_by_warning[f"{case.status}: {case.error}"].append(get_name(case))
        for flag in case.flags:
            cases_by_warning[f"{flag} ({FLAG_DESCRIPTIONS[flag]})" if flag in FLAG_DESCRIPTIONS else flag].append(
                get_name(case)
            )
        if case.key in explanations:
            cases_by_warning[explanations[case.key]].append(get_name(case))
    for warning, names in cases_by_warning.items():
        affected = "all" if len(names) == len(cases) > 1 else ", ".join(names)
        console.print(Text(sanitize_text(f"! {affected}: {warning}"), style="yellow"))


def _show_recommendation(console: Console, recommendation: Recommendation, cases: list[Case]) -> None:
    if not any(case.status == "ok" for case in cases):
        return
    get_name = _create_name_formatter(cases)
    names = {case.key.id: get_name(case) for case in cases if case.status == "ok"}
    verdict = f"Ship {names[recommendation.case_id]}" if recommendation.case_id in names else "Nothing to ship"
    reason = f": {recommendation.reason}" if recommendation.variant or cases[0].details.get("ship") else ":"
    console.print(Text.assemble((sanitize_text(verdict), "bold"), sanitize_text(reason)))
    budget_violations = [
        f"{names[loser['case_id']]}: {loser['why']}"
        for loser in recommendation.losers
        if loser["case_id"] in names and not loser["within_budget"]
    ]
    for line in exclude_flag_caveats(recommendation.caveats, recommendation.caveat_codes) + budget_violations:
        console.print(Padding(sanitize_text(line), (0, 0, 0, 2), expand=False))


def _create_name_formatter(cases: Sequence[Case]) -> Callable[[Case], str]:
    """Return a function that names a case by its variant and by the key fields that differ among `cases`."""
    differing = set(KEY_COLUMNS) - _get_constant_fields(cases) | {"variant"}
    return lambda case: " ".join(_format_key_fields(case.key, differing))


def _get_constant_fields(cases: Sequence[Case]) -> set[str]:
    return {part for part in KEY_COLUMNS if len({getattr(case.key, part) for case in cases}) == 1}


def _format_key_fields(key: CaseKey, field_names: set[str]) -> list[str]:
    return [text for part, text in key.label_parts.items() if part in field_names and part != "model"]


def _format_margin(case: Case) -> str:
    if not (case.p50_ms and case.p50_high_ms):
        return MISSING
    relative_margin = case.p50_high_ms / case.p50_ms - 1
    return ">50%" if relative_margin > 0.5 else f"{relative_margin:.1%}"


def _format_interval(speedup: Speedup | None) -> str:
    if not (speedup and speedup.interval):
        return MISSING
    return "–".join(f"{bound:.2f}" if 0.1 <= bound < 10 else format_number(bound) for bound in speedup.interval)


def _format_two_decimals(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}"


def show_plan(console: Console, result: CommandResult) -> None:
    """Print each planned case with its estimated duration, and the estimated duration of the run."""
    planned = result.get_rows("planned")
    rows = [
        (
            row["device"],
            CaseKey(**{part: row[part] for part in KEY_COLUMNS}).label,
            "disabled" if row["disabled"] else format_number(row["estimate_s"]),
        )
        for row in planned
    ]
    console.print(build_rich_table(None, ["device", "case", ">seconds"], rows))
    active = [row for row in planned if not row["disabled"]]
    seconds_by_device: dict[str, float] = defaultdict(float)
    for row in active:
        seconds_by_device[row["device"]] += row["estimate_s"] or 0
    unestimated_count = sum(row["estimate_s"] is None for row in active)
    console.print(f"\nCases: {len(active)}. Devices: {len(seconds_by_device)}.")
    if unestimated_count < len(active):
        slowest = max(seconds_by_device, key=seconds_by_device.__getitem__)
        console.print(
            sanitize_text(
                f"About {timedelta(seconds=round(seconds_by_device[slowest]))}, the time that {slowest} needs."
            )
        )
    if unestimated_count:
        console.print(f"Cases with no history to estimate from: {unestimated_count}.")
