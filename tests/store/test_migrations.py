"""Migration 0002 on both databases, applied to a store that version 0.1.0 wrote."""

import json
import lzma
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import MetaData, create_engine

from harness.store import open_store, schema
from harness.store.database_url import resolve_location
from harness.store.migrations import upgrade

DUMP = Path(__file__).parents[1] / "compatibility/format_1/store.sql.xz"
GATED_COLUMNS = ("run", "case_id", "measured_at", "kind", "status", "clean", "p50_ms", "subject", "facts")


@pytest.fixture
def old_tables():
    """The rows of the released store, by table name."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(lzma.decompress(DUMP.read_bytes()).decode())
        database.row_factory = sqlite3.Row
        names = set(schema.metadata.tables) - {"conversions"}
        return {name: list(map(dict, database.execute(f"SELECT * FROM {name}"))) for name in names}


def migrate_tables(location, tables):
    """Write `tables` into a store of schema 0001 at `location`, and open it."""
    url, _ = resolve_location(location)
    if url.get_backend_name() == "sqlite":
        Path(location).mkdir()
    engine, metadata = create_engine(url), MetaData()
    with engine.begin() as connection:
        upgrade(connection, "0001")
        metadata.reflect(connection)
        for name, rows in tables.items():
            if rows:
                connection.execute(metadata.tables[name].insert(), rows)
    engine.dispose()
    return open_store(location, create=False)


def decode_conversions(tables):
    parts = sorted((row for row in tables["results"] if row["kind"] == "conversions"), key=lambda row: row["run"])
    return [row | {"run": part["run"]} for part in parts for row in json.loads(zlib.decompress(part["content"]))]


def select_columns(rows, columns):
    return sorted((tuple(row[name] for name in columns) for row in rows), key=lambda values: values[:2])


def test_conversions_keep_their_values_ids_and_history(location, old_tables):
    old_cases = [row for row in old_tables["cases"] if row["kind"] == "conversion"]
    with migrate_tables(location, old_tables) as store, store.begin_read() as connection:
        assert store.read_conversions() == decode_conversions(old_tables)
        projected = connection.execute(schema.conversion_cases.select()).mappings().all()
        columns = (*GATED_COLUMNS, "suite", "device", "model", "variant", "signature", "shape", "threads")
        assert select_columns(projected, columns) == select_columns(old_cases, columns)
        assert len(projected) == 16
        gated_cases = {(case.run, case.key.id) for case in store.read_gated_cases(model="fp16-conversion")}
        assert gated_cases == {(row["run"], row["case_id"]) for row in old_cases}
        assert {row.kind for row in connection.execute(schema.cases.select())} == {"model", "control"}
        assert store.read_results("conversions") == []
        assert len(store.read_cases(kind=None)) == len(old_tables["cases"]) - len(old_cases)


def test_a_conversion_that_was_only_in_results_is_kept_but_is_not_history(location, old_tables):
    old_ids = {row["case_id"] for row in old_tables["cases"] if row["kind"] == "conversion"}
    old_tables["cases"] = [row for row in old_tables["cases"] if row["kind"] != "conversion"]
    with migrate_tables(location, old_tables) as store:
        assert store.read_conversions() == decode_conversions(old_tables)
        assert {case.key.id for case in store.read_gated_cases(kind="conversion", clean=False)} == old_ids
        assert store.read_gated_cases(kind="conversion", clean=True) == []


def test_a_conversion_that_was_only_a_case_is_kept(location, old_tables):
    columns = ("run", "method", "direction", "size", "aligned", "p50_ms", "flags")
    expected = select_columns(decode_conversions(old_tables), columns)
    old_tables["results"] = [row for row in old_tables["results"] if row["kind"] != "conversions"]
    with migrate_tables(location, old_tables) as store:
        assert sorted(select_columns(store.read_conversions(), columns)) == sorted(expected)


def test_reason_codes_are_derived_from_stored_messages(location, old_tables):
    caveats = {
        "The timing of int8 is flagged busy. Measure it again.": "timing_flagged",
        "The data set is too small to be sure whether int8 is within a top-1 loss of 1: …": "insufficient_samples",
        "The accuracy of fp16 was not measured. Give the model a `validation` set.": "accuracy_not_measured",
        "The metric of int8 is 0.5 against 0.6, and has no limit.": "metric_not_best",
        "pi was out of reach, and is left out.": "device_unreachable",
    }
    notes = ["Too little history to tell whether the board has changed: 1 of 5 clean runs.", "Another note.", None]
    tables = {"recommendations": [{"caveats": list(caveats)}], "comparisons": [{"note": note} for note in notes]}
    key = {"run": old_tables["runs"][0]["id"], "device": "pi", "position": 0}
    old_tables["results"] += [
        key | {"kind": kind, "content": zlib.compress(json.dumps(rows).encode())} for kind, rows in tables.items()
    ]
    with migrate_tables(location, old_tables) as store:
        [recommendation] = store.read_rows("recommendations", device="pi")
        assert dict(zip(recommendation["caveats"], recommendation["caveat_codes"], strict=True)) == caveats
        reason_codes = [row["reason_code"] for row in store.read_rows("comparisons", device="pi")]
        assert reason_codes == ["insufficient_history", None, None]


def test_a_layer_without_an_examined_value_has_no_fp16_verdict(location, old_tables):
    unmeasured = {"fp16": "safe", "min": None, "output_nan_pct": None}
    layers = [unmeasured | values for values in ({}, {"min": 0.0}, {"output_nan_pct": 0.0}, {"fp16": "overflow"})]
    key = {"run": old_tables["runs"][0]["id"], "kind": "layers", "device": "pi", "position": 0}
    old_tables["results"].append(key | {"content": zlib.compress(json.dumps(layers).encode())})
    with migrate_tables(location, old_tables) as store:
        assert [row["fp16"] for row in store.read_rows("layers", device="pi")] == [None, "safe", "safe", "overflow"]
