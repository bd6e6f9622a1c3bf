"""Generate stores of synthetic results, for testing the code that reads them. No value here is a measurement."""

from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta

import numpy as np
from sqlalchemy import bindparam, select

from harness.records.case import Case, CaseKey, Trial
from harness.records.comparison import Comparison
from harness.records.conversion import Conversion
from harness.records.layer import Layer
from harness.records.operator import Operator
from harness.records.run import Run
from harness.stats.accuracy import pack_hits
from harness.store import schema
from harness.store.json_blobs import write_document

MODELS = {"anomaly": 0.02, "keyword": 0.9, "classifier": 12.0, "detector": 55.0, "segmenter": 200.0}  # FP32, in ms
# Relative to FP32: latency ratio, size ratio, and top-1 loss in points.
VARIANTS = {"fp32": (1, 1, 0), "fp16": (1.01, 0.5, 0), "dynamic": (1.6, 0.27, 0.3), "int8": (0.45, 0.29, 0.4)}
FIRST_RUN_TIME = datetime(2015, 1, 1, 2, tzinfo=UTC)


def make_run(run_index=0, **fields):
    started = FIRST_RUN_TIME + timedelta(days=run_index)
    defaults = {
        "suite": "synthetic",
        "id": f"{started:%Y%m%d-%H%M%S}-{run_index:06x}",
        "started_at": started.isoformat(timespec="microseconds"),
        "state": "finished",
        "commit": f"{run_index * 2654435761 % 16**8:08x}" * 5,
        "command": "boardbench run suites/synthetic.toml",
        "version": "0",
    }
    # With a missing inventory, `check` cannot treat the synthetic device names as hosts and connect to them.
    fields["settings"] = {"inventory": "no-such-directory/devices.toml"} | fields.get("settings", {})
    return Run(**defaults | fields)


def make_case(
    device="board", model="classifier", precision="fp32", threads=1, *, latency_scale=1.0, variant=None, **fields
):
    time, size, loss = VARIANTS[precision]
    fp32_ms = MODELS.get(model, 10.0)
    p50 = fp32_ms * time * latency_scale / threads**0.7
    defaults = {
        "file": f"{model}_{precision}.tflite",
        "model_hash": "0" * 64,
        "precision": precision,
        "size_bytes": int((4e4 + 4e5 * fp32_ms**0.8) * size),
        "runtime": "ai-edge-litert==2.5.1",
        "facts": {"board": "Synthetic board", "arch": "aarch64", "cpu": "none", "cpu_count": 4, "kernel": "6.1"},
        "p50_ms": p50,
        **{"p50_low_ms": p50 * 0.99, "p50_high_ms": p50 * 1.01, "p90_ms": p50 * 1.04, "p99_ms": p50 * 1.15},
        **{"max_ms": p50 * 1.4, "first_ms": p50 * 1.5, "load_ms": (1 + fp32_ms) * size**0.5, "samples": 1500},
        **{"trials": 5, "peak_mb": (2 + fp32_ms) * size**0.5, "delegated_pct": 100.0, "top1": 81.5 - loss},
        **{"top1_loss": loss, "top1_loss_low": loss * 0.2, "top1_loss_high": loss * 1.8, "accuracy_samples": 5000},
        "sqnr_db": None if precision == "fp32" else 44 - 60 * loss,
    }
    accuracy = {"data": "synthetic", "hits": pack_hits(np.arange(5000) < 50 * (81.5 - loss))}
    fields["details"] = fields.get("details", {}) | {"accuracy": accuracy}
    return Case(CaseKey("synthetic", device, model, variant or precision, threads=threads), **defaults | fields)


def make_unsuccessful_case(case, status, error):
    return Case(case.key, status=status, error=error, precision=case.precision, group=case.group, details=case.details)


