"""A rule, tried on a fleet's latest runs."""

import re
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from forewarn.console.figures import Job
from forewarn.console.pages import reports
from forewarn.console.sources import Facts, Sources
from forewarn.history import attempts
from forewarn.history.paging import PAGE_ROWS, BadFilter
from forewarn.history.period import Period, period_of
from forewarn.history.run_list import RunFilter, latest_runs
from forewarn.serving.policy.rules import Response, Rule
from forewarn.training.rule_trial import Trial

RUNS = 2_000
_RUNS_AT_ONCE = 100
_SUCCESS = {"failure": False, "success": True, "unknown": None}


class Filter(reports.Filter):
    when: Annotated[str, Meta(max_length=2_000)] = ""
    """Shorter than a rule's limit, since an address must hold it."""
    name: Annotated[str, Meta(max_length=100)] = "my-rule"
    action: Response = "pause"
    runs: Annotated[int, Meta(ge=1, le=100_000)] = RUNS
    outcome: Literal["failure", "success", "unknown"] | None = None
    """Of the matches that are listed."""
    first: Annotated[int, Meta(ge=0)] = 0


class Tried(NamedTuple):
    trial: Trial
    period: Period


async def show(sources: Sources, asked: Filter) -> Facts:
    period = period_of(asked.since, asked.until)
    await sources.need_runs(asked.fleet)
    if not (when := asked.when.replace("\r\n", "\n").strip()):
        return {"figure": None}
    try:
        rule = Rule(asked.name.strip() or "my-rule", when, asked.action)
    except ValueError as cause:
        raise BadFilter(str(cause)) from None

    def work(job: Job) -> Tried:
        among = RunFilter(fleet=asked.fleet, since=asked.since, until=asked.until)
        keys, covered = latest_runs(job.history, among, asked.runs)
        wanted, trial = {(key[1], key[2]) for key in keys}, Trial()
        names = sorted({str(name) for name, _ in wanted})
        job.queries = len(names) // _RUNS_AT_ONCE + 1
        for at in range(0, len(names), _RUNS_AT_ONCE):
            found = attempts.of_runs(job.ask, asked.fleet, names[at : at + _RUNS_AT_ONCE])
            own = (a for a in found if (a.run.start.run_id, a.run.start.attempt) in wanted)
            trial.add(rule, own)
        return Tried(trial, covered)

    key = "rule", asked.fleet, period, asked.runs, rule.name, rule.when
    figure = await sources.report(sources.lanes.trials, key, work)
    matches = figure.value.trial.matches if figure.value else []
    chosen = [m for m in matches if not asked.outcome or m.success is _SUCCESS[asked.outcome]]
    return {
        "figure": figure,
        "rule": rule,
        "lines": settings_lines(asked.fleet, rule),
        "is_late": not rule.condition.reads.isdisjoint(("result", "error")),
        "listed": chosen[asked.first : asked.first + PAGE_ROWS],
        "later": asked.first + PAGE_ROWS if chosen[asked.first + PAGE_ROWS :] else None,
    }


def settings_lines(fleet: str, rule: Rule) -> str:
    """TOML. A library would write a short rule as `rules = […]`, which replaces the others."""
    table = fleet if re.fullmatch(r"[A-Za-z0-9_-]+", fleet) else _quoted(fleet)
    fields = {"name": rule.name, "when": rule.when, "action": rule.action or ""}
    return "\n".join(
        [f"[[fleets.{table}.rules]]", *(f"{n} = {_quoted(v)}" for n, v in fields.items())]
    )


def _quoted(text: str) -> str:
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return msgspec.json.encode(text).decode().replace("\x7f", "\\u007f")
