"""From runs with outcomes to a `fast` auditor: the choice of a recipe, and the fit."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.fast import features
from forewarn.serving.fast.auditor import WEIGHTS, FastAuditor
from forewarn.serving.rules import SCORE_DIGITS
from forewarn.training import splits
from forewarn.training.calibration.promises import Peak, threshold
from forewarn.training.calibration.traces import draft_audits
from forewarn.training.corpus import Corpus
from forewarn.training.fast import fitting
from forewarn.training.fast.examples import Examples, in_blocks, to_examples
from forewarn.training.fit import Fit, Options
from forewarn.training.metrics import Judged, auroc, judge
from forewarn.training.progress import tracked

RECIPE_STEPS = 30_000
"""The recipe is chosen on a sample of this size. The weights are fitted on all steps."""

_FOLDS = 4
_CLEAR_LEAD = 0.03
"""The lead in AUROC at which the recipe that leans on structure replaces the usual one."""
_TOLERATED_MISRANKING = 1.1
"""Telling words usually predict better, so they stay unless they misrank this many times more."""
_EVEN_ODDS = 0.5


def fit(corpus: Corpus, options: Options) -> Fit:
    if options.model:
        raise ForewarnError("`fast` has no language model: leave --model out")
    if options.variant or options.adapt:
        raise ForewarnError("`fast` takes no --variant or --adapt")
    blocks = in_blocks(tracked(corpus, options.progress, "Reading features", len(corpus)))
    recipe, validated = _choose_recipe(list(_sample(corpus, options.seed)), options)
    model = fitting.fit_model(blocks, recipe, progress=options.progress)
    return as_fit(FastAuditor(model), _guess(validated, options.far))


def as_fit(auditor: FastAuditor, guess: float) -> Fit:
    return Fit(
        auditor=auditor,
        parameters={"features": features.VERSION},
        files={WEIGHTS: auditor.model.to_bytes()},
        guess=guess,
    )


def out_of_fold(
    runs: Sequence[Run],
    examples: Examples,
    folds: Iterable[set[str]],
    fit: Callable[[Examples], FastAuditor],
) -> list[Judged]:
    """Leaves out a fold if the others do not hold both outcomes."""
    judged: list[Judged] = []
    for groups in folds:
        rest = examples.without(groups)
        if rest.failed.any() and not rest.failed.all():
            own = (run for run in runs if run.steps and run.group in groups)
            judged += map(judge, draft_audits(fit(rest), own))
    return judged


def successful_peaks(judged: Iterable[Judged]) -> list[Peak]:
    return [Peak(j.group, j.score) for j in judged if not j.failed]


def _sample(corpus: Corpus, seed: int) -> Corpus:
    sizes: Counter[str] = Counter()
    for entry in corpus.entries:
        sizes[entry.group] += entry.length
    taken, room = set(), RECIPE_STEPS
    for group in splits.shuffled(sizes, seed):
        if sizes[group] <= room:
            taken.add(group)
            room -= sizes[group]
    return corpus.where(lambda entry: entry.group in taken)


def _choose_recipe(runs: Sequence[Run], options: Options) -> tuple[fitting.Recipe, list[Judged]]:
    """On some fleets the words say little, and only add noise to a run's length and errors."""
    examples = to_examples(runs)
    folds = splits.folds(examples.entries, _FOLDS, options.seed)

    def validated(name: str, recipe: fitting.Recipe) -> list[Judged]:
        each = tracked(folds, options.progress, f"Trying weights that lean on {name}", len(folds))
        return out_of_fold(runs, examples, each, partial(_fit, recipe))

    words, structure = validated("words", fitting.WORDS), validated("structure", fitting.STRUCTURE)
    if (auroc(structure) or 0) > (auroc(words) or 0) + _CLEAR_LEAD:
        return fitting.STRUCTURE, structure
    if (examples.decisive >= 0).any():
        telling = validated("telling words", fitting.TELLING_WORDS)
        if 1 - (auroc(telling) or 0) < _TOLERATED_MISRANKING * (1 - (auroc(words) or 0)):
            return fitting.TELLING_WORDS, telling
    return fitting.WORDS, words


def _fit(recipe: fitting.Recipe, examples: Examples) -> FastAuditor:
    return FastAuditor(fitting.fit_model([examples], recipe))


def _guess(validated: list[Judged], far: float) -> float:
    """A threshold without a promise, from out-of-fold scores."""
    if not (peaks := successful_peaks(validated)):
        return _EVEN_ODDS
    risk = threshold(peaks, far)
    # An unfamiliar task easily exceeds the highest scores of a few runs. So the guess doubles
    # their odds, and never falls below even ones.
    return max(round(2 * risk / (1 + risk), SCORE_DIGITS), _EVEN_ODDS)