def make_trials(case, rng):
    def generate_samples():
        noise = rng.normal(0, 0.012, case.samples // 5) + rng.exponential(0.15, case.samples // 5) ** 3
        return (case.p50_ms * 1e6 * (1 + noise)).astype("<i8").tobytes()

    return [
        Trial(generate_samples(), case.load_ms, case.first_ms, case.peak_mb, 5) for _ in range(5 if case.p50_ms else 0)
    ]


def add_run(store, cases, run_index=0, **fields):
    run = make_run(run_index, **{"settings": {"planned": [asdict(case.key) for case in cases]}} | fields)
    store.save_run(run)
    rng = np.random.default_rng(run_index)
    for case in cases:
        store.add_case(replace(case, run=run.id, measured_at=run.started_at), make_trials(case, rng))
    return run


def make_farm_cases(devices=30, group_size=0):
    """Return 40 cases for each device, some of which exceed their budget."""
    rng = np.random.default_rng(1)
    cases = []
    for device_index in range(devices):
        group_index = device_index // group_size if group_size else device_index
        latency_scale = (0.5 + group_index * 0.37 % 1.6) * rng.normal(1, 0.02)
        group = f"Synthetic kind {'ABCDEFGHIJKLMNOPQRSTUVWXYZ'[group_index]}" if group_size else None
        cases += [
            make_case(
                f"unit{device_index + 1}",
                model,
                precision,
                threads,
                latency_scale=latency_scale,
                group=group,
                details=details,
            )
            for model, fp32_ms in MODELS.items()
            for details in [{"budget": {"p90_ms": fp32_ms * (0.34 if model == "segmenter" else 0.8), "top1_loss": 1}}]
            for precision in VARIANTS
            for threads in (1, 4)
        ]
    return cases


def add_history(store, cases, run_count):
    """Add `run_count` daily runs without samples, in which a kernel upgrade slows every seventh device by 8%.

    The database copies each run from a template run, because inserting a year's cases individually is too slow.
    """
    rng = np.random.default_rng(2)
    devices = list(dict.fromkeys(case.key.device for case in cases))
    upgraded = {device: run_count * (2 + index % 5) // 8 for index, device in enumerate(devices) if index % 7 == 0}
    store.add_cases([replace(case, run="model") for case in cases], schema.MODEL)
    with store.begin_write() as connection:
        facts = [write_document(connection, cases[0].facts | change) for change in ({}, {"kernel": "5.15"})]
    table, model = schema.cases, schema.cases.alias()
    changed = {name: model.c[name] * bindparam("scale") for name in ("p50_ms", "p50_low_ms", "p50_high_ms")}
    changed |= {name: bindparam(f"new_{name}") for name in ("run", "measured_at", "facts")}
    source = select(*(changed.get(column.name, column) for column in model.c))
    source = source.where(model.c.run == "model", model.c.kind == schema.MODEL, model.c.case_id == bindparam("id"))
    ids, planned = [case.key.id for case in cases], [asdict(case.key) for case in cases]
    runs = [make_run(run_index, settings={"planned": planned}) for run_index in range(run_count)]
    for run in runs:
        store.save_run(run)
    with store.begin_write() as connection:
        for index in table.indexes:  # building them once is faster than updating them for each run
            index.drop(connection)
        for run_index, run in enumerate(runs):
            parameters = [
                {"id": case_id, "new_run": run.id, "new_measured_at": run.started_at}
                | {"scale": noise / 1.08 if before else noise, "new_facts": facts[before]}
                for case, case_id, noise in zip(cases, ids, rng.normal(1, 0.006, len(ids)).tolist(), strict=True)
                for before in [run_index < upgraded.get(case.key.device, 0)]
            ]
            connection.execute(table.insert().from_select(table.c.keys(), source), parameters)
        connection.execute(table.delete().where(table.c.run == "model"))
        for index in table.indexes:
            index.create(connection)


def make_comparison(case, verdict="same", change=0.2, **fields):
    after = case.p50_ms or 1.0
    values = {"before": after / (1 + change / 100), "after": after, "unit": "ms", "method": "paired"}
    return Comparison(case.key, "latency", verdict, change, change - 0.6, change + 0.6, **values | fields)


def with_sensors(case):
    """Return `case` with energy results and a sustained load that throttles after 120 s."""
    t = np.arange(0, 600, 5.0)
    is_throttled = t > 120
    curves = {
        "t_s": t,
        "p50_ms": case.p50_ms * (1 + 0.3 * is_throttled + 0.01 * np.sin(t)),
        "temperature_c": np.minimum(48 + t / 3.6, 82) + 0.4 * np.sin(t * case.p50_ms),
        "frequency_mhz": 1800.0 - 400 * is_throttled,
    }
    sustain = {name: values.tolist() for name, values in curves.items()} | {"power_w": [None] * len(t)}
    return replace(
        case,
        **{"settled_ms": case.p50_ms * 1.3, "throttled_after_s": 120.0, "power_sensor": "synthetic sensor"},
        **{"energy_mj": case.p50_ms * 4, "energy_above_idle_mj": case.p50_ms * 1.5},
        details=case.details | {"sustain": sustain},
    )


def add_studies(store, run, case, layer="layer"):
    """Add operators, operator changes, an audit and FP16 conversions for the device and model of `case`."""
    device, times = case.key.device, [case.p50_ms * 0.2 * 0.8**index for index in range(20)]
    operators = [
        Operator(device, f"{layer}_{i}", "ADD" if i % 4 == 3 else "CONV_2D", ms, 100 * ms / case.p50_ms, i != 3)
        for i, ms in enumerate(times)
    ]
    operators = [replace(operator, case_id=case.key.id) for operator in operators]
    store.add_rows(run.id, "operators", operators)
    changes = [replace(op, before_ms=op.ms - ms, change_ms=ms) for op, ms in zip(operators, (0.4, -0.03), strict=False)]
    store.add_rows(run.id, "operator_changes", changes)
    layers = [
        Layer(case.key.model, f"{layer}_{i}", "CONV_2D", min=-1.5, max=2.0, int8_sqnr_db=20.0 + i, harm_rank=i + 1)
        for i in range(30)
    ]
    store.add_rows(run.id, "layers", layers)
    conversions = [
        Conversion(device, method, direction, size, exact=True, p50_ms=0.002 + size / speed, memcpy_pct=speed / 5e4)
        for direction in ("widen", "narrow")
        for method, speed in (("bitwise", 9e5), ("lut", 7e5), ("numpy", 3e5), ("simd", 4e6))
        for size in (1_000, 100_000, 1_000_000, 16_000_000)
    ]
    store.add_rows(run.id, "conversions", conversions)
