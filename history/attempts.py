"""History read back as runs. Every query here passes a gateway's guard."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from forewarn.history.natural import intervened
from forewarn.history.paging import among
from forewarn.history.period import Period
from forewarn.history.query import text_literal
from forewarn.history.reading import QueryError
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Outcome, Start, Step
from forewarn.schemas.runs import Run

PAGE_STEPS = 10_000

Ask = Callable[[str], bytes]
"""Runs a query, and gives a JSON object a line."""

_SQL = """
SELECT fleet, run_id, attempt, time, task, instructions, from_step, tags, agent_version, `group`,
    subject, parent_run_id, model, tools, status, label, trail,
    (fleet, run_id) IN ({intervened}) AS intervened,
    (run_id, attempt) IN (
        SELECT run_id, attempt FROM alarms WHERE {where} AND bundle IS NOT NULL
    ) AS alarmed,
    refuted_after
FROM (SELECT * FROM runs WHERE {where} AND {period}) AS attempts
LEFT JOIN (
    SELECT run_id, attempt, groupArray(formatRowNoNewline(
        'JSONEachRow', time, step, phase, agent, role, thought, message, tool, arguments, result,
        error, json_fields, call_id, tokens_in, tokens_out, cost, seconds
    )) AS trail
    FROM private_steps FINAL
    WHERE {where} AND (run_id, attempt) IN (
        SELECT run_id, attempt FROM runs WHERE {where} AND {period}
    )
    GROUP BY run_id, attempt
) AS trails USING (run_id, attempt)
LEFT JOIN (
    SELECT run_id, attempt,
        formatRowNoNewline('JSONEachRow', time, success, step, agent, reason, source) AS label
    FROM outcomes WHERE {where}
) AS labels USING (run_id, attempt)
LEFT JOIN (
    SELECT run_id, attempt, if(max(was_right), 0, max(step) + 1) AS refuted_after
    FROM (
        SELECT id AS alarm_id, run_id, attempt, step FROM alarms
        WHERE {where} AND (bundle IS NOT NULL OR startsWith(source, 'check:'))
    ) AS raised
    JOIN (
        SELECT alarm_id, argMax(correct, time) AS was_right FROM feedback
        WHERE {where} AND correct IS NOT NULL GROUP BY alarm_id
    ) AS marks USING (alarm_id)
    GROUP BY run_id, attempt
) AS refuted USING (run_id, attempt)
ORDER BY run_id, attempt
"""
_ROWS = msgspec.json.Decoder(dict[str, Any])


class Attempt(NamedTuple):
    run: Run
    intervened: bool
    alarmed: bool
    """By an auditor, and not only by a check or a rule."""
    sound_steps: int = 0
    """A person has called an alarm on the last of so many steps wrong, and none right."""


_ALWAYS = Period()


def fleets(ask: Ask) -> list[str]:
    tables = (f"SELECT fleet FROM private_{name}" for name in ("starts", "steps", "ends"))
    rows = ask(f"SELECT DISTINCT fleet FROM ({' UNION ALL '.join(tables)}) ORDER BY fleet")
    return [row["fleet"] for row in _ROWS.decode_lines(rows)]


def group_sql(fleet: str, group: str) -> str:
    """For `read`: the attempts of one group, or of one run."""
    name = text_literal(group)
    members = (
        f"run_id IN (SELECT run_id FROM private_starts FINAL WHERE fleet = {text_literal(fleet)}"
        f" AND `group` = {name} UNION ALL SELECT {name})"
    )
    return _sql(fleet, members, _ALWAYS)


def of_fleet(ask: Ask, fleet: str, period: Period = _ALWAYS) -> Iterator[Attempt]:
    """In pages along the tables' sort key, so that each step is read once."""
    after, size = "", PAGE_STEPS
    while True:
        later = f"run_id > {text_literal(after)}"
        ends = ask(
            f"SELECT run_id FROM private_steps WHERE fleet = {text_literal(fleet)} AND {later}"
            f" ORDER BY run_id LIMIT 1 OFFSET {size - 1}"
        )
        last = next((row["run_id"] for row in _ROWS.decode_lines(ends)), None)
        page = later if last is None else f"{later} AND run_id <= {text_literal(last)}"
        sql = _sql(fleet, page, period)
        try:
            rows = ask(sql)
        except ForewarnError:  # long steps may pass a query's limits
            if size == 1:
                raise
            size = max(1, size // 10)
            continue
        yield from read(rows)
        if last is None:
            return
        after, size = last, min(PAGE_STEPS, 2 * size)


def of_runs(ask: Ask, fleet: str, run_ids: Sequence[str]) -> Iterator[Attempt]:
    try:
        rows = ask(_sql(fleet, among("run_id", ((name,) for name in run_ids)), _ALWAYS))
    except QueryError:  # long steps may pass a query's limits
        if not (half := len(run_ids) // 2):
            raise
        for some in (run_ids[:half], run_ids[half:]):
            yield from of_runs(ask, fleet, some)
    else:
        yield from read(rows)


def latest_bundle(ask: Ask, fleet: str) -> str | None:
    """The one that gave the fleet's latest verdict on a first step."""
    rows = ask(
        f"SELECT bundle FROM private_verdicts WHERE fleet = {text_literal(fleet)} AND step = 0"
        " ORDER BY time DESC LIMIT 1"
    )
    return next((row["bundle"] for row in _ROWS.decode_lines(rows)), None)


def _sql(fleet: str, which: str, period: Period) -> str:
    where = f"fleet = {text_literal(fleet)} AND {which}"
    return _SQL.format(where=where, period=period.sql, intervened=intervened(fleet, which))


def read(rows: bytes) -> list[Attempt]:
    attempts = []
    for row in _ROWS.decode_lines(rows):
        names = {name: row[name] for name in ("fleet", "run_id", "attempt")}
        steps = sorted((_step(text, names) for text in row["trail"]), key=lambda step: step.step)
        label = (
            msgspec.convert(_ROWS.decode(row["label"]) | names, Outcome) if row["label"] else None
        )
        row["tools"] = msgspec.json.decode(row["tools"] or "[]")
        run = Run(msgspec.convert(row, Start), steps, label, row["status"] == "finished")
        flags = bool(row["intervened"]), bool(row["alarmed"])
        attempts.append(Attempt(run, *flags, row["refuted_after"] or 0))
    return attempts


def _step(text: str, names: dict[str, Any]) -> Step:
    fields = _ROWS.decode(text)
    for name in fields["json_fields"]:
        fields[name] = msgspec.json.decode(fields[name])
    return msgspec.convert(fields | names, Step)
