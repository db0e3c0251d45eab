"""The one way to a promise: shape the rule on some groups, and set its value on others."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.checks.names import CHECKS
from forewarn.serving.manifest import Calibration, Scope
from forewarn.serving.rules import Rule, Scaling, log_odds, probability
from forewarn.training import metrics, splits
from forewarn.training.bootstrap import Interval
from forewarn.training.calibration import choice, shortage
from forewarn.training.calibration.promises import Budget, Peak, promised_threshold, threshold
from forewarn.training.calibration.shapes import SHAPES, RuleName, fit_scaling
from forewarn.training.calibration.sharing import BY_A_CHECK, CheckHits, peak_with, share_budget
from forewarn.training.calibration.traces import Trace
from forewarn.training.corpus import Entry, sample_of
from forewarn.training.metrics import Judged
from forewarn.training.splits import Split

_FAILURES_FOR_MARGIN = 5
_APART = 0.8
"""With this share of the failed runs above the value, the two outcomes lie apart."""
_MARGIN = 0.6
_SPARED_FOR_MARGIN = 0.05
"""The share of those that the margin may give up."""


class ExpectedRecall(NamedTuple):
    """The recall on the failed runs that the auditor was not fitted on."""

    recall: float
    interval: Interval | None
    at_full_budget: float
    by_checks: float
    """The part of `recall` that the checks have without the auditor."""
    failed: int


class Calibrated(NamedTuple):
    rule: Rule
    calibration: Calibration
    scaling: Scaling | None = None
    recalls: dict[RuleName, float] | None = None
    """Where a rule was chosen, those of all."""
    checks_off: Mapping[str, CheckHits] = {}
    outlook: ExpectedRecall | None = None


def plan(entries: Sequence[Entry], budget: Budget, rule: RuleName | None, seed: int) -> Split:
    """Divides runs that the auditor has not seen. It reads no score.

    Without a `rule`, groups are spared for choosing one only if the promise stays as strong.
    """
    whole = splits.all_held_out(entries, budget)
    if whole.promise is None:
        raise ForewarnError(f"cannot calibrate: {shortage.too_few(entries, budget)}")
    halves = splits.split(entries, budget, seed)
    others = [entry for entry in entries if entry.group not in halves.held_out]
    halves = halves._replace(choosing={entry.group for entry in others})
    if rule is None:
        as_strong = (halves.promise, halves.scopes) == (whole.promise, whole.scopes)
        return halves if as_strong and choice.can_choose(others) else whole
    if rule == "threshold":
        return whole
    shape, spare = SHAPES[rule], sample_of(others if halves.promise else [])
    if spare.failed < shape.failed or spare.runs - spare.failed < shape.successful:
        raise ForewarnError(
            f"the rule `{rule}` needs {shape.successful} successful and {shape.failed} failed runs "
            f"beside those that the promise takes, and there are {spare.runs - spare.failed:,} "
            f"and {spare.failed:,}: add runs, or leave --rule out"
        )
    return halves


def calibrate(
    traces: Sequence[Trace],
    split: Split,
    budget: Budget,
    *,
    rule: RuleName | None = None,
    failure_share: float | None = None,
    seed: int = 0,
    with_checks: bool = True,
) -> Calibrated:
    """With the fleet's `failure_share`, it scales scores to probabilities."""
    if (promise := split.promise) is None:
        raise ValueError("the split allows no promise")
    scaling, recalls = None, None
    if failure_share is not None:
        # Scaling keeps the order of scores, so beneath one threshold it may see the promise's runs.
        scaled_on = [t for t in traces if not split.choosing or t.entry.group in split.choosing]
        scaling = fit_scaling(scaled_on, failure_share)
    choosing = [t.scaled(scaling) for t in traces if t.entry.group in split.choosing]
    if rule is None and choosing:
        rule, recalls = choice.choose(choosing, budget.far, seed)
    shaped = SHAPES[rule or "threshold"].fit(choosing)

    if not (with_checks := with_checks and budget.of == "successful"):
        traces = [trace._replace(hits=frozenset()) for trace in traces]
    levels = [(trace, trace.scaled(scaling).peak(shaped)) for trace in traces]
    witnesses = [run for run in levels if split.sets_value(run[0].entry)]
    failures = [run for run in levels if run[0].entry.failed and not run[0].entry.made]
    scopes = _with_versions([trace.entry for trace, _ in witnesses], split, budget)

    def value_of(runs: Sequence[tuple[Trace, Peak]]) -> float:
        """The strictest scope sets it."""
        own = ([peak for trace, peak in runs if _covers(s, trace.entry)] for s in scopes)
        return max(promised_threshold(peaks, promise, budget) for peaks in own)

    value, off = share_budget(witnesses, failures, value_of)
    kept = set[str](CHECKS) - off.keys()
    good, bad = ([peak_with(*run, kept) for run in runs] for runs in (witnesses, failures))
    value = _with_margin(value, [peak.level for peak in bad])
    calibration = Calibration(
        promise=promise,
        far=budget.far,
        of=budget.of,
        confidence=budget.confidence if promise == "confident" else None,
        sample=sample_of([trace.entry for trace, _ in witnesses]),
        scopes=scopes,
        checks_off=tuple(off) if with_checks else None,
    )
    outlook = _outlook(bad, value, threshold(good, budget.far))
    return Calibrated(replace(shaped, value=value), calibration, scaling, recalls, off, outlook)


def _with_versions(witnesses: Sequence[Entry], split: Split, budget: Budget) -> tuple[Scope, ...]:
    """A version gets a promise of its own once that would not waste most of its fleet's budget."""
    needed = dataclasses.replace(budget, insists=False).groups_needed("confident")
    sizes = Counter(scope for scope, _ in {(entry.scope, entry.group) for entry in witnesses})
    own = (s for s, size in sizes.items() if size >= needed and s.agent_version is not None)
    return (*split.scopes, *sorted(own, key=repr))


def _covers(scope: Scope, entry: Entry) -> bool:
    return scope in (entry.scope, Scope(entry.scope.fleet))


def _with_margin(value: float, failed: Sequence[float]) -> float:
    """Where the outcomes lie apart, the value moves most of the way to the failed runs.

    That keeps it clear of successful tasks of a kind that the sample lacks. A higher value keeps
    any promise, so this may look at the promise's groups.
    """
    above = sorted(min(level, 1) for level in failed if level > value)
    if len(above) < max(_FAILURES_FOR_MARGIN, _APART * len(failed)):
        return value
    next_up = above[int(_SPARED_FOR_MARGIN * len(above))]
    middle = probability((1 - _MARGIN) * log_odds(value) + _MARGIN * log_odds(next_up))
    return middle if value < middle < next_up else value


def _outlook(failed: Sequence[Peak], value: float, at_full_budget: float) -> ExpectedRecall | None:
    if len(failed) < _FAILURES_FOR_MARGIN:
        return None
    judged = [Judged(g, True, level, 1, None, 0 if level > value else None) for g, level in failed]
    most = sum(peak.level > min(value, at_full_budget) for peak in failed) / len(failed)
    recall = metrics.recall(judged) or 0
    interval = (
        metrics.unanimous_interval(recall, len({group for group, _ in failed}))
        if recall in (0, 1)
        else metrics.interval(metrics.recall, judged)
    )
    by_checks = sum(peak.level == BY_A_CHECK for peak in failed) / len(failed)
    return ExpectedRecall(recall, interval, most, by_checks, len(failed))
