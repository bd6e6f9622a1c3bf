"""The report's sections, in order, with their text. A section without tables or charts is omitted."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from harness.analysis.findings import VERDICT_ORDER
from harness.grouping import group_by
from harness.records.case import Case
from harness.records.conversion import Conversion
from harness.records.operator import Operator
from harness.reporting.formatting import format_count
from harness.reporting.report.figures import latency, rankings, timelines
from harness.reporting.report.figures.overview import plot_overview
from harness.reporting.report.figures.precisions import plot_precisions
from harness.reporting.report.figures.style import Chart
from harness.reporting.report.labels import Label, Labeled
from harness.reporting.report.report_data import ReportData
from harness.reporting.report.results import CaseResult
from harness.reporting.report.summary import SummaryPanel, build_summary_panels
from harness.reporting.report.tables import diagnosis, measurements, methodology, summary
from harness.reporting.report.tables.table import ReportTable

MAX_OPERATOR_ROWS = 2400  # divided among the cases; `export` writes every row
MAX_LAYER_ROWS = 25  # for each model, in addition to the layers that are unsafe in FP16

_METHODOLOGY_TEXT = (
    "Each case runs in several trials, each a new process on the device. A trial loads the model, warms it up, and "
    "times single inferences. p50 is the median latency, and the range under it is its 95% confidence interval across "
    "trials. A percentile with too few samples is omitted. Memory is the peak that the model adds to its process.",
    "Accuracy is measured on the device, on the case's own backend. Loss and SQNR (signal-to-quantization-noise "
    "ratio; higher is closer) are relative to the FP32 variant. The device “local” is the host that ran boardbench.",
)
_GROUPS_TEXT = (
    "A group's values are medians over its successful units, except Max, which is the maximum. The range under its "
    "p50 is from the fastest unit to the slowest. Its recommendation holds on every unit."
)
_SPEEDUP_TEXT = (
    "Speed-up is the FP32 variant's latency divided by this one, on the same device, backend and thread count. "
    "Where their trials were interleaved, it is a paired estimate with a 95% interval, and can differ slightly from "
    "the ratio of their p50s."
)


@dataclass
class ReportSection:
    """`name` is the section's HTML id, and `link_text` its entry in the navigation bar."""

    name: str
    link_text: str
    title: str
    paragraphs: list[str]
    tables: list[ReportTable]
    lazy_charts: Iterable[Chart | None] = ()  # not evaluated for Markdown

    def __post_init__(self) -> None:
        self.tables = [table for table in self.tables if table.rows]

    @cached_property
    def charts(self) -> list[Chart]:
        return [chart for chart in self.lazy_charts if chart]


@dataclass
class Report:
    """A report's content, independent of the output format."""

    data: ReportData
    title: str
    subtitle: str
    panels: list[SummaryPanel]
    all_sections: list[ReportSection]

    @property
    def sections(self) -> list[ReportSection]:
        """The sections that have a table or a chart."""
        return [section for section in self.all_sections if section.tables or section.charts]

    @property
    def tables(self) -> list[ReportTable]:
        section_tables = [table for section in self.all_sections for table in section.tables]
        return [panel.table for panel in self.panels] + section_tables


def build_report(data: ReportData, title: str | None) -> Report:
    """Build the report on `data`. The default `title` names the models or, if there are more than two, the suites."""
    models = dict.fromkeys(row.record.key.model for row in data.cases)
    names = ", ".join(models if 0 < len(models) < 3 else dict.fromkeys(run.suite for run in data.runs))
    title = title or f"Benchmark report: {names}"
    return Report(data, title, _format_subtitle(data), build_summary_panels(data), list(_iter_sections(data)))


def _format_subtitle(data: ReportData) -> str:
    run, selection = data.runs[-1], data.selection
    counts = []
    if models := {row.record.key.model for row in data.cases}:
        counts.append(f"{format_count(len(data.cases), 'case')} of {format_count(len(models), 'model')}")
    if data.conversions:
        counts.append(format_count(len(data.conversions), "FP16 conversion"))
    filters = [*(selection.devices or ()), *(selection.models or ())]
    parts = (
        " on ".join(filter(None, (" and ".join(counts), format_count(len(data.devices), "device")))),
        f"only {', '.join(filters)}" if filters else None,
        f"run {run.id}" if len(data.runs) == 1 else f"{len(data.runs)} runs, up to {run.id}",
        f"{run.started_at[:10]} {run.started_at[11:16]} UTC",
        run.commit and f"{run.branch} at {run.commit[:8]}",
    )
    return " · ".join(filter(None, parts))


def _get_device_and_subject(label: Label) -> Hashable:
    return label.scope.device, label.subject


