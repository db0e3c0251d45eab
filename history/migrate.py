"""Brings a database up to this release's tables and views.

A migration is a numbered file in `migrations/`, whose statements end a line with a semicolon.
Once released it never changes. Each statement must be safe to repeat, since a migration may be
cut short, or run by two roles at once.
"""

from pathlib import Path

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from forewarn.history import replication
from forewarn.schemas.errors import ForewarnError

MIGRATIONS = Path(__file__).parent / "migrations"
RETRY_SECONDS = 30

_ANOTHER_ALTER = 517
_LEDGER = (
    "CREATE TABLE IF NOT EXISTS private_migrations (number UInt32, time DateTime DEFAULT now())"
    " ENGINE = ReplacingMergeTree ORDER BY number"
)


def migrate(client: Client, folder: Path = MIGRATIONS, *, replicated: bool = False) -> None:
    def run(statement: str) -> None:
        alter(client, replication.replicated(statement) if replicated else statement)

    files = numbered(folder)
    if not client.command("EXISTS TABLE private_migrations"):
        run(_LEDGER)
    # Asked anew each time, since another role may have gone further.
    while lacking := files.keys() - applied(client, folder):
        for statement in files[min(lacking)].read_text(encoding="utf-8").split(";\n"):
            if statement.strip():
                run(statement)
        run(f"INSERT INTO private_migrations (number) VALUES ({min(lacking)})")
        del files[min(lacking)]  # a replica may not show that row yet


def is_up_to_date(client: Client) -> bool:
    has_ledger = client.command("EXISTS TABLE private_migrations")
    return bool(has_ledger) and applied(client) == numbered().keys()


def numbered(folder: Path = MIGRATIONS) -> dict[int, Path]:
    return {int(path.name.partition("_")[0]): path for path in folder.glob("*.sql")}


def applied(client: Client, folder: Path = MIGRATIONS) -> set[int]:
    """Refuses a history from a later release."""
    numbers = {row[0] for row in client.query("SELECT number FROM private_migrations").result_rows}
    if unknown := numbers - numbered(folder).keys():
        raise ForewarnError(
            f"this history has migration {max(unknown)}, from a later release: upgrade Forewarn"
        )
    return numbers


@retry(
    retry=retry_if_exception(lambda e: isinstance(e, DatabaseError) and e.code == _ANOTHER_ALTER),
    stop=stop_after_delay(RETRY_SECONDS),
    wait=wait_fixed(0.2),
    reraise=True,
)
def alter(client: Client, statement: str) -> None:
    """A replicated table refuses an ALTER while it takes in another."""
    client.command(statement)
