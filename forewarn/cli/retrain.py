"""`forewarn retrain`."""

import re
import tempfile
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from forewarn.cli import options
from forewarn.cli.bundles import await_workers, locate
from forewarn.cli.history import asking, history_settings
from forewarn.cli.output import console, print_json, warn
from forewarn.cli.progress import showing_progress
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.serving.store import Promotion
    from forewarn.settings import Settings
    from forewarn.training.retraining.challenge import Challenge

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 7 * 86_400}


@dataclass(frozen=True)
class _Job:
    fleet: str
    kind: str | None
    far: float | None
    confidence: float | None
    days: int
    seed: int
    out: Path | None
    shadow: bool
    dry_run: bool
    by: str
    named_auditor: bool


@click.command()
@click.option("--fleet", default=DEFAULT_FLEET, show_default=True, metavar="NAME")
@click.option("--kind", metavar="KIND", help="As for train. [default: the current bundle's]")
@click.option("--far", type=float, help="The false-alarm budget. [default: the current bundle's]")
@click.option("--confidence", type=float, help="Such as 0.9: be that sure of the budget.")
@click.option(
    "--days", type=click.IntRange(1, 18_000), default=90, show_default=True, help="Of history."
)
@click.option("--seed", default=0, help="Decides which groups fit and which calibrate.")
@click.option("--out", type=options.PATH, metavar="BUNDLE", help="Keep the candidate here too.")
@click.option("--shadow", is_flag=True, help="Put a winner in shadow, and not in charge.")
@click.option("--dry-run", is_flag=True, help="Compare, and promote nothing.")
@click.option("--by", default="retrain", show_default=True, help="For the record of promotions.")
@click.option(
    "--every", metavar="TIME", help="Do it now, and again after each 12h, 7d or the like."
)
@options.url
@options.data
@options.clickhouse
@options.bundles
@options.auditing
@options.config
@options.as_json
def retrain(every: str | None, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Train on a fleet's history, and promote the result if it is better and within budget."""
    from forewarn.training.calibration.promises import Budget
    from forewarn.training.kinds import kind_of

    own = {name: flags.pop(name) for name in _Job.__annotations__ if name in flags}
    job = _Job(**own, named_auditor=flags["auditor"] is not None)
    seconds, settings = _seconds(every) if every else None, history_settings(config, flags)
    Budget(**{name: own[name] for name in ("far", "confidence") if own[name] is not None})
    kind_of(job.kind or "fast")
    if seconds is None:
        _round(job, settings, as_json)
        return
    while True:
        due = time.monotonic() + seconds
        try:
            _round(job, settings, as_json)
        except ForewarnError as error:  # the next round may have more runs, or its server back
            warn(str(error))
        time.sleep(max(0, due - time.monotonic()))


def _round(job: _Job, settings: "Settings", as_json: bool) -> None:
    from forewarn.history import attempts
    from forewarn.history.period import Period
    from forewarn.serving.bundle import check_writable, load_bundle
    from forewarn.training.promotion import promote
    from forewarn.training.retraining import succession
    from forewarn.training.retraining.challenge import challenge
    from forewarn.training.retraining.gathering import gather

    if job.out:
        check_writable(job.out)
    store, auditor = locate(settings)
    records = store.promotions(job.fleet)
    standing = records[-1] if records else None
    if not job.shadow and succession.was_taken_back(records):
        warn("the fleet's last promotion was taken back, so a winner only goes into shadow")
        job = replace(job, shadow=True)
    with tempfile.TemporaryDirectory() as scratch, showing_progress() as progress:
        promoted = standing and standing.bundle
        current = load_bundle(store.fetch(promoted, Path(scratch)) if promoted else auditor)
        budget = succession.budget_of(current, job.far, job.confidence)
        period = Period(since=datetime.now(UTC) - timedelta(job.days))
        with asking(settings) as ask:
            if not (promoted or job.named_auditor):
                succession.check_serving(current, attempts.latest_bundle(ask, job.fleet), store)
            gathered = gather(attempts.of_fleet(ask, job.fleet, period), progress)
        kind, choices = succession.recipe_of(current, job.kind)
        result = challenge(
            current,
            kind,
            gathered,
            budget,
            replace(choices, far=budget.far, seed=job.seed, progress=progress),
            out := job.out or Path(scratch, "candidate"),
            settings.model,
        )
        promotion = None
        if result.contest.won and not job.dry_run:
            promotion = promote(
                store,
                job.fleet,
                out,
                by=job.by,
                reason=result.contest.why,
                shadow=job.shadow,
                evidence=msgspec.to_builtins(result.contest),
                after=standing.number if standing else 0,
            )
    try:
        if promotion:
            await_workers(settings, promotion)
    finally:
        _report(job, result, promotion, as_json)


def _report(job: _Job, result: "Challenge", promotion: "Promotion | None", as_json: bool) -> None:
    training, contest = result
    if as_json:
        facts = {"fleet": job.fleet, "promoted": promotion is not None and not job.shadow}
        calibration = training.bundle.manifest.calibration
        more = {"promotion": promotion, "calibration": calibration, "notes": training.notes}
        print_json(facts | msgspec.to_builtins(contest) | more)
        return
    if promotion:
        done = "Put in shadow" if job.shadow else "Promoted"
    else:
        done = "Would promote" if contest.won else "Did not promote"
    console().print(
        f"{done} the {training.bundle.manifest.kind} bundle {training.bundle.id}: {contest.why}.",
        f"It was compared with {contest.current.bundle} on {counted(contest.runs, 'run')} of the "
        f"latest {counted(contest.groups, 'group')}.",
        *training.notes,
        sep="\n",
    )


def _seconds(every: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", every.strip().lower())
    if not match or not 1 <= (seconds := float(match[1]) * _UNITS[match[2]]) <= 366 * _UNITS["d"]:
        raise ForewarnError(f"--every must look like 30m, 12h or 7d, up to a year, got {every}")
    return seconds