def _plot_groups[T](
    rows: Iterable[Labeled[T]],
    plot: Callable[[list[Labeled[T]]], Chart | None],
    get_key: Callable[[Labeled[T]], Hashable] = lambda row: _get_device_and_subject(row.label),
) -> Iterator[Chart | None]:
    """Lazily plot one chart for each value of `get_key`: by default, for each device and model.

    Emulated records get charts of their own, after hardware's, so that the two never share an axis.
    """
    hardware_first = sorted(rows, key=lambda row: row.label.emulated)
    yield from map(plot, group_by(hardware_first, lambda row: (get_key(row), row.label.emulated)).values())


def _plot_overviews(data: ReportData, results: list[Labeled[CaseResult]]) -> Iterator[Chart | None]:
    """Plot each model's overview once for each value of the device filter."""
    for device in ("", *sorted(data.labeler.device_names)):
        rows = [row for row in results if data.labeler.is_selected(row.label.scope, device, None)]
        yield from _plot_groups(rows, partial(plot_overview, device_filter=device), lambda row: row.label.subject)


def _iter_sections(data: ReportData) -> Iterator[ReportSection]:
    timed = [row for row in data.results if row.record.p50_ms]
    table = diagnosis.build_bisections_table(data.bisections)
    yield ReportSection("bisections", "Bisections", table.title, ["The results of “boardbench bisect”."], [table])
    if sum(not row.label.scope.unit_view for row in data.recommendations) > 1:
        table = summary.build_matrix_table(data.recommendations)
        paragraphs = ["The recommended variant, its median latency, and its speed-up over FP32."]
        yield ReportSection("matrix", "Matrix", table.title, paragraphs, [table])
    if len(data.runs) > 1:
        yield _build_runs_section(data)

    paragraphs = ["Each model's latency on every device, backend, runtime and precision."]
    yield ReportSection("overview", "Overview", "All configurations", paragraphs, [], _plot_overviews(data, timed))

    table = measurements.build_precisions_table(data.results)
    paragraphs = [f"Every variant of a model on one device, with the reason for its verdict. {_SPEEDUP_TEXT}"]
    yield ReportSection(
        "precisions", "Precisions", table.title, paragraphs, [table], _plot_groups(timed, plot_precisions)
    )

    paragraphs = ["The Pareto frontier joins the cases that no other case beats in both latency and accuracy."]
    charts = _plot_groups(timed, latency.plot_tradeoff)
    yield ReportSection("tradeoff", "Accuracy", "Accuracy versus latency", paragraphs, [], charts)

    charts = _plot_groups(
        timed, lambda rows: latency.plot_distribution(rows, data.read_samples([r.record for r in rows]))
    )
    table = measurements.build_tails_table(timed)
    yield ReportSection("distribution", "Distributions", "Latency distributions", [], [table], charts)

    charts = _plot_groups(timed, partial(latency.plot_thread_scaling, labeler=data.labeler))
    yield ReportSection("threads", "Threads", "Thread scaling", [], [], charts)
    yield _build_comparisons_section(data)

    table = diagnosis.build_placement_table(data.cases)
    paragraphs = ["The cases that are much slower than FP32, use an accelerator, or are only partly delegated."]
    yield ReportSection("placement", "Placement", table.title, paragraphs, [table])
    yield _build_operators_section(data)
    yield _build_history_section(data)

    table = measurements.build_sustained_table(timed)
    charts = _plot_groups(data.cases, timelines.plot_sustained_load)
    yield ReportSection("sustained", "Sustained", table.title, [], [table], charts)

    table = measurements.build_energy_table(timed)
    yield ReportSection("energy", "Energy", table.title, [], [table], _plot_groups(timed, rankings.plot_energy))
    yield _build_conversions_section(data)
    yield _build_layers_section(data)
    yield _build_methodology_section(data)


def _build_runs_section(data: ReportData) -> ReportSection:
    paragraphs = [
        "Changes are relative to the first run that has the case. They are differences between separate measurements, "
        "not verdicts. The other sections use each case's newest measurement."
    ]
    table = summary.build_runs_comparison_table(data.results_by_run, data.selection.run_ids)
    charts = _plot_groups(
        (row for row in data.results_by_run if row.record.p50_ms),
        latency.plot_runs,
        lambda row: (row.record.key.device, row.record.key.model, row.record.key.signature, row.record.key.shape),
    )
    return ReportSection("runs", "Runs", table.title, paragraphs, [table], charts)


def _build_comparisons_section(data: ReportData) -> ReportSection:
    rows = [row for row in data.comparisons if row.record.metric == "latency" or row.record.verdict != "same"]
    table = summary.build_comparisons_table(sorted(rows, key=lambda row: VERDICT_ORDER.index(row.record.verdict)))
    paragraphs = ["The results of “boardbench check”: each case's latency, and every other metric that changed."]
    return ReportSection("comparisons", "Check", table.title, paragraphs, [table])


