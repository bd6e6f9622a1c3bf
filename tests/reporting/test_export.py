import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import harness
from tests.support.synthetic import add_run, make_case, make_unsuccessful_case

READERS = {"csv": pd.read_csv, "json": pd.read_json, "parquet": pd.read_parquet}


@pytest.fixture
def runs(store):
    failed = make_unsuccessful_case(make_case("b", precision="int8"), "failed", 'It said "no",\ntwice')
    cases = [make_case("a", flags=["busy"], sqnr_db=float("inf")), make_case("b", "keyword", group="Kind"), failed]
    return [add_run(store, cases, day, labels={"lab": "north"}) for day in (0, 1)]


@pytest.mark.parametrize("kind", READERS)
def test_exported_cases_equal_the_stored_ones(store, runs, kind):
    harness.export(output=f"new directory/cases.{kind}")
    exported, stored = READERS[kind](f"new directory/cases.{kind}"), store.cases(run=runs[-1].id)
    assert set(stored.columns) - {"kind"} <= set(exported.columns)
    assert list(exported.case_id) == list(stored.case_id)
    np.testing.assert_allclose(exported.p50_ms.astype(float), stored.p50_ms, rtol=1e-9)
    assert list(exported.error.dropna()) == ['It said "no",\ntwice']


@pytest.mark.parametrize("kind", READERS)
def test_samples_are_every_timed_inference(store, runs, kind):
    outcome = harness.export(all=True, table="samples", output=f"samples.{kind}")
    exported, stored = READERS[kind](f"samples.{kind}"), pd.concat(store.samples(run.id) for run in runs)
    assert len(exported) == outcome.files.rows[0] == 6000
    np.testing.assert_allclose(exported.latency_ms, stored.latency_ms, rtol=1e-9)
    assert list(exported.device) == list(stored.device)


def test_json_is_strict_and_keeps_nested_values(runs):
    harness.export(output="cases.json", on="a")
    (row,) = json.loads(Path("cases.json").read_text(), parse_constant=pytest.fail)
    assert (row["flags"], row["labels"], row["sqnr_db"]) == (["busy"], {"lab": "north"}, None)


@pytest.mark.parametrize("table", ["cases", "samples"])
def test_no_text_becomes_a_formula(store, table):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1"]
    add_run(store, [make_case(name, top1_loss=-0.5) for name in names])
    harness.export(output="out.csv", table=table)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert {row["device"] for row in rows} == {f"'{name}" for name in names}
    assert rows[0].get("top1_loss", "-0.5") == "-0.5"


def test_rows_are_filtered_by_run_group_and_model(runs):
    harness.export(runs[0].id[:10], output="some.csv", on="Kind", model="keyword")
    assert pd.read_csv("some.csv")[["run", "device", "model"]].values.tolist() == [[runs[0].id, "b", "keyword"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.xlsx"}, "must end in one of .csv"),
        ({"output": "existing.csv/out.csv"}, "cannot be written"),
        ({"table": "sample"}, "the tables are cases, samples"),
        ({"table": "layers"}, "hold no layers"),
        ({"table": "samples", "on": "b", "model": "classifier"}, "hold no samples"),
        ({"model": "keywrd"}, "Did you mean 'keyword'"),
        ({"on": "c"}, "--on c: nothing"),
        ({"runs": "2015", "all": True}, "either runs or --all"),
    ],
)
def test_an_invalid_option_is_reported_and_preserves_the_existing_file(runs, options, message):
    Path("existing.csv").write_text("old")
    with pytest.raises(harness.UserError, match=message):
        harness.export(**{"output": "existing.csv"} | options)
    assert Path("existing.csv").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"existing.csv", "results"}


def test_the_export_command(boardbench, runs):
    result = boardbench("export", "-o", "cases.csv", "--all")
    assert (result.code, result.out) == (0, "Wrote cases.csv: 6 rows of cases\n")


@pytest.mark.parametrize("kind", READERS)
def test_a_column_that_is_empty_in_the_first_run_keeps_the_values_of_later_runs(store, kind):
    add_run(store, [make_unsuccessful_case(make_case(), "failed", "crashed")], 0)
    add_run(store, [], 1)
    add_run(store, [make_case(flags=["busy"])], 2)
    assert harness.export(all=True, output=f"cases.{kind}").files.rows[0] == 2
    exported = READERS[kind](f"cases.{kind}")
    np.testing.assert_equal(exported.p50_ms.to_numpy(float), [np.nan, 12.0])
    assert list(exported.error.dropna()) == ["crashed"]
    assert "busy" in exported["flags"][1]
