"""A history with rows in every table."""

import random
from datetime import UTC, datetime

from forewarn.history.rows import Batch
from forewarn.history.seen import Difference, Reuse
from forewarn.schemas.records import (
    Alarm,
    DeadLetter,
    Intervention,
    Notice,
    ShadowVerdict,
    SignOut,
    Verdict,
)
from tests.support.runs import event


def fill(history, run_id, time, steps=2):
    run = {"fleet": "default", "run_id": run_id, "attempt": 0, "time": time, "id": run_id}
    told = {"bundle": "b", "calibrated": True}
    items = [
        event("start", run_id, task="Say 'é'\n\\\0\u2028", tags={"job": "j"}, subject=run_id),
        event("end", run_id),
        SignOut(id=run_id, time=datetime(2100, 1, 1, tzinfo=UTC)),
        Difference("default", run_id, 0, time, "f"),
        Reuse("default", run_id, 0, time, "f", time, ["digest"]),
        event("outcome", run_id, success=False),
        event("feedback", run_id, alarm_id=run_id, correct=True, by="ann"),
        Alarm(**run, **told, step=0, blamed_step=0, agent=None, reason="", score=None, source="s"),
        Intervention(**run, alarm_id=run_id, action="pause", state="requested"),
        DeadLetter(
            id=run_id, time=time, cause="c", topic="t", partition=0, offset=2**62, key=b"",
            value=b"\xff", size=1,
        ),
        Notice(
            id=run_id, time=time, state="over", number=1, fleet="default", agent_version=None,
            bundle="b", budget=0.05, of="all", rate=0.1, low=0, high=1, runs=1, known=1, days=7,
        ),
    ]  # fmt: skip
    scores, told = random.Random(0), told | {"phase": "done", "incomplete": False}
    for step in range(steps):
        items.append(event("step", run_id, step=step, tool="t", arguments={"n": step}, result=""))
        for kind in (Verdict, ShadowVerdict):
            items.append(kind(**run, **told, step=step, status="continue", score=scores.random()))
    write(history, time, *items)


def write(history, time, *items):
    batch = Batch()
    for item in items:
        batch.add(item, time)
    batch.write(history)


def select(history, sql):
    with history.client(readonly=False) as client:
        return client.query(sql).result_rows


def names(history, engine):
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '{}'"
    return {name for (name,) in select(history, sql.format(engine))}
