"""The false-alarm rate that a bundle really has on a fleet, beside its budget."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from forewarn.history import alarm_counts
from forewarn.serving.catalogue import Catalogue
from forewarn.serving.manifest import Calibration
from forewarn.serving.store import BundleStore, StoreUnavailable

CONFIDENCE = 0.95
NOTICE_CONFIDENCE = 0.999
"""The monitor looks a thousand times a week, and each look is a chance of a false notice."""

_CEILING = 2
"""A rate is within its budget only once its interval rules out so many times that."""

Status = Literal["over", "within", "unclear", "unknown"]


class Sums(NamedTuple):
    """Over groups, each with n runs of which a alarmed."""

    groups: int
    n: int
    a: int
    nn: int
    na: int
    aa: int


class Counts(Struct, frozen=True, kw_only=True):
    fleet: str
    agent_version: str | None
    bundle: str
    calibrated: bool
    known: int
    known_alarmed: int
    intervened: int
    by_feedback: int
    everything: Sums
    successful: Sums
    period: int = 0


class Estimate(NamedTuple):
    rate: float
    low: float
    high: float


class Drift(Struct, frozen=True, kw_only=True):
    """docs/reference/promotion.md describes the method."""

    fleet: str
    agent_version: str | None
    bundle: str
    calibrated: bool
    status: Status
    cause: str | None
    beyond_doubt: bool
    budget: float | None
    of: Literal["successful", "all"]
    rate: float | None
    interval: tuple[float, float] | None
    runs: int
    alarmed: int
    known: int
    known_alarmed: int
    known_share: float
    successful: int
    false_alarms: int
    intervened: int
    by_feedback: int


class Budgets:
    """The promises of the bundles in a store, of the workers' own, and of the default one."""

    def __init__(self, store: BundleStore | None, auditor: Path | None) -> None:
        self.fault: str | None = None
        """Why the store could not be asked. It is then not asked again."""
        self._catalogue = Catalogue(store, auditor)

    def of(self, bundle_id: str) -> Calibration | None:
        manifest = self._catalogue.known.get(bundle_id)
        if manifest is None and self.fault is None:
            try:
                manifest = self._catalogue.of(bundle_id)
            except StoreUnavailable as error:
                self.fault = str(error)
        return manifest.calibration if manifest else None


def measure(
    ask: Callable[[str], bytes],
    budgets: Budgets,
    days: float,
    fleet: str | None = None,
    *,
    backfill: bool = True,
) -> list[Drift]:
    """`ask` runs a query on history. Those with the most runs come first."""
    sql = alarm_counts.sql(days, fleet, backfill=backfill)
    rows = msgspec.json.Decoder(Counts).decode_lines(ask(sql))
    return [assess(counts, budgets.of(counts.bundle)) for counts in rows]


def assess(counts: Counts, promise: Calibration | None) -> Drift:
    of = promise.of if promise else "successful"
    found, beyond_doubt = _rate(counts, of, CONFIDENCE), False
    status: Status = "unknown"
    cause = _lack(counts, promise, found)
    if found is not None and promise is not None:
        if cause is None:
            status = "within" if found.rate <= promise.far else "unclear"
            status = "over" if found.low > promise.far else status
        if found.low > promise.far:
            beyond_doubt = (_rate(counts, of, NOTICE_CONFIDENCE) or found).low > promise.far
    return Drift(
        fleet=counts.fleet,
        agent_version=counts.agent_version,
        bundle=counts.bundle,
        calibrated=counts.calibrated,
        status=status,
        cause=cause,
        beyond_doubt=beyond_doubt,
        budget=promise.far if promise else None,
        of=of,
        rate=found.rate if found else None,
        interval=(found.low, found.high) if found else None,
        runs=counts.everything.n,
        alarmed=counts.everything.a,
        known=counts.known,
        known_alarmed=counts.known_alarmed,
        known_share=counts.known / counts.everything.n,
        successful=counts.successful.n,
        false_alarms=counts.successful.a,
        intervened=counts.intervened,
        by_feedback=counts.by_feedback,
    )


def is_within(rate: float, high: float, budget: float) -> bool:
    return rate <= budget and high <= _CEILING * budget


def _lack(counts: Counts, promise: Calibration | None, found: Estimate | None) -> str | None:
    """Why the rate cannot be held against a budget, and the remedy."""
    if found is None:
        kind = "successful"
        if counts.successful.n:
            kind = "quiet" if counts.known_alarmed else "alarmed"
        return f"no {kind} run has a known outcome: send outcomes"
    if promise is None:
        return "the bundle's budget was not found: name its store with --bundles"
    if promise.promise == "none":
        return "the bundle promises nothing: make one that does with `forewarn calibrate`"
    if found.rate <= promise.far and not is_within(found.rate, found.high, promise.far):
        return f"too few runs to rule out {found.high:.0%}: wait for more, of more tasks"
    return None


def _rate(counts: Counts, of: str, confidence: float) -> Estimate | None:
    if of == "all":
        return share(counts.everything, confidence)
    runs, alarmed, known = counts.everything.n, counts.everything.a, counts.known
    return alarm_rate(counts.successful, runs, alarmed, known, counts.known_alarmed, confidence)


def alarm_rate(
    among: Sums,
    runs: int,
    alarmed: int,
    known: int,
    known_alarmed: int,
    confidence: float = CONFIDENCE,
) -> Estimate | None:
    """The share with an alarm of the runs that have one outcome, of which `among` are the known.

    Alarmed and quiet runs get their outcomes at different rates, which scales the odds.
    """
    quiet, known_quiet = runs - alarmed, known - known_alarmed
    if not among.n or (alarmed and not known_alarmed):
        return None
    if quiet and not known_quiet:
        return None
    factor = 1.0
    if alarmed and quiet:
        factor = (known_quiet / quiet) / (known_alarmed / alarmed)
    return Estimate(*(factor * p / (factor * p + (1 - p)) for p in share(among, confidence)))


def share(sums: Sums, confidence: float = CONFIDENCE) -> Estimate:
    """Clopper and Pearson's interval, at the number of independent runs that the groups are worth.

    That number comes from the spread between groups, and shrinks when few groups show it.
    """
    from scipy.special import betaincinv, stdtrit  # slow to import, and many processes never look

    p, tail = sums.a / sums.n, (1 - confidence) / 2
    size = sums.n**2 / sums.nn  # if each group alarmed as one
    if 0 < sums.a < sums.n and 1 < sums.groups < sums.n:
        spread = (sums.aa - 2 * p * sums.na + p * p * sums.nn) * sums.groups / (sums.groups - 1)
        size = min(sums.n, p * (1 - p) * sums.n**2 / spread if spread > 0 else math.inf)
        size *= (stdtrit(sums.n - 1, tail) / stdtrit(sums.groups - 1, tail)) ** 2
        size = max(size, 1)
    hits, misses = p * size, (1 - p) * size
    low = float(betaincinv(hits, misses + 1, tail)) if sums.a else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - tail)) if sums.a < sums.n else 1.0
    return Estimate(p, low, high)
