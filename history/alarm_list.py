"""Alarms, each with what was done about it and what people made of it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple

from forewarn.history import paging
from forewarn.history.paging import Page, Paging, among, of_fleet, select
from forewarn.history.pauses import Pause, open_pauses
from forewarn.history.store import History
from forewarn.schemas.fields import AttemptNumber, Fleet
from forewarn.schemas.records import Alarm, Intervention

_ATTEMPT = "fleet, run_id, attempt"
_ORDER = f"time, {_ATTEMPT}, id"
_CURSOR = tuple[datetime, str, str, AttemptNumber, str]
_ROUNDS = 10


class AlarmFilter(Paging, kw_only=True):
    fleet: Fleet | None = None
    paused: Annotated[bool, Meta(description="Only those whose pause waits for a decision.")] = (
        False
    )


class Mark(Struct):
    by: str
    correct: bool


class ListedAlarm(Alarm, kw_only=True):
    """`marks` has each person's, oldest first, and `correct` is the latest of them.

    `ended` says that its attempt has an `end`, and `stopped` that its run was told to stop.
    """

    paused: bool = False
    ended: bool = False
    stopped: bool = False
    correct: bool | None = None
    marks: list[Mark] = msgspec.field(default_factory=list)
    interventions: list[Intervention] = msgspec.field(default_factory=list)


class _Entry(Struct, frozen=True):
    time: datetime
    fleet: str
    run_id: str
    attempt: int
    id: str


class _Mark(Struct):
    alarm_id: str
    by: str
    correct: bool


def list_alarms(
    history: History, asked: AlarmFilter, pauses: Sequence[Pause] | None = None
) -> Page[ListedAlarm]:
    """Newest first. `pauses` are the fleet's open ones, if the caller has them."""
    where = of_fleet(asked.fleet)
    pauses = open_pauses(history, where) if pauses is None else pauses
    if asked.paused:
        where = among("id", ((pause.alarm_id,) for pause in pauses))
    after = paging.read_cursor(asked.cursor, _CURSOR)
    found: list[ListedAlarm] = []
    for _ in range(_ROUNDS):  # a second is needed only to step over later copies of alarms
        wanted = asked.limit - len(found)
        entries = select(
            history,
            _Entry,
            f"SELECT * FROM private_alarms_by_time WHERE {where} AND {paging.before(_ORDER, after)}"
            f" ORDER BY {paging.descending(_ORDER)} LIMIT {wanted + 1}",
        )
        taken = list(dict.fromkeys(entries[:wanted]))
        keys = among(f"{_ATTEMPT}, id", (astuple(entry)[1:] for entry in taken))
        standing = {_entry(alarm): alarm for alarm in find_alarms(history, keys)}
        found += [standing[entry] for entry in taken if entry in standing]
        after = astuple(taken[-1]) if entries[wanted:] else None
        if after is None or len(found) == asked.limit:
            break
    return Page(completed(history, found, pauses), paging.write_cursor(after) if after else None)


def find_alarms(
    history: History, where: str, order: str = "step", most: int = paging.MOST_ROWS
) -> list[ListedAlarm]:
    """With only the record's own fields."""
    alarms = paging.standing("private_alarms_by_run", where)
    return select(history, ListedAlarm, f"SELECT * FROM ({alarms}) ORDER BY {order} LIMIT {most}")


def alarms_of(history: History, pauses: Sequence[Pause]) -> list[ListedAlarm]:
    """Those that history has. A controller may pause a run in the name of another."""
    if not pauses:
        return []
    keys = among(f"{_ATTEMPT}, id", ((p.fleet, p.run_id, p.attempt, p.alarm_id) for p in pauses))
    return completed(history, find_alarms(history, keys), pauses)


def completed(
    history: History, alarms: list[ListedAlarm], pauses: Sequence[Pause]
) -> list[ListedAlarm]:
    if not alarms:
        return []
    attempts = among(_ATTEMPT, ((a.fleet, a.run_id, a.attempt) for a in alarms))
    about = f"{attempts} AND {among('alarm_id', ((alarm.id,) for alarm in alarms))}"
    answers = defaultdict(list)
    given = paging.standing("private_interventions_by_run", about)
    for answer in select(history, Intervention, f"SELECT * FROM ({given}) ORDER BY time, id"):
        answers[answer.alarm_id].append(answer)
    marks = defaultdict(list)
    for mark in select(
        history,
        _Mark,
        "SELECT alarm_id, `by`, correct FROM private_feedback FINAL"
        f" WHERE {about} AND correct IS NOT NULL ORDER BY time, `by`",
    ):
        marks[mark.alarm_id].append(Mark(mark.by, mark.correct))
    runs = among("fleet, run_id", ((alarm.fleet, alarm.run_id) for alarm in alarms))
    stops = select(
        history,
        dict[str, str],
        f"SELECT DISTINCT fleet, run_id FROM private_interventions_by_run WHERE {runs}"
        " AND action = 'stop' AND state = 'requested' AND ifNull(mode, '') != 'shadow'",
    )
    ends = select(
        history,
        dict[str, str | int],
        f"SELECT {_ATTEMPT} FROM private_attempts WHERE ended AND {attempts}",
    )
    stopped = {tuple(stop.values()) for stop in stops}
    ended, paused = {tuple(end.values()) for end in ends}, {pause.alarm_id for pause in pauses}
    return [
        msgspec.structs.replace(
            alarm,
            paused=alarm.id in paused,
            ended=(alarm.fleet, alarm.run_id, alarm.attempt) in ended,
            stopped=(alarm.fleet, alarm.run_id) in stopped,
            correct=marks[alarm.id][-1].correct if marks[alarm.id] else None,
            marks=marks[alarm.id],
            interventions=answers[alarm.id],
        )
        for alarm in alarms
    ]


def _entry(alarm: Alarm) -> _Entry:
    return _Entry(alarm.time, alarm.fleet, alarm.run_id, alarm.attempt, alarm.id)
