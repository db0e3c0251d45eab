import shutil

import pytest

from forewarn.history.migrate import MIGRATIONS, migrate
from forewarn.schemas.errors import ForewarnError


def test_a_migration_that_was_cut_short_can_run_again(history):
    with history.client(readonly=False) as client:
        client.command("TRUNCATE TABLE private_migrations")
        client.command("DROP VIEW runs")
        migrate(client)
        assert client.command("SELECT count() FROM runs") == 0


def test_a_later_release_migrates_once_and_this_one_then_refuses(history, tmp_path):
    later = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (later / "0099_more.sql").write_text("CREATE TABLE more (a UInt8) ENGINE = Memory;\n")
    with history.client(readonly=False) as client:
        migrate(client, later)
        migrate(client, later)
        assert client.command("EXISTS TABLE more")
        with pytest.raises(ForewarnError, match="migration 99, from a later release"):
            migrate(client)
        client.command("TRUNCATE TABLE private_migrations")
