"""The steps of a finished run that lie furthest from successful runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec
from msgspec import Struct

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.serving.flow.auditor import FlowAuditor
from forewarn.serving.rules import Threshold


class Suspect(Struct, frozen=True):
    step: int
    agent: str | None
    score: float
    p_value: float


class Suspects(Struct, frozen=True):
    """Both lists have the highest score first, and of equal scores the earliest step."""

    run_id: str
    fleet: str
    attempt: int
    top: list[Suspect]
    conformal: list[Suspect]
    """The steps whose p-value is at most alpha."""


def find_suspects(
    bundle: Bundle, runs: Iterable[Run], top: int, alpha: float
) -> Iterator[tuple[Run, Suspects]]:
    auditor = bundle.auditor
    if not isinstance(auditor, FlowAuditor):
        raise ForewarnError(
            f"suspects need a `flow` bundle, and this one is `{bundle.manifest.kind}`: "
            "make one with `forewarn train flow`, and pass it as --auditor"
        )
    if top < 1:
        raise ForewarnError(f"--top must be at least 1, and is {top}")
    if not (least := auditor.model.p_value(1)) <= alpha < 1:
        raise ForewarnError(
            f"--alpha must be below 1, and at least {least:.2g} for a bundle that was fitted on "
            f"{len(auditor.model.held_out):,} steps, and is {alpha:g}"
        )
    # The held-out scores are not scaled, so these must not be.
    unscaled = msgspec.structs.replace(bundle.manifest, scaling=None, rule=Threshold(1))
    for audit in audit_runs(replace(bundle, manifest=unscaled), runs):
        run, verdicts = audit.run, audit.verdicts
        start, ranked = run.start, []
        for step, verdict in zip(run.steps, verdicts, strict=True):
            if (score := verdict.score) is None:
                raise ForewarnError(f"cannot score the run {start.run_id}: {verdict.cause}")
            ranked.append(Suspect(step.step, step.agent, score, auditor.model.p_value(score)))
        ranked.sort(key=lambda suspect: -suspect.score)
        conformal = [suspect for suspect in ranked if suspect.p_value <= alpha]
        yield run, Suspects(start.run_id, start.fleet, start.attempt, ranked[:top], conformal)
