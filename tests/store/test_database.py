"""Opening a store: creation, the schema version, and database errors."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect

from harness.errors import StoreError, UserError
from harness.records.acceptance import Acceptance
from harness.records.case import Case, CaseKey, Trial
from harness.records.run import Run
from harness.store import open_store, schema
from harness.store.database_url import resolve_location
from harness.store.migrations import upgrade
from tests.support.postgres import PASSWORD
from tests.support.stored_runs import make_case, store_run


def test_the_migrations_match_the_schema_and_the_records(location):
    url, _ = resolve_location(location)
    if url.get_backend_name() == "sqlite":
        Path(location).mkdir()
    engine = create_engine(url)
    with engine.begin() as connection:
        upgrade(connection)
        context = MigrationContext.configure(connection, opts={"version_table": schema.version.name})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION
        migrated = inspect(connection)
        for name, table in schema.metadata.tables.items():
            assert migrated.get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
        for name, *records in ("runs", Run), ("cases", CaseKey, Case), ("trials", Trial), ("acceptances", Acceptance):
            expected_columns = {field.name for record in records for field in fields(record)} - {"key"}
            assert expected_columns <= {column["name"] for column in migrated.get_columns(name)}
    engine.dispose()
    with open_store(location, create=False) as store:
        assert store_run(store, make_case()) == store.read_run()


def test_a_newer_store_is_rejected_and_not_modified(store, location):
    store_run(store, make_case())
    with store.begin_write() as connection:
        connection.execute(schema.version.update().values(version_num="9999"))

    def read_content():
        with store.begin_read() as connection:
            rows = [connection.execute(table.select()).all() for table in (schema.version, schema.cases)]
        return rows, [path.read_bytes() for path in Path().rglob("*.db*")]

    before = read_content()
    with pytest.raises(UserError, match="newer boardbench"):
        open_store(location)
    assert read_content() == before


def test_reading_creates_no_store(location):
    with pytest.raises(UserError, match="no store") as failure:
        open_store(location, create=False)
    assert PASSWORD not in str(failure.value)
    assert list(Path().iterdir()) == []


def test_creating_and_opening_import_nothing_heavy():
    script = "from harness.store import open_store as o; import sys; o('s'); o('s').read_cases(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "sqlalchemy" in modules
    assert not {"alembic", "pandas", "scipy"} & set(modules)


def test_a_file_that_is_not_a_store_is_not_modified():
    (file := Path("notes.txt")).write_text("Some notes, which are long enough to fill a database's header. " * 3)
    with pytest.raises(UserError, match="not a boardbench store"):
        open_store(file)
    with pytest.raises(UserError, match="cannot be created"):
        open_store(file / "results")
    assert file.read_text().startswith("Some notes")


def test_a_full_disk_is_a_store_error_that_loses_nothing():
    store = open_store()
    run = store_run(store, make_case())
    with store.begin_read() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="disk is full"):
        store.write_cache("big", bytes(1 << 20))
    assert open_store().read_run() == run


def test_a_refused_login_names_the_cause(postgres, boardbench):
    result = boardbench("runs", "--store", f"{postgres.replace(PASSWORD, 'hunter2')}/postgres")
    assert result.code == 3
    assert "password authentication failed" in result.err
    assert "hunter2" not in result.err
