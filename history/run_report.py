"""All that history holds about one run."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from forewarn.history.paging import literal, select
from forewarn.history.store import History
from forewarn.schemas.fields import Phase
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.schemas.tools import Tool


class Usage(Struct, kw_only=True):
    """What a step used, or the sums of an attempt's steps. What is unknown is null."""

    tokens_in: int | None
    tokens_out: int | None
    cost: float | None
    seconds: float | None


class StoredStep(Usage, kw_only=True):
    attempt: int
    step: int
    time: datetime
    phase: Phase
    agent: str | None
    role: str
    thought: str | None
    message: str | None
    tool: str | None
    arguments: Any
    result: Any
    error: Any
    call_id: str | None


class StoredOutcome(Struct, kw_only=True):
    attempt: int
    time: datetime
    success: bool | None
    step: int | None
    agent: str | None
    reason: str | None
    source: str | None


class RunReport(Usage, kw_only=True):
    """The lists cover every attempt, in order. The other fields are the latest attempt's."""

    fleet: str
    run_id: str
    attempt: int
    task: str
    instructions: str
    status: str | None
    tags: dict[str, str]
    agent_version: str | None
    group: str | None
    subject: str | None
    parent_run_id: str | None
    model: str | None
    tools: list[Tool]
    steps: list[StoredStep]
    verdicts: list[Verdict]
    alarms: list[Alarm]
    interventions: list[Intervention]
    outcome: StoredOutcome | None


def run_report(history: History, fleet: str, run_id: str) -> RunReport | None:
    run = f"fleet = {literal(fleet)} AND run_id = {literal(run_id)}"

    def rows(source: str, order: str = "attempt") -> list[dict[str, Any]]:
        return select(
            history, dict[str, Any], f"SELECT * FROM {source} WHERE {run} ORDER BY {order}"
        )

    # Read against the order of writing, so that no record comes without the one it follows.
    outcomes = {row["attempt"]: row for row in rows("outcomes")}
    interventions = rows("interventions", "attempt, time, id")
    alarms = rows("alarms", "attempt, step, id")
    verdicts = rows("verdicts", "attempt, step, phase DESC")
    steps = rows("private_steps FINAL", "attempt, step")
    attempts = rows("runs")
    if not attempts:
        return None
    for step in steps:
        for name in step["json_fields"]:
            step[name] = msgspec.json.decode(step[name])
    latest = attempts[-1]
    # A rollback's `start` need not repeat the task.
    texts = {
        name: next((attempt[name] for attempt in reversed(attempts) if attempt[name]), "")
        for name in ("task", "instructions")
    }
    parts = {
        "tools": msgspec.json.decode(latest["tools"] or "[]"),
        "steps": steps,
        "verdicts": verdicts,
        "alarms": alarms,
        "interventions": interventions,
        "outcome": outcomes.get(latest["attempt"]),
    }
    return msgspec.convert(latest | texts | parts, RunReport)
