"""Whose work the labels of a training are."""

from collections import Counter
from collections.abc import Iterable

from forewarn.schemas.runs import Run
from forewarn.training.labels import INJECTED, MODEL_LABELLED

_MOST_NAMED = 5


def sentence_on_sources(failed: Iterable[Run]) -> str:
    """Models come first, so that their labels never pass unnamed."""
    counts = Counter(_author(run.outcome.source or "") for run in failed if run.outcome)
    ranked = sorted(counts.most_common(), key=lambda item: MODEL_LABELLED not in item[0])
    named = [f"{count:,} from {source}" for source, count in ranked[:_MOST_NAMED]]
    return f"Its decisive steps: {', '.join(named)}{', and others' * (len(counts) > len(named))}."


def _author(source: str) -> str:
    """Without what `forewarn curate` says of a single run. A token's name may come first."""
    if f"{INJECTED}:" in source:
        return "injected errors"
    if MODEL_LABELLED in source:
        return source.partition(";")[0]
    return source or "no stated source"
