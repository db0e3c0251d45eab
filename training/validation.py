"""Scores runs with an auditor that has not seen them, through the audit that production runs."""

from collections.abc import Callable, Iterable

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.serving.manifest import Calibration, Manifest
from forewarn.serving.rules import Threshold
from forewarn.training.examples import Examples
from forewarn.training.metrics import Judged, judge

_NEVER_ALARMS = Manifest(
    kind="fast", rule=Threshold(1), calibration=Calibration(promise="none", far=0)
)


def scored(auditor: FastAuditor, runs: Iterable[Run]) -> list[Judged]:
    judged = []
    for audit in audit_runs(Bundle("draft", _NEVER_ALARMS, auditor), runs):
        # A missing score would pass for a low one, and the threshold would be too low.
        if cause := next((v.cause for v in audit.verdicts if v.score is None), None):
            raise ForewarnError(f"cannot score the run {audit.run.start.run_id}: {cause}")
        judged.append(judge(audit))
    return judged


def out_of_fold(
    examples: Examples, folds: Iterable[set[str]], fit: Callable[[Examples], FastAuditor]
) -> list[Judged]:
    """Leaves out a fold if the others do not hold both outcomes."""
    judged = []
    for groups in folds:
        rest = examples.without(groups)
        if rest.failed.any() and not rest.failed.all():
            judged += scored(fit(rest), (run for run in examples.runs if run.group in groups))
    return judged
