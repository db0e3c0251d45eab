"""Brings a database up to this release's tables and views.

A migration is a numbered file in `migrations/`, whose statements end a line with a semicolon.
Once released it never changes. Each statement must be safe to repeat, since a migration may be
cut short, or run by two roles at once.
"""

from pathlib import Path

from clickhouse_connect.driver import Client

from forewarn.schemas.errors import ForewarnError

MIGRATIONS = Path(__file__).parent / "migrations"


def migrate(client: Client, folder: Path = MIGRATIONS) -> None:
    files = {int(path.name.partition("_")[0]): path for path in folder.glob("*.sql")}
    if not client.command("EXISTS TABLE private_migrations"):
        client.command(
            "CREATE TABLE IF NOT EXISTS private_migrations (number UInt32, time DateTime DEFAULT"
            " now()) ENGINE = ReplacingMergeTree ORDER BY number"
        )
    applied = {row[0] for row in client.query("SELECT number FROM private_migrations").result_rows}
    if unknown := applied - files.keys():
        raise ForewarnError(
            f"this history has migration {max(unknown)}, from a later release: upgrade Forewarn"
        )
    for number in sorted(files.keys() - applied):
        for statement in files[number].read_text(encoding="utf-8").split(";\n"):
            if statement.strip():
                client.command(statement)
        client.command(f"INSERT INTO private_migrations (number) VALUES ({number})")
