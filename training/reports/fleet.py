"""One fleet's evidence in one place, and the next step that it supports."""

from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from forewarn.history.period import Period
from forewarn.history.reports import sources as sources_sql
from forewarn.serving.checks.names import CHECK_OF
from forewarn.training import drift
from forewarn.training.drift import Budgets, Drift
from forewarn.training.pilot import live
from forewarn.training.reports import failure_groups, sources
from forewarn.training.reports.failure_groups import FailureGroup
from forewarn.training.reports.sources import Source

GROUPS_SHOWN = 5
USUAL_BUDGET = 0.05
FEWEST_RUNS = 30
"""Of each outcome. With fewer, that no source stands out says nothing."""

_T = TypeVar("_T")

Step = Literal["send-outcomes", "stay-in-shadow", "pilot", "continue-pilot", "fix-pilot", "enforce"]
STEP_WORDS: dict[Step, str] = {
    "send-outcomes": "send outcomes",
    "stay-in-shadow": "stay in shadow mode",
    "pilot": "start a pilot",
    "continue-pilot": "go on with the pilot",
    "fix-pilot": "fix the pilot",
    "enforce": "enforce",
}


class Use(Struct):
    fleet: str
    audits: int = 0
    unaudited: int = 0
    gate_calls: int = 0
    model_tokens: int = 0


class FleetReport(Struct, kw_only=True):
    """docs/reference/reports.md describes it."""

    fleet: str
    next_step: Step
    why: str
    all_sources: Source
    sources: list[Source]
    missed: list[FailureGroup]
    budgets: list[Drift]
    use: Use
    pilot: live.LiveReport | None


def fleet_reports(
    ask: Callable[[str], bytes], budgets: Budgets, fleet: str | None, period: Period
) -> list[FleetReport]:
    """Each figure is that of the report which has it as a table."""
    found = sources.REPORT.rows(ask(sources.REPORT.sql(fleet, period)))
    groups = failure_groups.REPORT.rows(ask(failure_groups.REPORT.sql(fleet, period)))
    counts = _read(drift.Counts, ask(sources_sql.budgeted(fleet, period)))
    uses = {use.fleet: use for use in _read(Use, ask(sources_sql.use(fleet, period)))}
    pilots = _read(dict, ask(sources_sql.piloted(fleet, period)))
    piloting = {row["fleet"]: row["piloting"] for row in pilots}
    reports = []
    for whole in (row for row in found if row.source is None):
        name = whole.fleet
        own = [row for row in found if row.fleet == name and row is not whole]
        drifts = [drift.assess(c, budgets.of(c.bundle)) for c in counts if c.fleet == name]
        pilot = live.report(ask(live.sql(name, period.since))) if name in piloting else None
        step, why = _after_pilot(pilot, piloting.get(name, False)) or _before_pilot(
            whole, own, drifts
        )
        reports.append(
            FleetReport(
                fleet=name,
                next_step=step,
                why=why,
                all_sources=whole,
                sources=own,
                missed=[g for g in groups if g.fleet == name and not g.source][:GROUPS_SHOWN],
                budgets=drifts,
                use=uses.get(name, Use(name)),
                pilot=pilot,
            )
        )
    return reports


def _after_pilot(pilot: live.LiveReport | None, running: bool) -> tuple[Step, str] | None:
    """Only a pilot is grounds to enforce. One that has ended undecided says nothing."""
    if pilot is None:
        return None
    if pilot.advice == "intervene":
        return "enforce", "the pilot shows that acting on alarms makes more runs succeed"
    if pilot.advice == "do-not-intervene":
        return "stay-in-shadow", "the pilot shows that acting on alarms makes fewer succeed"
    if not running:
        return None
    if pilot.cause and not pilot.cause.endswith(live.WAIT):
        return "fix-pilot", pilot.cause
    return "continue-pilot", pilot.cause or "it has not decided yet"


def _before_pilot(whole: Source, own: list[Source], drifts: list[Drift]) -> tuple[Step, str]:
    """Alarms are worth a pilot if they beat chance, keep the budget, and come in time."""
    if 2 * whole.intervened > whole.alarmed:
        return "pilot", (
            f"{whole.intervened:,} runs were intervened on, so how they would have ended is "
            "unknown. Only a pilot can show whether that helped"
        )
    if whole.false_alarm_rate is None or whole.caught_rate is None:
        if whole.known_share < 0.5 or whole.failed not in (0, whole.known):
            return "send-outcomes", _without_outcomes(whole)
        kind = "succeeded" if whole.failed else "failed"
        return "stay-in-shadow", f"no run is known to have {kind}, so no alarm can be judged yet"
    budget = next((one.budget for one in drifts if one.budget is not None), USUAL_BUDGET)
    usual, successful = whole.failed / whole.known, whole.known - whole.failed
    telling = [row for row in (*own, whole) if (row.precision_low or 0) > usual]
    timely = [row for row in telling if not _is_late(row)]
    beat_chance = "alarmed on failed runs more than chance explains"
    if fit := [row for row in timely if _is_within(row, budget)]:
        return "pilot", (
            f"{_named(fit)} {beat_chance}, and on at most {budget:.0%} of successful ones. Whether "
            "acting helps is unknown until a pilot shows it: begin with `forewarn pilot check`"
        )
    if min(whole.failed, successful) < FEWEST_RUNS:
        return "stay-in-shadow", (
            f"what the alarms are worth is unknown: {whole.failed:,} failed and {successful:,} "
            f"successful runs are too few. Collect at least {FEWEST_RUNS} of each"
        )
    faults = []
    if timely:
        unshown = f"false alarms are not shown to be within {budget:.0%} of successful runs"
        faults.append(f"{_named(timely)} {beat_chance}, but {unshown}")
    if late := [row for row in telling if _is_late(row) and (row.source or not timely)]:
        faults.append(f"{_named(late)} {beat_chance}, but mostly with no step left to change")
    why = ", and ".join(faults) or "no source is shown to alarm on failed runs more than on others"
    return "stay-in-shadow", (
        f"{why}. Train an auditor on these runs with `forewarn retrain`, or write a rule for the "
        "commonest failure in `forewarn report failure-groups`"
    )


def _is_late(row: Source) -> bool:
    """A rule can hold even a run's last call, at the gate. A check sees that it is over."""
    return row.median_steps_left == 0 and (row.source is None or row.source in CHECK_OF)


def _without_outcomes(whole: Source) -> str:
    why = f"{whole.known:,} of {whole.runs:,} runs have a known outcome"
    if whole.intervened:
        why += f", and the {whole.intervened:,} that were intervened on cannot have one"
    return (
        f"{why}. It takes failed and successful ones, with and without an alarm, to judge alarms: "
        "see `forewarn outcomes`"
    )


def _is_within(row: Source, budget: float) -> bool:
    rate, high = row.false_alarm_rate, row.false_alarm_high
    return rate is not None and high is not None and drift.is_within(rate, high, budget)


def _named(rows: list[Source]) -> str:
    return " and ".join([row.source for row in rows if row.source][:3]) or "all sources together"


def _read(kind: type[_T], lines: bytes) -> list[_T]:
    return msgspec.json.Decoder(kind).decode_lines(lines)
