"""Model cases and their trials."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Select, select

from harness.records.case import KEY_COLUMNS, Case, CaseKey, Row, Trial, flatten_record
from harness.records.run import get_timestamp
from harness.store import schema
from harness.store.database import Database
from harness.store.filters import build_conditions
from harness.store.json_blobs import read_documents, write_document
from harness.store.schema import CASE_DOCUMENTS, MODEL, cases

_SAMPLE_BYTES = 8


class Cases(Database):
    def add_case(self, case: Case, trials: Sequence[Trial] = ()) -> None:
        """Commit `case` and its `trials` in one transaction, replacing any case with the same key and run."""
        parent_key = {"run": case.run, "case_id": case.key.id}
        trial_rows = [
            flatten_record(trial) | parent_key | {"trial": index, "samples_ns": _compress_samples(trial.samples_ns)}
            for index, trial in enumerate(trials)
        ]
        with self.begin_write() as connection:
            _replace_case(connection, case, MODEL)
            connection.execute(schema.trials.delete().where(*build_conditions(schema.trials, parent_key)))
            if trial_rows:
                connection.execute(schema.trials.insert(), trial_rows)

    def add_cases(self, records: Iterable[Case], kind: str) -> None:
        """Commit cases of this `kind`, without trials, in one transaction."""
        with self.begin_write() as connection:
            for case in records:
                _replace_case(connection, case, kind)

    def read_cases(self, **filters: object) -> list[Case]:
        """Return the matching model cases, oldest first. A filter is a column of cases or of runs."""
        records = []
        for row in self.fetch_rows(_filter_and_sort(select(cases), filters)):
            for name in "case_id", *schema.INTERNAL_COLUMNS:
                del row[name]
            key = CaseKey(**{name: row.pop(name) for name in KEY_COLUMNS})
            row |= {name: dict(row[name]) for name in CASE_DOCUMENTS}
            records.append(Case(key, **row))
        return records

    def read_columns(self, columns: Sequence[str], **filters: object) -> list[Row]:
        """Return only `columns` of the cases that `read_cases` returns. Much faster on a long history."""
        return self.fetch_rows(_filter_and_sort(select(*(cases.c[name] for name in columns)), filters))

    def read_trials(self, run_id: str, case_id: str | list[str] | None = None) -> dict[str, list[Trial]]:
        """Return the trials of the run `run_id`, by case id. A case whose samples were pruned is omitted."""
        table = schema.trials
        query = select(table).where(*build_conditions(table, {"run": run_id, "case_id": case_id}))
        with self.begin_read() as connection:
            rows = [row._asdict() for row in connection.execute(query.order_by(table.c.case_id, table.c.trial))]
        trials_by_case = defaultdict(list)
        for row in rows:
            del row["run"], row["trial"]
            parent_id = row.pop("case_id")
            row["samples_ns"] = _decompress_samples(row["samples_ns"])
            trials_by_case[parent_id].append(Trial(**row))
        return dict(trials_by_case)

    def fetch_rows(self, query: Select[Any]) -> list[Row]:
        """Execute `query` and resolve its document columns. Rows with the same document share one object."""
        with self.begin_read() as connection:
            result = connection.execute(query)
            # Interned, because a constructor otherwise compares each keyword's text with that of every parameter.
            names = [sys.intern(str(name)) for name in result.keys()]  # noqa: SIM118 (not a dict)
            rows = [dict(zip(names, values, strict=True)) for values in result.all()]
            for name in set(CASE_DOCUMENTS).intersection(names):
                documents = read_documents(connection, (row[name] for row in rows))
                for row in rows:
                    row[name] = documents[row[name]]
        return rows


def _filter_and_sort(query: Select[Any], filters: dict[str, object]) -> Select[Any]:
    clauses = build_conditions(cases, {"kind": MODEL, **filters})
    return query.where(*clauses).order_by(cases.c.measured_at, cases.c.run, cases.c.case_id)


def _replace_case(connection: Connection, case: Case, kind: str) -> None:
    row = case.to_row() | {"kind": kind, "clean": case.clean, "measured_at": case.measured_at or get_timestamp()}
    row |= {name: write_document(connection, row[name]) for name in CASE_DOCUMENTS}
    identity = {name: row[name] for name in ("run", "kind", "case_id")}
    connection.execute(cases.delete().where(*build_conditions(cases, identity)))
    connection.execute(cases.insert(), row)


def _compress_samples(samples: bytes) -> bytes:
    """Compress int64 `samples`, transposed into byte planes because the high bytes barely vary."""
    return zlib.compress(b"".join(samples[byte::_SAMPLE_BYTES] for byte in range(_SAMPLE_BYTES)), 1)


def _decompress_samples(compressed: bytes) -> bytes:
    planes = zlib.decompress(compressed)
    sample_count = len(planes) // _SAMPLE_BYTES
    samples = bytearray(len(planes))
    for byte in range(_SAMPLE_BYTES):
        samples[byte::_SAMPLE_BYTES] = planes[byte * sample_count : (byte + 1) * sample_count]
    return bytes(samples)
