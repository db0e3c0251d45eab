"""What becomes of one run."""

from typing import NamedTuple

from forewarn.schemas.runs import Run
from forewarn.training.curation.attribution import attribute
from forewarn.training.curation.counts import Unfinished
from forewarn.training.curation.excerpts import Excerpts
from forewarn.training.curation.marks import marked
from forewarn.training.curation.panel import Panel
from forewarn.training.curation.safe import judged_flaw, plain_flaw
from forewarn.training.labels import INJECTED, RECOVERED, SAFE, curated_as

LABELLED, UNLABELLED, UNCHANGED, UNFINISHED = (
    "model-labelled",
    "unlabelled",
    "unchanged",
    "unfinished",
)
FATES = (SAFE, RECOVERED, LABELLED, UNLABELLED, UNCHANGED, UNFINISHED)


class CuratedRun(NamedTuple):
    run: Run
    name: str
    cause: str


class Readers(NamedTuple):
    panel: Panel
    excerpts: Excerpts


async def fate_of(run: Run, readers: Readers | None) -> CuratedRun:
    if curated_as(run) == INJECTED:
        return CuratedRun(run, UNCHANGED, "injected before")
    outcome, bare = run.outcome, marked(run, None)
    if outcome is None or outcome.success is None:
        return CuratedRun(bare, UNCHANGED, "no outcome")
    if not run.steps:
        return CuratedRun(bare, UNCHANGED, "no steps")
    try:
        if outcome.success:
            if flaw := plain_flaw(run) or (readers and await judged_flaw(run, *readers)):
                return CuratedRun(marked(run, RECOVERED), RECOVERED, flaw)
            return CuratedRun(
                marked(run, SAFE), SAFE, "by calls and votes" if readers else "by calls"
            )
        if outcome.step is not None:
            return CuratedRun(bare, UNCHANGED, "labelled before")
        if readers is None:
            return CuratedRun(bare, UNLABELLED, "no --model")
        labelled, cause = await attribute(run, outcome, *readers)
    except Unfinished as unfinished:
        return CuratedRun(bare, UNFINISHED, str(unfinished))
    if labelled is None:
        return CuratedRun(bare, UNLABELLED, cause)
    return CuratedRun(Run(bare.start, run.steps, labelled), LABELLED, cause)
