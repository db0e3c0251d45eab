"""What history holds of given runs, and which of them it has erased."""

import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from clickhouse_connect.driver.binding import format_query_value
from msgspec import Struct

from forewarn.client import Client
from forewarn.history.seen import Seen, read_rows, seen_sql
from forewarn.schemas.events import Start, Step
from forewarn.schemas.fields import to_moment
from forewarn.schemas.ids import RunKey
from forewarn.schemas.records import Alarm
from forewarn.schemas.runs import Run
from forewarn.schemas.tombstones import (
    Tombstone,
    Tombstones,
    run_digest,
    start_digests,
    their_run_digest,
)

_KEYS_BYTES = 200_000

_TALLIES = """
WITH {keys} AS wanted
SELECT fleet, run_id, attempt, max(stored) AS steps, max(ended) AS has_ended,
    any(outcome) AS success, max(labelled) AS labelled_at,
    countIf(verdict != '') AS verdicts, countIf(verdict = 'unaudited') AS unaudited,
    countIf(verdict = 'alarm') AS alarming, max(raised) AS alarms, sum(answer) AS interventions,
    uniqExactIf(alarm, alarm IN (SELECT id FROM alarms WHERE (fleet, run_id, attempt) IN wanted))
        AS answered,
    (fleet, run_id, attempt) IN (
        SELECT fleet, run_id, attempt FROM private_reuses WHERE (fleet, run_id, attempt) IN wanted
    ) AS reused
FROM (
    SELECT fleet, run_id, attempt, steps AS stored, status IS NOT NULL AS ended,
        success AS outcome, alarms AS raised, '' AS verdict,
        0 AS answer, '' AS alarm, 0 AS labelled
    FROM runs WHERE (fleet, run_id, attempt) IN wanted
    UNION ALL
    SELECT fleet, run_id, attempt, 0, 0, NULL, 0, status, 0, '', 0
    FROM verdicts WHERE (fleet, run_id, attempt) IN wanted AND phase = 'done'
    UNION ALL
    SELECT fleet, run_id, attempt, 0, 0, NULL, 0, '', 1, alarm_id, 0
    FROM interventions WHERE (fleet, run_id, attempt) IN wanted
    UNION ALL
    SELECT fleet, run_id, attempt, 0, 0, NULL, 0, '', 0, '', toUnixTimestamp64Micro(time)
    FROM outcomes WHERE (fleet, run_id, attempt) IN wanted
)
GROUP BY fleet, run_id, attempt
"""
_ALARMS = "SELECT * FROM alarms WHERE (fleet, run_id, attempt) IN {keys} ORDER BY time, id"


class RunResult(Struct, frozen=True):
    fleet: str
    run_id: str
    attempt: int
    steps: int
    has_ended: int
    success: bool | None
    labelled_at: int
    verdicts: int
    unaudited: int
    alarming: int
    alarms: int
    interventions: int
    answered: int
    """Alarms with an intervention. A stop needs no alarm."""
    reused: int


async def read_tallies(client: Client, keys: Iterable[RunKey]) -> dict[RunKey, RunResult]:
    """Covers as many of the first keys as fit into one query."""
    rows = await client.query(_TALLIES.format(keys=next(_as_sql(keys))))
    tallies = msgspec.json.Decoder(RunResult).decode_lines(rows)
    return {(tally.fleet, tally.run_id, tally.attempt): tally for tally in tallies}


async def read_taken(client: Client, runs: Sequence[Run]) -> set[RunKey]:
    """Those under whose id history has another run."""
    stored: dict[RunKey, Seen] = {}
    for chunk in _as_sql(run.key for run in runs):
        sql = seen_sql("(fleet, run_id, attempt) IN wanted", unmasked=True)
        stored |= read_rows(await client.query(f"WITH {chunk} AS wanted {sql}"))
    return {run.key for run in runs if run.key in stored and _differs(run, stored[run.key])}


def _differs(run: Run, seen: Seen) -> bool:
    count = max(seen.digests.steps, max(seen.undigested or (), default=-1) + 1)
    if seen.digests.ended and count != (run.steps[-1].step + 1 if run.steps else 0):
        return True
    events: list[Start | Step] = [run.start, *run.steps]
    return any(seen.take(event)[0] not in ("new", "copy") for event in events)


async def read_alarms(client: Client, keys: Iterable[RunKey]) -> list[Alarm]:
    alarms = []
    for chunk in _as_sql(keys):
        rows = await client.query(_ALARMS.format(keys=chunk))
        alarms += msgspec.json.Decoder(Alarm).decode_lines(rows)
    return alarms


async def read_erased(client: Client, runs: Sequence[Run]) -> set[RunKey]:
    """Those that history would not record. A token for some fleets is told of none."""
    wanted: set[str] = set()
    for start in (run.start for run in runs):
        wanted.add(run_digest(start.fleet, start.run_id))
        wanted.update(start_digests(start.fleet, start.subject, start.parent_run_id))
        wanted.update([their_run_digest(start.subject, start.run_id)] if start.subject else [])
    sql = f"SELECT * FROM private_erasures WHERE digest IN {sorted(wanted)} ORDER BY time"
    found, now = Tombstones(), time.time()
    for stone in msgspec.json.Decoder(Tombstone).decode_lines(await client.query(sql)):
        found.times[stone.digest] = stone.time

    def is_erased(start: Start) -> bool:
        began = to_moment(start.time or now).timestamp()
        names = start.fleet, start.run_id, start.subject, start.parent_run_id
        return bool(found.of_run(*names[:2]) or found.of_start(*names, began))

    return {run.key for run in runs if is_erased(run.start)}


def _as_sql(keys: Iterable[RunKey]) -> Iterator[str]:
    literals: list[str] = []
    size = 0
    for key in keys:
        literals.append(str(format_query_value(key)))
        size += len(literals[-1].encode()) + 1
        if size > _KEYS_BYTES:
            yield f"[{','.join(literals)}]"
            literals, size = [], 0
    if literals:
        yield f"[{','.join(literals)}]"
