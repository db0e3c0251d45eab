"""From runs with outcomes to a `fast` auditor, which is the mean of a model for each fold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.bundle import load_bundle
from forewarn.serving.fast.auditor import WEIGHTS, FastAuditor
from forewarn.serving.fast.model import Model
from forewarn.serving.fast.signals import VERSION
from forewarn.serving.fast.weights import UNIT, risk_of
from forewarn.serving.rules import SCORE_DIGITS
from forewarn.training import splits
from forewarn.training.calibration.promises import Peak, threshold
from forewarn.training.corpus import Corpus, Entry
from forewarn.training.fast.examples import in_blocks
from forewarn.training.fast.fitting import Fitted, balanced, fit_models
from forewarn.training.fast.recipes import recipes_for
from forewarn.training.fit import Fit, Fold, Options
from forewarn.training.losses import Floats
from forewarn.training.metrics import Judged, auroc
from forewarn.training.progress import tracked

FOLDS = 5
MANY_STEPS = 100_000
"""With more, two folds do as well, and nobody need be told what more runs would buy."""

_EVEN_ODDS = 0.5
_CLEAR_GAIN = 0.01


def fit(corpus: Corpus, options: Options) -> Fit:
    if options.model:
        raise ForewarnError("`fast` has no language model: leave --model out")
    if options.variant or options.adapt:
        raise ForewarnError("`fast` takes no --variant or --adapt")
    start, notes = _start(corpus, options)
    entries = [entry for entry in corpus.entries if entry.length]
    few = corpus.steps <= MANY_STEPS
    folds = splits.balanced_folds(corpus.entries, FOLDS if few else 2, options.seed)
    unseen = np.array([[entry.group in fold for fold in folds] for entry in entries])
    members = _with_both_outcomes(entries, ~unseen)
    if halved := few and len(folds) == FOLDS:
        halves = np.roll(unseen, 1, axis=1) | np.roll(unseen, 2, axis=1)
        members = np.hstack([members, _with_both_outcomes(entries, halves)])

    blocks = in_blocks(tracked(corpus, options.progress, "Reading features", len(corpus)))
    weights = balanced(entries, members)

    def ranking(fitted: Fitted, first: int = 0) -> float:
        return _auroc(entries, fitted.peaks[:, first : first + len(folds)][unseen])

    tried = [fit_models(blocks, weights, r, start, options.progress) for r in recipes_for(entries)]
    fitted = max(tried, key=lambda one: ranking(one) - _CLEAR_GAIN * bool(one.carry))
    if halved:
        notes.append(_on_more_runs(ranking(fitted), ranking(fitted, len(folds))))
    auditor = FastAuditor(fitted.model(range(len(folds))))
    return Fit(
        auditor=auditor,
        parameters={"features": VERSION},
        files={WEIGHTS: auditor.model.to_bytes()},
        guess=_guess(entries, fitted.peaks[:, : len(folds)][unseen], options.far),
        notes=notes,
        folds=[Fold(fold, FastAuditor(fitted.model([n]))) for n, fold in enumerate(folds)],
    )


def _start(corpus: Corpus, options: Options) -> tuple[Model | None, list[str]]:
    """What other fleets taught. Weights that have seen these groups would spoil the calibration."""
    bundle = load_bundle(options.start)
    if not isinstance(bundle.auditor, FastAuditor):
        raise ForewarnError(f"--from needs a `fast` bundle of this release, unlike {options.start}")
    if bundle.seen is None or any(map(bundle.seen.was_fitted_on, corpus.groups)):
        name = options.start or "the default bundle"
        return None, [f"It starts from nothing, since {name} has seen these tasks."]
    return bundle.auditor.model, []


def _with_both_outcomes(entries: Sequence[Entry], members: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """An outcome that one fold has to itself is lent to all the fits, which need both."""
    failed = np.array([[entry.failed] for entry in entries])
    for outcome in (failed, ~failed):
        members = members | (outcome & ~(members & outcome).any(axis=0))
    return members


def _auroc(entries: Sequence[Entry], peaks: Floats) -> float:
    pairs = zip(entries, peaks.tolist(), strict=True)
    return auroc([Judged(e.group, e.failed, peak, 0, None, None) for e, peak in pairs]) or 0


def _on_more_runs(now: float, with_half: float) -> str:
    advice = "should rank better still" if now - with_half >= _CLEAR_GAIN else "may not rank better"
    return (
        f"On groups that it was not fitted on, its AUROC is {now:.2f}. With half as many runs it "
        f"is {with_half:.2f}, so with twice as many it {advice}."
    )


def _guess(entries: Sequence[Entry], peaks: Floats, far: float) -> float:
    """A threshold without a promise, from out-of-fold scores."""
    pairs = zip(entries, peaks.tolist(), strict=True)
    risk = threshold([Peak(e.group, risk_of(UNIT * p)) for e, p in pairs if not e.failed], far)
    # An unfamiliar task easily exceeds the highest scores of a few runs. So the guess doubles
    # their odds, and never falls below even ones.
    return max(round(2 * risk / (1 + risk), SCORE_DIGITS), _EVEN_ODDS)
