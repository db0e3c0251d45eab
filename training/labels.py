"""What a run's outcome says."""

from collections.abc import Sequence

from forewarn.schemas.runs import Run
from forewarn.serving.manifest import Sample, Scope


def has_outcome(run: Run) -> bool:
    return run.outcome is not None and run.outcome.success is not None


def failed(run: Run) -> bool:
    return run.outcome is not None and run.outcome.success is False


def decisive_position(run: Run) -> int | None:
    """Where in `run.steps` a failed run's decisive step is, if it is known and among them."""
    if run.outcome is None or run.outcome.step is None or not failed(run):
        return None
    return next((i for i, step in enumerate(run.steps) if step.step == run.outcome.step), None)


def scope_of(run: Run) -> Scope:
    return Scope(run.start.fleet, run.start.agent_version)


def sample_of(runs: Sequence[Run]) -> Sample:
    return Sample(len(runs), sum(map(failed, runs)), len({run.group for run in runs}))
