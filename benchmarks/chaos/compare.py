"""The differences between what should have happened and what did. No socket is in here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.chaos.agents import Gated
from benchmarks.chaos.expected import Expected, Records
from forewarn.schemas.ids import alarm_origin

VIEWS = ("steps", "verdicts", "alarms", "interventions", "dead_letters")
TOPICS = ("verdicts", "alarms", "interventions")

Rows = Sequence[dict[str, Any]]
Difference = tuple[str, str]
"""Its kind, and the case."""


def differences(
    expected: Expected,
    gated: Sequence[Gated],
    views: Mapping[str, Rows],
    topics: Mapping[str, Rows],
) -> Iterator[Difference]:
    yield from _once_each("verdicts", expected.verdicts, views["verdicts"])
    yield from _once_each("alarms", expected.alarms, views["alarms"])
    yield from _once_each("steps", expected.steps, views["steps"])
    decided = [{"id": row["alarm_id"]} for row in views["interventions"]]
    yield from _once_each("interventions", {alarm: {} for alarm in expected.alarms}, decided)
    for agent in gated:
        yield from _answers(agent, expected)
    for name, copies in topics.items():
        standing = {row["id"]: row for row in views[name]}
        for copy in copies:
            if (row := standing.get(copy["id"])) is None:
                yield f"{name} on the topic but not in history", _named(copy["id"])
            elif unequal := _unequal(row, copy):
                yield f"copies of {name} unlike history's", f"{_named(copy['id'])}: {unequal}"
    for letter in views["dead_letters"]:
        yield "dead letters", letter["cause"]


def _once_each(name: str, expected: Records, rows: Rows) -> Iterator[Difference]:
    counts = Counter(row["id"] for row in rows)
    for lost in sorted(expected.keys() - counts.keys()):
        yield f"lost {name}", _named(lost)
    for row in rows:
        if (fields := expected.get(row["id"])) is None:
            yield f"{name} that should not be", _named(row["id"])
        elif counts[row["id"]] > 1:
            yield f"{name} in history more than once", _named(row["id"])
        elif unequal := _unequal(fields, row):
            yield f"wrong {name}", f"{_named(row['id'])}: {unequal}"


def _answers(agent: Gated, expected: Expected) -> Iterator[Difference]:
    run_id, stopped = agent.start.run_id, False
    for number in (step.step for step in agent.steps if step.phase == "pending"):
        allowed = {"stop"} if stopped else expected.answers[run_id, number]
        if (told := agent.answers.get(number)) is None:
            yield "gate calls that were never answered", f"{run_id} step {number}"
        elif told not in allowed:
            kind = "held runs that went on" if told == "continue" else "wrong answers of the gate"
            yield kind, f"{run_id} step {number}: {told}, not {' or '.join(sorted(allowed))}"
        stopped |= told == "stop"


def _unequal(wanted: dict[str, Any], found: dict[str, Any]) -> str:
    """History leaves out a record's private fields, and each copy has a time of its own."""
    names = sorted(wanted.keys() & found.keys() - {"time"})
    return ", ".join(
        f"{name} is {found[name]!r:.80}, not {wanted[name]!r:.80}"
        for name in names
        if found[name] != wanted[name]
    )


def _named(record_id: str) -> str:
    origin = alarm_origin(record_id.partition(".")[0])
    return "/".join(map(str, origin)) if origin else record_id
