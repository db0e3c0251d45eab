from datetime import UTC, datetime, timedelta

import pytest

from forewarn.history.migrate import MIGRATIONS, migrate, numbered
from forewarn.history.retention import CLOCKS, keep_for
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from tests.history.filled import fill, names, select, write
from tests.support.processes import eventually
from tests.support.runs import event

NOW = datetime.now(UTC)
OLD = NOW - timedelta(days=40)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    with History.in_folder(tmp_path_factory.mktemp("history")) as opened:
        yield opened


def owners(history):
    """By table, once ClickHouse has done what it was told."""
    eventually(lambda: not select(history, "SELECT 1 FROM system.mutations WHERE NOT is_done"))
    column = {"private_dead_letters": "id", "private_notices": "id"}
    return {
        table: {r[0] for r in select(history, f"SELECT {column.get(table, 'run_id')} FROM {table}")}
        for table in CLOCKS
    }


def test_every_table_has_a_rule_but_the_tombstones_and_the_migrations(history):
    assert names(history, "%MergeTree") - CLOCKS.keys() == {
        "private_erasures",
        "private_migrations",
        "private_sign_outs",  # which has a rule of its own
    }


def test_old_rows_leave_every_table(history):
    fill(history, "old", OLD)
    fill(history, "new", NOW)
    fill(history, "far", datetime(2106, 2, 1, tzinfo=UTC))
    write(history, OLD, event("step", "long", step=0))
    write(history, NOW, event("step", "long", step=1))
    select(history, "OPTIMIZE TABLE private_attempts FINAL")
    keep_for(history, 30)
    expected = {table: {"new", "far"} for table in CLOCKS}
    expected["private_steps"] = expected["private_attempts"] = {"new", "far", "long"}
    expected["private_pauses"] = {"old", "new", "far"}  # it counts from when they were written
    assert owners(history) == expected

    mutations = select(history, "SELECT count() FROM system.mutations")
    keep_for(history, 30)
    keep_for(history, None)
    assert select(history, "SELECT count() FROM system.mutations") == mutations

    keep_for(history, 1e-9)
    eventually(
        lambda: (
            select(history, "OPTIMIZE TABLE private_pauses FINAL") is not None
            and not owners(history)["private_pauses"]
        )
    )
    assert set().union(*owners(history).values()) == {"far"}


def test_a_summary_from_before_migration_7_lasts_as_long_as_its_steps(history, tmp_path):
    for number, path in numbered().items():
        if number < 7:
            (tmp_path / path.name).write_bytes(path.read_bytes())
    with history.client(readonly=False) as client:
        client.command("CREATE DATABASE earlier")
        client.database, own = "earlier", client.database
        try:
            migrate(client, tmp_path)
            client.command(
                "INSERT INTO private_steps (run_id, step, time)"
                " VALUES ('r', 0, '2026-01-01 00:00:00'), ('r', 1, '2026-02-01 00:00:00')"
            )
            migrate(client, MIGRATIONS)
            assert (
                client.command("SELECT toDate(latest) FROM private_attempts FINAL") == "2026-02-01"
            )
        finally:
            client.database = own


@pytest.mark.parametrize("days", [0, -1, float("nan"), float("inf")])
def test_days_out_of_range_are_refused(history, days):
    with pytest.raises(ForewarnError, match="more than 0 and at most 36,500 days"):
        keep_for(history, days)
