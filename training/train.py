"""`forewarn train`: from runs with outcomes to a bundle."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.bundle import check_writable, load_bundle
from forewarn.serving.manifest import Calibration
from forewarn.serving.rules import Threshold
from forewarn.serving.seen import Seen
from forewarn.training import splits
from forewarn.training.calibration import choice, notes
from forewarn.training.calibration.procedure import Calibrated, calibrate
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.traces import trace
from forewarn.training.corpus import Corpus, Entry, failure_share, sample_of
from forewarn.training.fit import Fit, Options
from forewarn.training.packing import Training, pack
from forewarn.training.progress import Progress, silent, tracked
from forewarn.training.splits import Split


class Kind(NamedTuple):
    module: str
    """Its function `fit` takes a `Corpus` and `Options`, and gives a `Fit`."""
    learns_from_failures: bool


KINDS = {
    "fast": Kind("forewarn.training.fast.fit", True),
    "flow": Kind("forewarn.training.flow.fit", False),
    "judge": Kind("forewarn.training.judge.fit", True),
    "probe": Kind("forewarn.training.probe.fit", True),
    "cascade": Kind("forewarn.training.cascade.fit", True),
}
_CHOOSING_SHARE = 0.25
_MOST_CHOOSING = 5_000


def train(
    kind: str,
    runs: Iterable[Run],
    out: Path,
    *,
    far: float = 0.05,
    seed: int = 0,
    sources: Sequence[str] = (),
    model: str | None = None,
    variant: str | None = None,
    adapt: Path | None = None,
    recipe: str | None = None,
    changes: Sequence[str] = (),
    start: Path | None = None,
    checkpoints: Path | None = None,
    progress: Progress = silent,
) -> Training:
    """Fits and calibrates on disjoint groups, and writes the bundle to `out`."""
    check_kind(kind)
    budget = Budget(far)
    given = Options(
        far=far,
        seed=seed,
        model=model,
        variant=variant,
        adapt=adapt,
        recipe=recipe,
        changes=changes,
        start=start,
        checkpoints=checkpoints,
        progress=progress,
    )
    check_writable(out)
    everything = Corpus.of(runs, given.progress)
    corpus = everything.where(lambda entry: entry.labelled)
    if everything and not corpus:
        raise ForewarnError(
            "cannot train: no run has outcome.success. `forewarn calibrate` works without outcomes"
        )
    check_trainable(kind, corpus.entries)
    split = splits.split(corpus.entries, budget, given.seed)
    left_out = notes.on_unlabelled(len(everything) - len(corpus))
    return fit_and_calibrate(kind, corpus, split, budget, given, out, sources, left_out)


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise ForewarnError(f"cannot train `{kind}`: the kinds are {', '.join(KINDS)}")


def check_trainable(kind: str, entries: Sequence[Entry]) -> None:
    if not entries:
        raise ForewarnError("cannot train: there are no runs")
    outcomes = {entry.failed for entry in entries if entry.length}
    if not outcomes:
        raise ForewarnError("cannot train: no run with an outcome has any steps")
    if len(outcomes) == 1 and KINDS[kind].learns_from_failures:
        verb, hint = ("failed", "") if True in outcomes else ("succeeded", ", unlike `flow`")
        raise ForewarnError(
            f"cannot train: every run {verb}, and `{kind}` takes both failed and successful runs"
            + hint
        )
    if False not in outcomes:
        raise ForewarnError(f"cannot train: every run failed, and `{kind}` needs successful runs")
    if len({entry.group for entry in entries}) < 2:
        raise ForewarnError(
            "cannot train: all runs are in one group, and it takes at least 2. Runs with no "
            "`group` are grouped by their task"
        )


def with_choosing(split: Split, entries: Sequence[Entry], seed: int) -> Split:
    """Spares some of the fitting groups for the choice of a rule, if that is enough to choose."""
    groups = splits.shuffled((entry.group for entry in entries if split.fits(entry)), seed + 2)
    spared = set(groups[: min(_MOST_CHOOSING, int(_CHOOSING_SHARE * len(groups)))])
    enough = split.promise and choice.can_choose([e for e in entries if e.group in spared])
    return split._replace(choosing=spared) if enough else split


def fit_and_calibrate(
    kind: str,
    corpus: Corpus,
    split: Split,
    budget: Budget,
    options: Options,
    out: Path,
    sources: Sequence[str] = (),
    more_notes: Sequence[str] = (),
) -> Training:
    module, learns_from_failures = KINDS[kind]
    fitting = corpus.where(lambda e: split.fits(e) and (learns_from_failures or not e.failed))
    if options.checkpoints is None:
        options = replace(options, checkpoints=Path(f"{out.resolve()}.checkpoints"))
    fit: Fit = importlib.import_module(module).fit(fitting, options)
    settings = fit.settings or options.settings
    split, sentences = _promised(split, corpus.entries, fit.seen or Seen(), budget)
    if split.promise is None:
        calibrated = Calibrated(Threshold(fit.guess), Calibration(promise="none", far=budget.far))
    else:
        unseen = corpus.where(lambda entry: not (split.fits(entry) or entry.made))
        runs = tracked(unseen, options.progress, "Calibrating", len(unseen))
        traces = trace(fit.auditor, runs, settings)
        share = failure_share(corpus.entries) if split.choosing else None
        calibrated = calibrate(traces, split, budget, failure_share=share, seed=options.seed)
        sentences += notes.on_rule(calibrated.rule, calibrated.recalls)
    groups = Seen.of(fitting.groups, [*split.held_out, *split.choosing])
    if earlier := load_bundle(options.adapt).seen if options.adapt else fit.seen:
        groups = groups._replace(fitted=groups.fitted | earlier.fitted)
    training = pack(
        out,
        kind,
        fit.parameters,
        fit.files,
        calibrated,
        groups=groups,
        trained_on=sample_of(fitting.entries),
        sources=sources,
        notes=sentences,
        on_fitting=[*fit.notes, *more_notes],
    )
    fit.on_saved()
    return replace(training, settings=settings)


def _promised(
    split: Split, entries: Sequence[Entry], seen: Seen, budget: Budget
) -> tuple[Split, list[str]]:
    """Without the groups that inherited weights were fitted on, the promise may be weaker."""
    fitted = {group for group in {*split.held_out, *split.choosing} if seen.was_fitted_on(group)}
    if not fitted:
        return split, notes.on_promise(entries, split, budget, splits.total_groups_needed)
    held_out = split.held_out - fitted
    unseen = [entry for entry in entries if entry.group in held_out]
    left = splits.all_held_out(unseen, budget)
    choosing = [entry for entry in entries if entry.group in split.choosing - fitted]
    if left.promise and choice.can_choose(choosing):
        left = left._replace(choosing={entry.group for entry in choosing})
    cause = (
        "Of the groups that were set aside to calibrate on, the earlier bundle was fitted on "
        f"{len(fitted):,}, so the promise counts only the others."
    )
    return left, [cause, *notes.on_promise(unseen, left, budget)]
