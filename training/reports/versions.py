"""One version or model against another, on the same tasks where both ran them."""

import functools
import itertools
from datetime import datetime
from typing import Literal

from msgspec import Struct

from forewarn.history.reports.versions import MEASURES, By, versions
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.training import drift
from forewarn.training.drift import Estimate, Sums
from forewarn.training.reports import differences
from forewarn.training.reports.differences import Pairs
from forewarn.training.reports.table import Report, Row, columns

MARGIN = 0.1
_RATES = ("failure", "alarm")

Conclusion = Literal["better", "no-worse", "worse", "unknown"]


class Version(Struct):
    fleet: str
    agent_version: str | None
    first_run: datetime
    runs: int
    alarmed: int
    known: int
    known_share: float
    intervened: int
    failed: int
    failure_rate: float | None
    low: float | None
    high: float | None
    against: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    verdict: Conclusion | None = None
    cause: str | None = None
    tasks: int = 0
    paired_tasks: int | None = None
    alarm_rate: float | None = None
    alarm_difference: float | None = None
    alarm_low: float | None = None
    alarm_high: float | None = None
    steps_mean: float | None = None
    steps_difference: float | None = None
    steps_low: float | None = None
    steps_high: float | None = None
    tokens_mean: float | None = None
    tokens_difference: float | None = None
    tokens_low: float | None = None
    tokens_high: float | None = None
    cost_mean: float | None = None
    cost_difference: float | None = None
    cost_low: float | None = None
    cost_high: float | None = None


def report(
    by: By = "agent_version", against: str | None = None, margin: float = MARGIN
) -> Report[Version]:
    """Each version is set against `against`, or else the one that began before it."""

    def completed(rows: list[Row]) -> list[Row]:
        for row in rows:
            row |= _own(row) | {"agent_version": row[by]}
        for new, old in _pairings([row for row in rows if row[by] is not None], against):
            new |= compare(new, old, margin) | {"against": old[by]}
        return rows

    sql = functools.partial(versions, by=by, against=against)
    return Report("One agent_version or model against another", sql, Version, completed)


def compare(new: Row, old: Row, margin: float = MARGIN) -> Row:
    """The columns that say how `new` differs. `margin` is the rise in failures that matters."""
    # A few tasks in common must not stand for two versions that mostly ran others.
    paired = 2 * new["shared_tasks"] >= min(new["tasks"], old["tasks"]) and new["shared_tasks"] > 1
    found = {name: _difference(name, new, old, paired) for name in MEASURES}
    failures = found.pop("failure")
    row = columns("difference", failures, "difference_")
    for name, change in found.items():
        row |= columns(f"{name}_difference", change, f"{name}_")
    tasks = min(new["failure_sums"][0], old["failure_sums"][0])
    if paired:
        row["paired_tasks"] = tasks = round(new["failure_pairs"][0])
    row["verdict"], row["cause"] = _verdict(failures, new, old, tasks, margin)
    return row


def rows_of(rows: list[Version], version: str) -> list[Version]:
    _require(version, [row.agent_version for row in rows if row.agent_version])
    return [row for row in rows if row.agent_version == version]


def _require(version: str, seen: list[str]) -> None:
    if version not in seen:
        listed = ", ".join(map(repr, list(dict.fromkeys(seen))[-20:])) or "none"
        raise ForewarnError(f"no such run has the version {version!r}. Their versions: {listed}")


def _own(row: Row) -> Row:
    sums = {name: Sums(*row[f"{name}_sums"]) for name in MEASURES}
    failures = sums.pop("failure")
    means = {f"{name}_mean": one.a / one.n if one.n else None for name, one in sums.items()}
    means["alarm_rate"] = means.pop("alarm_mean")
    return means | columns("failure_rate", drift.share(failures) if failures.n else None)


def _pairings(rows: list[Row], against: str | None) -> list[tuple[Row, Row]]:
    if against is not None:
        _require(against, [row["agent_version"] for row in rows])
    pairs = []
    for _, of_fleet in itertools.groupby(rows, lambda row: row["fleet"]):
        found = list(of_fleet)
        if against is None:
            pairs += [(new, old) for old, new in itertools.pairwise(found)]
        for old in (row for row in found if row["agent_version"] == against):
            pairs += [(new, old) for new in found if new is not old]
    return pairs


def _difference(name: str, new: Row, old: Row, paired: bool) -> Estimate | None:
    pairs, sums = Pairs(*new[f"{name}_pairs"]), [Sums(*one[f"{name}_sums"]) for one in (new, old)]
    if name not in _RATES:
        return differences.paired_means(pairs) if paired else differences.unpaired_means(*sums)
    if paired:
        return differences.paired_rates(pairs, min(one.n for one in sums))
    return differences.unpaired_rates(*sums)


def _lacking(one: Row, other: Row) -> float:
    """The share of its outcomes that one version lacks beyond what the other does."""
    return max(0.0, 1 - float(one["known_share"] / other["known_share"]))


def _verdict(
    change: Estimate | None, new: Row, old: Row, tasks: int, margin: float
) -> tuple[Conclusion, str | None]:
    if change is None:
        return "unknown", "too few tasks have an outcome in both: send outcomes"
    # Runs that crash or are stopped have no natural outcome, and may be all the difference.
    lacking, other_lacking = _lacking(new, old), _lacking(old, new)
    if change.low - other_lacking > 0:
        return "worse", None
    if change.high + lacking <= margin:
        return "better" if change.high + lacking < 0 else "no-worse", None
    if change.low > 0 or change.high <= margin:
        shares = f"{new['known_share']:.0%} of its runs and {old['known_share']:.0%} of the other's"
        return "unknown", (
            f"{shares} have a known outcome: send the rest, and compare in shadow mode"
        )
    needed = max(differences.groups_needed(tasks, change, margin), tasks + 1)
    return "unknown", (
        f"{counted(tasks, 'task')} cannot rule out a drop of {100 * change.high:.0f} points: "
        f"about {round(needed, 2 - len(str(needed))):,} in each would find one of {100 * margin:g}"
    )
