"""Runs, and their result tables that are stored as JSON."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, func, select

from harness.errors import UserError
from harness.records.case import Row, flatten_record
from harness.records.run import Run
from harness.store.database import Database
from harness.store.filters import build_conditions
from harness.store.json_blobs import read_documents, write_document
from harness.store.schema import GATED, GATED_TABLES, results, runs, to_json

_NEWEST_FIRST = select(runs).order_by(runs.c.started_at.desc(), runs.c.id.desc())


class Runs(Database):
    def save_run(self, run: Run) -> None:
        """Insert `run`, or replace the run with its id."""
        settings = dict(run.settings)
        with self.begin_write() as connection:
            planned = write_document(connection, settings.pop("planned")) if "planned" in settings else None
            connection.execute(runs.delete().where(runs.c.id == run.id))
            connection.execute(runs.insert(), flatten_record(run) | {"settings": settings, "planned": planned})

    def read_run(self, ref: str | None = None) -> Run:
        """Return the run whose id is `ref` or starts with it; by default the latest. Raises UserError unless unique."""
        if ref == "":  # such as an unset shell variable, which must not select the latest run
            raise UserError("The run id is empty. `boardbench runs` lists the runs.")
        matches = self._fetch_runs(
            _NEWEST_FIRST.where(runs.c.id.istartswith(ref or "", autoescape=True)).limit(5 if ref else 1)
        )
        exact = [run for run in matches if run.id == ref]
        if exact or len(matches) == 1:
            return (exact or matches)[0]
        if matches:
            raise UserError(f"{ref!r} is a prefix of several runs, such as {', '.join(run.id for run in matches)}.")
        if ref:
            raise UserError(f"The store {self.name} has no run {ref!r}. `boardbench runs` lists them.")
        raise UserError(f"The store {self.name} has no runs yet. Start with `boardbench run`.")

    def read_runs(self, *, last: int | None = None, before: str | None = None, **filters: object) -> list[Run]:
        """Return the matching runs, oldest first: at most the `last` newest, of those that started `before`."""
        query = _NEWEST_FIRST.where(*build_conditions(runs, filters)).limit(last)
        return self._fetch_runs(query.where(runs.c.started_at < before) if before else query)

    def count_cases(self, run_ids: list[str]) -> dict[str, dict[str, int]]:
        """Return the number of model cases and conversions, by run id and status."""
        counts: dict[str, dict[str, int]] = {run_id: {} for run_id in run_ids}
        with self.begin_read() as connection:
            for table in GATED_TABLES:
                query = select(table.c.run, table.c.status, func.count()).group_by(table.c.run, table.c.status)
                query = query.where(*build_conditions(table, {"run": run_ids, "kind": GATED}))
                for run_id, status, count in connection.execute(query):
                    counts[run_id][status] = counts[run_id].get(status, 0) + count
        return counts

    def add_results(self, run_id: str, kind: str, records: Iterable[object], *, device: str | None = None) -> None:
        """Implement `add_rows` for a JSON table. `records` are dataclasses or dicts."""
        by_device = defaultdict(list)
        for record in records:
            row = record if isinstance(record, dict) else flatten_record(record)
            by_device[device or row.get("device") or ""].append(row)
        parts = [
            {"device": name, "position": position, "content": zlib.compress(to_json(rows).encode())}
            for position, (name, rows) in enumerate(by_device.items())
        ]
        replaced = build_conditions(results, {"run": run_id, "kind": kind, "device": device})
        with self.begin_write() as connection:
            connection.execute(results.delete().where(*replaced))
            if parts:
                connection.execute(results.insert().values(run=run_id, kind=kind), parts)

    def read_results(self, kind: str, **filters: object) -> list[Row]:
        """Implement `read_rows` for a JSON table."""
        query = (
            select(results.c.run, results.c.content)
            .join(runs, runs.c.id == results.c.run)
            .where(*build_conditions(results, {"kind": kind, **filters}))
            .order_by(runs.c.started_at, runs.c.id, results.c.position, results.c.device)
        )
        with self.begin_read() as connection:
            parts = connection.execute(query).all()
        return [row | {"run": run_id} for run_id, content in parts for row in json.loads(zlib.decompress(content))]

    def _fetch_runs(self, newest_first: Select[Any]) -> list[Run]:
        with self.begin_read() as connection:
            rows = [row._asdict() for row in connection.execute(newest_first)]
            plans = read_documents(connection, (row["planned"] for row in rows if row["planned"]))
        for row in rows:
            if digest := row.pop("planned"):
                row["settings"]["planned"] = plans[digest]
        return [Run(**row) for row in reversed(rows)]