def _build_operators_section(data: ReportData) -> ReportSection:
    def iter_charts() -> Iterator[Chart | None]:
        yield from _plot_groups(data.operator_changes, rankings.plot_operator_changes, lambda row: row.record.case_id)
        plot = partial(rankings.plot_operators, get_placement=data.get_placement)
        yield from _plot_groups(data.operators, plot, lambda row: row.record.case_id)

    tables = [
        measurements.build_operator_changes_table(_select_largest(data.operator_changes, "change_ms")),
        measurements.build_operators_table(_select_largest(data.operators, "ms"), data.get_placement),
    ]
    paragraphs = ["From a separate profiling pass, so the times need not sum to the case's latency."]
    operators = (row.record for row in (*data.operator_changes, *data.operators))
    paragraphs += dict.fromkeys(f"{op.device}, {op.case}: {op.warning}." for op in operators if op.warning)
    return ReportSection("operators", "Operators", "Time per operator", paragraphs, tables, iter_charts())


def _select_largest(operators: list[Labeled[Operator]], field: str) -> list[Labeled[Operator]]:
    """Select each case's operators with the largest magnitude of `field`, up to `MAX_OPERATOR_ROWS` in total."""
    cases = group_by(operators, lambda row: row.record.case_id).values()
    limit = max(MAX_OPERATOR_ROWS // (len(cases) or 1), 1)
    return [row for rows in cases for row in sorted(rows, key=lambda row: -abs(getattr(row.record, field)))[:limit]]


def _build_history_section(data: ReportData) -> ReportSection:
    changes = group_by(data.change_points, lambda row: _get_device_and_subject(row.label))

    def get_newest_change(case: Labeled[Case]) -> str:
        return max((row.record.run for row in changes.get(_get_device_and_subject(case.label), ())), default="")

    def plot_cases(cases: list[Labeled[Case]]) -> Chart | None:
        return timelines.plot_history(cases, data.histories, changes.get(_get_device_and_subject(cases[0].label), []))

    charts = _plot_groups(sorted(data.cases, key=get_newest_change, reverse=True), plot_cases)
    paragraphs = ["Ordered by the most recent change point."] if changes else []
    table = measurements.build_change_points_table(data.change_points)
    return ReportSection("history", "History", "History", paragraphs, [table], charts)


def _build_conversions_section(data: ReportData) -> ReportSection:
    def add_setting(row: Labeled[Conversion]) -> Labeled[Conversion]:
        conversion = row.record
        threads = conversion.threads > 1 and format_count(conversion.threads, "thread")
        parts = f"{conversion.data} data", not conversion.aligned and "misaligned", threads
        return replace(row, label=replace(row.label, setting=", ".join(part for part in parts if part)))

    exact = [row for row in data.conversions if row.record.exact and row.record.p50_ms]
    rows = [add_setting(row) for row in exact if not row.record.workload]
    tables = [
        measurements.build_conversions_table(rows),
        measurements.build_pipelines_table([row for row in exact if row.record.workload]),
    ]
    plot = partial(rankings.plot_conversions, methods=sorted({row.record.method for row in rows}))
    charts = _plot_groups(rows, plot, lambda row: (row.label, row.record.direction))
    paragraphs = ["Only methods that were verified as bit-exact on the device are shown."]
    return ReportSection("conversions", "FP16", "FP16 conversion methods", paragraphs, tables, charts)


def _build_layers_section(data: ReportData) -> ReportSection:
    rows = [
        row
        for model_rows in group_by(data.layers, lambda row: row.record.model).values()
        for index, row in enumerate(model_rows)
        if index < MAX_LAYER_ROWS or row.record.is_unsafe_in_fp16
    ]
    paragraphs = ["Layers that are unsafe in FP16, then the layers whose quantization changes the outputs most."]
    charts = _plot_groups(rows, rankings.plot_layers)
    return ReportSection("layers", "Layers", "Layer audit", paragraphs, [measurements.build_layers_table(rows)], charts)


def _build_methodology_section(data: ReportData) -> ReportSection:
    tables = [
        methodology.build_runs_table(data.runs),
        methodology.build_devices_table([row.record for row in data.cases]),
        methodology.build_cases_table(data.cases),
    ]
    paragraphs = [*_METHODOLOGY_TEXT] if data.results else []
    if any(row.label.unit_count > 1 for row in data.results):
        paragraphs.append(_GROUPS_TEXT)
    return ReportSection("method", "Methodology", "Methodology", paragraphs, tables)
