"""Attempts, found by what they did and how they went."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from forewarn.history import paging
from forewarn.history.natural import intervened
from forewarn.history.paging import (
    Key,
    Page,
    Paging,
    among,
    clipped,
    literal,
    of_fleet,
    select,
)
from forewarn.history.period import Period, Time, period_of
from forewarn.history.store import History
from forewarn.schemas import limits
from forewarn.schemas.fields import AttemptNumber, Fleet, Label

TASK_CHARACTERS = 300
BEGINNING = 140
"""So many characters of a task show in a row."""
_AROUND = 40

_KEY = "fleet, run_id, attempt"
_ORDER = f"began, {_KEY}"
_CURSOR = tuple[datetime, str, str, AttemptNumber]


_DETAILS = f"""
SELECT fleet, run_id, attempt, time, status, task, tags, agent_version, parent_run_id, steps,
    alarms, sources, success
FROM (
    SELECT {_KEY}, began AS time, length(summary.steps) AS steps
    FROM private_attempts AS summary FINAL WHERE {{keys}}
) AS attempts
LEFT JOIN (
    SELECT {_KEY}, {clipped("opening.task", TASK_CHARACTERS)} AS task, tags, agent_version,
        parent_run_id
    FROM (
        SELECT * FROM private_starts WHERE {{keys}} ORDER BY precedence DESC LIMIT 1 BY {_KEY}
    ) AS opening
) AS starts USING ({_KEY})
LEFT JOIN (
    SELECT {_KEY}, toNullable(argMax(closing.status, precedence)) AS status
    FROM private_ends AS closing WHERE {{keys}} GROUP BY {_KEY}
) AS ends USING ({_KEY})
LEFT JOIN (
    SELECT {_KEY}, uniqExact(id) AS alarms, arraySort(groupUniqArray(source)) AS sources
    FROM private_alarms_by_run WHERE {{keys}} GROUP BY {_KEY}
) AS raised USING ({_KEY})
LEFT JOIN (SELECT {_KEY}, success FROM outcomes WHERE {{keys}}) AS labels USING ({_KEY})
ORDER BY {paging.descending(f"time, {_KEY}")}
"""


_Words = Annotated[Label, Meta(description="Words that are all in the run's id or task.")]
_Tag = Annotated[str, Meta(max_length=limits.TAGS_BYTES, description="NAME or NAME=VALUE.")]


class RunFilter(Paging, kw_only=True):
    q: _Words | None = None
    fleet: Fleet | None = None
    agent: Label | None = None
    tool: Label | None = None
    tag: _Tag | None = None
    agent_version: Label | None = None
    model: Label | None = None
    parent: Annotated[Label, Meta(description="The sub-runs of this run.")] | None = None
    outcome: Literal["success", "failure", "known", "unknown"] | None = None
    alarmed: Annotated[bool, Meta(description="By the auditor, a check or a rule.")] | None = None
    source: Annotated[Label, Meta(description="With an alarm of this source.")] | None = None
    intervened: Annotated[bool, Meta(description="Warned, paused or halted.")] | None = None
    from_start: Annotated[bool, Meta(description="Not those that begin in mid-run.")] = False
    since: Time | None = None
    until: Time | None = None

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys((self.q or "").split()))


class ListedRun(Struct, kw_only=True):
    """One attempt. Its `task` is cut at 300 characters, and `sources` are its alarms'."""

    fleet: str
    run_id: str
    attempt: int
    time: datetime
    status: str | None
    task: str
    tags: dict[str, str]
    agent_version: str | None
    parent_run_id: str | None
    steps: int
    alarms: int
    sources: list[str]
    success: bool | None


class _Found(Struct):
    began: datetime
    fleet: str
    run_id: str
    attempt: int


def list_runs(history: History, asked: RunFilter, also: Sequence[str] = ()) -> Page[ListedRun]:
    """Those that began last come first. `also` are conditions on an attempt's key."""
    after = paging.read_cursor(asked.cursor, _CURSOR)
    found = select(
        history,
        _Found,
        f"SELECT {_ORDER} {_matching(asked, also)} AND {paging.before(_ORDER, after)}"
        f" ORDER BY {paging.descending(_ORDER)} LIMIT {asked.limit + 1}",
    )
    keys = [astuple(row) for row in found[: asked.limit]]
    runs = describe_runs(history, (key[1:] for key in keys))
    return Page(runs, paging.write_cursor(keys[-1]) if found[asked.limit :] else None)


def count_runs(history: History, asked: RunFilter, also: Sequence[str] = ()) -> int:
    return select(history, dict[str, int], f"SELECT count() AS n {_matching(asked, also)}")[0]["n"]


