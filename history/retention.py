"""How long history keeps its rows. ClickHouse deletes them, by a TTL on each table."""

from forewarn.history.migrate import alter
from forewarn.history.store import History
from forewarn.history.tables import COPIES, RECORDS, SUMMARIES
from forewarn.schemas.errors import ForewarnError

MOST_DAYS = 36_500

CLOCKS = dict.fromkeys((*RECORDS, *COPIES), "time") | dict.fromkeys(SUMMARIES, "latest")
"""The column from which a table's rows count their days."""


def keep_for(history: History, days: float | None) -> None:
    """None changes nothing. It does not wait for the rows to go."""
    if days is None:
        return
    if not 0 < days <= MOST_DAYS:
        raise ForewarnError(f"history is kept for more than 0 and at most {MOST_DAYS:,} days")
    seconds = max(1, round(days * 86_400))
    with history.client(readonly=False) as client:
        sql = "SELECT name, engine_full FROM system.tables WHERE database = currentDatabase()"
        engines = {row[0]: row[1] for row in client.query(sql).result_rows}
        for table, clock in CLOCKS.items():
            # As ClickHouse writes it. A DateTime ends in 2106, and would wrap around.
            rule = f"TTL toDateTime(least(toInt64({clock}) + {seconds}, 4294967295))"
            if rule not in engines[table]:
                alter(client, f"ALTER TABLE {table} MODIFY {rule} SETTINGS alter_sync = 0")
