"""Scores runs with an auditor that has not seen them, through the audit that production runs."""

from collections.abc import Callable, Iterable
from typing import Any

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.auditor import Auditor
from forewarn.serving.bundle import Bundle
from forewarn.serving.fast.auditor import FastAuditor
from forewarn.serving.manifest import Calibration, Manifest, Scope
from forewarn.serving.model_auditor import ModelSettings
from forewarn.serving.rules import Threshold
from forewarn.training import calibration
from forewarn.training.examples import Examples
from forewarn.training.labels import failed, sample_of, scope_of
from forewarn.training.metrics import Judged, judge

_NEVER_ALARMS = Manifest(
    kind="draft", rule=Threshold(1), calibration=Calibration(promise="none", far=0)
)


def scored(
    auditor: Auditor[Any], runs: Iterable[Run], settings: ModelSettings | None = None
) -> list[Judged]:
    judged = []
    for audit in audit_runs(Bundle("draft", _NEVER_ALARMS, auditor), runs, settings):
        # A missing score would pass for a low one, and the threshold would be too low.
        if cause := next((v.cause for v in audit.verdicts if v.score is None), None):
            raise ForewarnError(f"cannot score the run {audit.run.start.run_id}: {cause}")
        judged.append(judge(audit))
    return judged


def calibrate(
    auditor: Auditor[Any],
    held_out: Iterable[Run],
    promise: calibration.Promise,
    scopes: tuple[Scope, ...],
    far: float,
    settings: ModelSettings | None = None,
) -> tuple[float, Calibration]:
    """A pooled threshold would hold only for the mixture, so each scope gets its own say."""
    successful = [run for run in held_out if not failed(run) and scope_of(run) in scopes]
    by_scope: dict[Scope, list[Judged]] = {scope: [] for scope in scopes}
    for run, judged in zip(successful, scored(auditor, successful, settings), strict=True):
        by_scope[scope_of(run)].append(judged)
    threshold = max(calibration.promised_threshold(own, promise, far) for own in by_scope.values())
    return threshold, Calibration(
        promise=promise,
        far=far,
        confidence=calibration.CONFIDENCE if promise == "confident" else None,
        sample=sample_of(successful),
        scopes=scopes,
    )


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
