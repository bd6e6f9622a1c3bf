"""Latency charts: versus accuracy, as a distribution, by thread count, and by run."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.grouping import group_by
from harness.records.metrics import METRICS
from harness.reporting.report.figures.precisions import ACCURACY_PANELS, LATENCY_PANEL
from harness.reporting.report.figures.style import (
    MUTED_COLOR,
    TEXT_COLOR,
    Chart,
    PlotlySpec,
    create_axis,
    create_budget_line,
    create_category_axis,
    create_chart,
    create_error_bars,
    create_line_traces,
    create_value_axis,
    escape_chart_labels,
    escape_chart_text,
    get_category_ids,
    get_precision_color,
    round_values,
)
from harness.reporting.report.labels import Labeled, Labeler
from harness.reporting.report.results import CaseResult

PERCENTILES = (1, 10, 25, 50, 60, 70, 80, 90, 93, 95, 97, 98, 99, 99.5, 99.8, 99.9)
MIN_TAIL_SAMPLES = 5  # a percentile is plotted only if this many samples lie beyond it


def compute_pareto_frontier(points: list[tuple[float, float]], sign: int = 1) -> list[tuple[float, float]]:
    """Return the (latency, accuracy) points that no other dominates, fastest first. `sign` is -1 if lower is better."""
    frontier: list[tuple[float, float]] = []
    for latency, accuracy in sorted(points, key=lambda point: (point[0], -sign * point[1])):
        if not frontier or sign * accuracy > sign * frontier[-1][1]:
            frontier.append((latency, accuracy))
    return frontier


def plot_tradeoff(rows: list[Labeled[CaseResult]]) -> Chart | None:
    """Plot the first accuracy metric that two results have against latency. Return None if there is none."""
    for panel in ACCURACY_PANELS:
        plotted = [(row, value) for row in rows if (value := panel.get_value(row.record)) is not None]
        if len(plotted) > 1:
            break
    else:
        return None
    omitted_count = sum(getattr(row.record, panel.column) is not None for row in rows) - len(plotted)
    results = [row.record for row, _ in plotted]
    sign = -1 if panel.column == "metric" and not METRICS["metric"].is_higher_better(results[0]) else 1
    x, y = zip(*compute_pareto_frontier([(row.record.p50_ms or 0, value) for row, value in plotted], sign), strict=True)
    max_latency = max(result.p50_ms or 0 for result in results)
    traces: list[PlotlySpec] = [
        {"type": "scatter", "mode": "lines", "name": "frontier", "hoverinfo": "skip"}
        | {"x": round_values([*x, max_latency]), "y": round_values([*y, y[-1]])}
        | {"line": {"color": MUTED_COLOR, "width": 1.2, "shape": "hv", "dash": "dot"}}
    ]
    for precision, series in group_by((row for row, _ in plotted), lambda row: row.record.precision).items():
        size = 17 if precision == "fp32" else 11  # the FP16 marker often coincides with FP32's
        marker = {
            "color": get_precision_color(series[0].label),
            "symbol": ["star" if row.record.recommended else "circle" for row in series],
            "size": [20 if row.record.recommended else size for row in series],
            "line": {"color": "white", "width": 1},
            "opacity": 0.9,
        }
        traces.append(
            {"type": "scatter", "mode": "markers", "name": escape_chart_text(precision or ""), "meta": precision}
            | {"x": _list_latencies(series), "y": round_values(panel.get_value(row.record) for row in series)}
            | {"hovertext": [escape_chart_text(row.label.configuration) for row in series], "hoverinfo": "x+y+text"}
            | {"marker": marker, "error_x": _create_latency_error_bars(series)}
        )
    budget, shapes, values = results[0].budget, [], [value for _, value in plotted]
    accuracy_limit = budget.get(panel.column)
    if panel.column == "top1" and "top1_loss" in budget:
        fp32_top1 = next(((r.top1 or 0) + r.top1_loss for r in results if r.top1_loss is not None), None)
        accuracy_limit = None if fp32_top1 is None else fp32_top1 - budget["top1_loss"]
    if accuracy_limit is not None:
        shapes.append(create_budget_line(accuracy_limit, "budget", "y", "x"))
        values.append(accuracy_limit)
    if budget.get("p50_ms", math.inf) <= 2 * max_latency:
        shapes.append(create_budget_line(budget["p50_ms"], "budget"))
    padding = 0.15 * (max(values) - min(values)) or 1
    subtitle = f"{'Upper' if sign > 0 else 'Lower'} left is better. ★ is recommended."
    return create_chart(
        "tradeoff",
        f"{subtitle} Omitted, with infinite SQNR: {omitted_count}." if omitted_count else subtitle,
        rows[0].label,
        traces,
        shapes=shapes,
        xaxis=create_value_axis(LATENCY_PANEL.title, (result.p50_ms for result in results), rangemode="tozero"),
        yaxis=create_axis(panel.get_title(results[0]), range=[min(values) - padding, max(values) + padding]),
    )


def plot_distribution(rows: list[Labeled[CaseResult]], samples: list[NDArray[np.float64]]) -> Chart | None:
    """Plot each result's histogram around its median, and its percentiles. `samples[i]` is `rows[i]`'s, in ms."""
    plotted, deviations = [], []
    for row, ms in zip(rows, samples, strict=True):
        # The median is 0 where the timer is coarser than an inference.
        if len(ms) >= 2 * MIN_TAIL_SAMPLES and (median_ms := np.median(ms)):
            plotted.append((row.label, ms))
            deviations.append(100 * (ms / median_ms - 1))
    if not plotted:
        return None
    labels = [label for label, _ in plotted]
    bounds = np.array([np.percentile(values, (0.5, 97)) for values in deviations])
    edge_count = 61 if min(map(len, deviations)) > 200 else 31
    bin_edges = np.linspace(min(bounds.min(), -1) * 1.1, max(bounds.max(), 1) * 1.1, edge_count)
    bin_width = bin_edges[1] - bin_edges[0]
    traces: list[PlotlySpec] = []
    for index, (line, (label, ms)) in enumerate(zip(create_line_traces(labels), plotted, strict=True)):
        counts = np.histogram(deviations[index], bin_edges)[0]
        traces.append(
            {"type": "bar", "meta": label.scope.precision, "base": -index, "hoverinfo": "skip", "showlegend": False}
            | {
                "x0": bin_edges[0] + bin_width / 2,
                "dx": bin_width,
                "y": (0.85 * counts / counts.max()).round(2).tolist(),
            }
            | {"marker": {"color": get_precision_color(label), "line": {"width": 0}}}
        )
        ranks = [rank for rank in PERCENTILES if len(ms) * min(rank, 100 - rank) / 100 >= MIN_TAIL_SAMPLES - 1e-9]
        traces.append(
            line
            | {"mode": "lines+markers", "marker": {"size": 4}, "xaxis": "x2", "yaxis": "y2"}
            | {"x": round_values(map(_transform_percentile, ranks)), "y": round_values(np.percentile(ms, ranks))}
            | {"hovertext": [f"p{rank:g}" for rank in ranks], "hoverinfo": "y+text+name"}
        )
    tick_ranks, percentile_traces = (0, 50, 90, 99, 99.9), traces[1::2]
    return create_chart(
        "distribution",
        "Left: histogram of the samples, relative to their median. Right: latency percentiles.",
        labels[0],
        traces,
        height=max(340, 150 + 28 * len(labels)),
        wide=True,
        barmode="overlay",
        bargap=0,
        xaxis=create_axis("Deviation from the median (%)", domain=[0, 0.44]),
        yaxis=create_axis(
            tickvals=[0.25 - index for index in range(len(labels))],
            ticktext=escape_chart_labels([label.configuration for label in labels], 36),
            tickfont={"size": 12, "color": TEXT_COLOR},
            ticklabelstandoff=6,
            zeroline=False,
            showgrid=False,
        ),
        xaxis2=create_axis(
            "Percentile",
            domain=[0.54, 1],
            range=[0, max(1, *(trace["x"][-1] for trace in percentile_traces)) + 0.05],
            anchor="y2",
            tickvals=[_transform_percentile(rank) for rank in tick_ranks],
            ticktext=[f"{rank:g}" for rank in tick_ranks],
        ),
        yaxis2=create_value_axis("Latency (ms)", (y for trace in percentile_traces for y in trace["y"]), anchor="x2"),
    )


def plot_thread_scaling(rows: list[Labeled[CaseResult]], labeler: Labeler) -> Chart | None:
    """Plot latency by thread count. Return None if no configuration has two thread counts."""
    cpu_rows = sorted((row for row in rows if row.record.key.threads), key=lambda row: row.record.key.threads or 0)
    by_key = group_by(cpu_rows, lambda row: replace(row.record.key, threads=None))
    all_series = {key: series for key, series in by_key.items() if len(series) > 1}
    if not all_series:
        return None
    labels = [
        labeler.create_label(key, series[0].record.precision, emulated=series[0].label.emulated)
        for key, series in all_series.items()
    ]
    traces = []
    for line, series in zip(create_line_traces(labels), all_series.values(), strict=True):
        first = series[0].record
        traces.append(
            line
            | {"mode": "lines+markers", "x": [row.record.key.threads for row in series], "y": _list_latencies(series)}
            | {"hovertext": [f"{(first.p50_ms or 0) / (row.record.p50_ms or 1):.2f}× scaling" for row in series]}
            | {"error_y": _create_latency_error_bars(series)}
        )
    return create_chart(
        "threads",
        "Latency by thread count",
        rows[0].label,
        traces,
        xaxis=create_axis("Threads", tickvals=sorted({row.record.key.threads or 0 for row in cpu_rows})),
        yaxis=create_value_axis(LATENCY_PANEL.title, _list_latencies(cpu_rows), rangemode="tozero"),
    )


def plot_runs(rows: list[Labeled[CaseResult]]) -> Chart:
    """Plot a bar for each configuration and run. `rows` are ordered oldest run first."""
    newest_run = rows[-1].record.run
    rows = [row for series in group_by(rows, lambda row: row.label.configuration).values() for row in series]
    traces = [
        {"type": "bar", "orientation": "h", "meta": row.record.precision, "hoverinfo": "x+y"}
        | {"x": _list_latencies([row]), "y": get_category_ids([index])}
        | {"marker": {"color": get_precision_color(row.label), "opacity": 1 if row.record.run == newest_run else 0.45}}
        | {"error_x": _create_latency_error_bars([row]) | {"color": TEXT_COLOR}}
        for index, row in enumerate(rows)
    ]
    return create_chart(
        "runs",
        "Median latency in each run. Earlier runs are translucent.",
        rows[0].label,
        traces,
        height=140 + 24 * len(rows),
        showlegend=False,
        barmode="overlay",
        xaxis=create_axis(LATENCY_PANEL.title),
        yaxis=create_category_axis([f"{row.label.configuration} · {row.record.run}" for row in rows], 48),
    )


def _list_latencies(rows: list[Labeled[CaseResult]]) -> list[float | None]:
    return round_values(row.record.p50_ms for row in rows)


def _create_latency_error_bars(rows: list[Labeled[CaseResult]]) -> PlotlySpec:
    return create_error_bars(LATENCY_PANEL.get_interval(row.record) for row in rows)


def _transform_percentile(rank: float) -> float:
    """Map a percentile rank to an axis position that spaces 90, 99 and 99.9 evenly."""
    return math.log10(100 / (100 - rank))
