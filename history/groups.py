"""The attempts of one group, or of one run, read back as runs."""

from typing import Any

import msgspec

from forewarn.history.query import text_literal
from forewarn.schemas.events import Outcome, Start, Step
from forewarn.schemas.ids import RunKey
from forewarn.schemas.runs import Run

_SQL = """
WITH members AS (
    SELECT run_id FROM private_starts FINAL WHERE fleet = {fleet} AND `group` = {group}
    UNION ALL SELECT {group}
)
SELECT fleet, run_id, attempt, task, instructions, from_step, agent_version, `group`, status,
    success, trail
FROM (SELECT * FROM runs WHERE fleet = {fleet} AND run_id IN members) AS attempts
LEFT JOIN (
    SELECT run_id, attempt, groupArray(formatRowNoNewline(
        'JSONEachRow', step, phase, agent, role, thought, message, tool, arguments, result, error,
        json_fields, call_id
    )) AS trail
    FROM private_steps FINAL WHERE fleet = {fleet} AND run_id IN members GROUP BY run_id, attempt
) AS trails USING (run_id, attempt)
"""


def sql(fleet: str, group: str) -> str:
    """The query whose rows `read` takes. It passes a gateway's guard."""
    return _SQL.format(fleet=text_literal(fleet), group=text_literal(group))


def read(rows: bytes) -> tuple[list[Run], set[RunKey]]:
    """The attempts, and the keys of those that crashed, were stopped or are still open."""
    runs, unfinished = [], set()
    for row in msgspec.json.Decoder(dict[str, Any]).decode_lines(rows):
        names = {name: row[name] for name in ("fleet", "run_id", "attempt")}
        steps = sorted((_step(text, names) for text in row["trail"]), key=lambda step: step.step)
        runs.append(Run(msgspec.convert(row, Start), steps, msgspec.convert(row, Outcome)))
        if row["status"] != "finished":
            unfinished.add(runs[-1].key)
    return runs, unfinished


def _step(text: str, names: dict[str, Any]) -> Step:
    fields = msgspec.json.decode(text)
    for name in fields["json_fields"]:
        fields[name] = msgspec.json.decode(fields[name])
    return msgspec.convert(fields | names, Step)