def latest_runs(history: History, asked: RunFilter, most: int) -> tuple[list[Key], Period]:
    """The keys of so many and of any that began with the oldest, and when they all began."""
    cutoff = f"SELECT began {_matching(asked, ())} ORDER BY began DESC LIMIT 1 OFFSET {most - 1}"
    later = f"ifNull(began >= ({cutoff}), 1)"
    found = select(history, _Found, f"SELECT {_ORDER} {_matching(asked, [later])}")
    times = [row.began for row in found]
    period = Period(min(times), max(times) + timedelta(microseconds=1)) if times else Period()
    return [astuple(row)[1:] for row in found], period


def describe_runs(history: History, keys: Iterable[Key]) -> list[ListedRun]:
    listed = [*keys]
    return select(history, ListedRun, _DETAILS.format(keys=among(_KEY, listed))) if listed else []


def passages(history: History, runs: Sequence[ListedRun], words: Sequence[str]) -> dict[Key, str]:
    """By attempt, the parts of its task around those words that come after its beginning."""
    if not (runs and words):
        return {}
    at = "positionCaseInsensitiveUTF8(task, word)"
    around = f"substringUTF8(task, {at} - {_AROUND}, lengthUTF8(word) + {2 * _AROUND})"
    late = f"arrayFilter(word -> {at} + lengthUTF8(word) > {BEGINNING} AND {at} > {_AROUND}, words)"
    rows = select(
        history,
        dict[str, str | int],
        f"WITH [{', '.join(map(literal, words))}] AS words"
        f" SELECT {_KEY}, arrayStringConcat(arrayMap(word -> {around}, {late}), ' … ') AS parts"
        f" FROM private_starts FINAL"
        f" WHERE {among(_KEY, ((run.fleet, run.run_id, run.attempt) for run in runs))}",
    )
    return {(r["fleet"], r["run_id"], r["attempt"]): str(r["parts"]) for r in rows if r["parts"]}


def in_table(table: str, fleet: str | None, condition: str) -> str:
    """SQL for: the attempt has such a row."""
    return f"({_KEY}) IN (SELECT {_KEY} FROM {table} WHERE {of_fleet(fleet)} AND {condition})"


def _matching(asked: RunFilter, also: Sequence[str]) -> str:
    conditions = ["began IS NOT NULL", of_fleet(asked.fleet), *_conditions(asked), *also]
    return f"FROM private_attempts FINAL WHERE {' AND '.join(conditions)}"


def _conditions(asked: RunFilter) -> Iterator[str]:
    def has(table: str, condition: str) -> str:
        return in_table(table, asked.fleet, condition)

    def has_words(text: str) -> str:
        found = (f"positionCaseInsensitiveUTF8({text}, {literal(w)}) > 0" for w in asked.words)
        return " AND ".join(found)

    if asked.words:
        in_task = has("private_starts", has_words("concat(run_id, ' ', task)"))
        yield f"({has_words('run_id')} OR {in_task})"
    for column, name in (("agents", asked.agent), ("tools", asked.tool)):
        if name:
            yield f"has({column}, {literal(name)})"
    if asked.tag:
        name, valued, value = asked.tag.partition("=")
        tagged = f"mapContains(tags, {literal(asked.tag)})"  # a name may hold an `=` too
        if valued:
            named = f"mapContains(tags, {literal(name)})"
            tagged += f" OR {named} AND tags[{literal(name)}] = {literal(value)}"
        yield has("private_starts", f"({tagged})")
    own = {"parent_run_id": asked.parent, "agent_version": asked.agent_version}
    for column, name in (own | {"model": asked.model}).items():
        if name:
            yield has("private_starts FINAL", f"{column} = {literal(name)}")
    if asked.from_start:
        yield f"NOT {has('private_starts FINAL', 'from_step > 0')}"
    if asked.outcome in ("known", "unknown"):
        yield _if(asked.outcome == "known", has("outcomes", "success IS NOT NULL"))
    elif asked.outcome:
        yield has("outcomes", f"success = {int(asked.outcome == 'success')}")
    if asked.alarmed is not None:
        yield _if(asked.alarmed, has("private_alarms_by_run", "source != 'unaudited'"))
    if asked.source:
        yield has("private_alarms_by_run", f"source = {literal(asked.source)}")
    if asked.intervened is not None:
        yield _if(asked.intervened, f"(fleet, run_id) IN ({intervened(asked.fleet)})")
    for moment, relation in zip(period_of(asked.since, asked.until), (">=", "<"), strict=True):
        if moment:
            yield f"began {relation} {literal(moment)}"


def _if(wanted: bool, condition: str) -> str:
    return condition if wanted else f"NOT {condition}"
