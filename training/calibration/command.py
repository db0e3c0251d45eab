"""`forewarn calibrate`: a new promise for a bundle as it is, or for someone else's scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.schemas.scores import ScoredRun
from forewarn.schemas.wording import counted
from forewarn.serving.bundle import CARD, Bundle, is_built_in
from forewarn.serving.manifest import Scope
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.seen import Seen
from forewarn.training.calibration import notes
from forewarn.training.calibration.procedure import Calibrated, calibrate, plan
from forewarn.training.calibration.promises import Budget
from forewarn.training.calibration.shapes import RuleName
from forewarn.training.calibration.traces import Check, Trace, trace
from forewarn.training.corpus import Corpus, Entry, failure_share
from forewarn.training.packing import Training, pack
from forewarn.training.progress import Progress, silent, tracked
from forewarn.training.splits import total_groups_needed

_Wanted = Callable[[Entry], bool]


@dataclass(frozen=True)
class CalibrationOptions:
    budget: Budget
    rule: RuleName | None = None
    seed: int = 0


class Result(NamedTuple):
    calibrated: Calibrated
    notes: list[str]
    groups: set[str]
    """Those that it used."""


def calibrate_runs(
    bundle: Bundle,
    runs: Iterable[Run],
    wish: CalibrationOptions,
    settings: ModelSettings | None = None,
    progress: Progress = silent,
) -> Result:
    corpus = Corpus.of(runs, progress).where(lambda entry: not entry.made)

    def score(wanted: _Wanted) -> list[Trace]:
        some = corpus.where(wanted)
        return trace(bundle.auditor, tracked(some, progress, "Scoring", len(some)), settings)

    return _calibrate(corpus.entries, score, wish, bundle.seen, with_checks=True)


def calibrate_scores(
    runs: Iterable[ScoredRun], wish: CalibrationOptions, scorer: Bundle | None = None
) -> Result:
    if scorer and (scorer.manifest.scaling or is_built_in(scorer.manifest.kind)):
        raise ForewarnError(
            f"a score file cannot show what the bundle {scorer.id} scores before scaling and at "
            "the gate: pass its runs"
        )
    return calibrate_traces([as_trace(run) for run in runs], wish, scorer.seen if scorer else None)


def calibrate_traces(
    traces: Sequence[Trace], wish: CalibrationOptions, seen: Seen | None = None
) -> Result:
    def score(wanted: _Wanted) -> list[Trace]:
        return [trace for trace in traces if wanted(trace.entry)]

    return _calibrate(
        [trace.entry for trace in traces], score, wish, seen or Seen(), with_checks=False
    )


def as_trace(run: ScoredRun) -> Trace:
    scope, labelled = Scope(run.fleet, run.agent_version), run.success is not None
    entry = Entry(run.group, scope, run.success is False, labelled, len(run.scores))
    return Trace(entry, [Check(step, score) for step, score in enumerate(run.scores)])


def repack(bundle: Bundle, result: Result, out: Path) -> Training:
    """Writes the bundle to `out`, under its new calibration."""
    if (folder := bundle.folder) is None:
        raise ValueError("the bundle was not loaded from a folder")
    manifest, card = bundle.manifest, folder / CARD
    groups = None
    if bundle.seen is not None:
        groups = bundle.seen._replace(calibrated=Seen.of((), result.groups).calibrated)
    # The card's sections, such as the credits for its data, hold for the new bundle too.
    old_card = card.read_text("utf-8", "replace") if card.is_file() else ""
    sections = "".join(old_card.partition("\n## ")[1:]).strip()
    return pack(
        out,
        manifest.kind,
        manifest.parameters,
        {name: (folder / name).read_bytes() for name in manifest.files},
        result.calibrated,
        groups=groups,
        trained_on=manifest.trained_on,
        sources=manifest.sources,
        notes=result.notes,
        appendix=[sections] if sections else [],
    )


def _calibrate(
    entries: Sequence[Entry],
    score: Callable[[_Wanted], list[Trace]],
    wish: CalibrationOptions,
    seen: Seen | None,
    *,
    with_checks: bool,
) -> Result:
    if not entries:
        raise ForewarnError("cannot calibrate: there are no runs")
    budget, labelled = wish.budget, [entry for entry in entries if entry.labelled]
    if not labelled:
        budget = replace(budget, of="all")
    blind = budget.of == "all"
    if not blind and all(entry.failed for entry in labelled):
        raise ForewarnError(
            "cannot calibrate: every run with an outcome failed, and false alarms are those of "
            "successful runs. --all-runs sets a budget without outcomes"
        )
    if blind and wish.rule == "history":
        raise ForewarnError("the rule `history` needs outcomes")

    def usable(entry: Entry) -> bool:
        return (blind or entry.labelled) and not (seen and seen.was_fitted_on(entry.group))

    def as_counted(entry: Entry) -> Entry:
        return entry._replace(failed=False) if blind else entry

    kept = [as_counted(entry) for entry in entries if usable(entry)]
    left_out = [] if blind else notes.on_unlabelled(len(entries) - len(labelled))
    left_out += _on_fitted(seen, len(entries if blind else labelled) - len(kept))
    if not kept:
        raise ForewarnError(
            "cannot calibrate: the bundle was fitted on all of these runs' groups. Give it runs of "
            "other tasks, or run `forewarn train` with the --far that you want"
        )
    try:
        split = plan(kept, budget, wish.rule, wish.seed)
    except ForewarnError as error:
        raise ForewarnError(" ".join([f"{error}.", *left_out])) from None
    traces = [trace._replace(entry=as_counted(trace.entry)) for trace in score(usable)]
    share = None if blind else failure_share(labelled)
    found = calibrate(
        traces,
        split,
        budget,
        rule=wish.rule,
        failure_share=share,
        seed=wish.seed,
        with_checks=with_checks,
    )

    needed = total_groups_needed if split.choosing else Budget.groups_needed
    sentences = notes.on_promise(kept, split, budget, needed)
    sentences += notes.on_result(found, budget)
    if not blind:
        sentences += notes.on_no_choice() if wish.rule is None and not split.choosing else []
        sentences += notes.on_scaling(found.scaling)
    return Result(found, sentences + left_out, {entry.group for entry in kept})


def _on_fitted(seen: Seen | None, count: int) -> list[str]:
    if seen is None:
        return [
            "The bundle does not record the groups that it was fitted on. The promise holds only "
            "if none of them is among these runs."
        ]
    fitted = f"Left out {counted(count, 'run')} of groups that the bundle was fitted on."
    return [fitted] if count else []
