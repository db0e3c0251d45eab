"""Steps become verdicts and findings. The auditor, the checks and the rules look independently.

The checks and the rules see a step as it was sent, and the auditor as history has it: masked.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime

from msgspec import Struct

from forewarn.schemas.events import Step
from forewarn.schemas.ids import verdict_id
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.records import Verdict
from forewarn.serving.auditor import Blame, Unaudited
from forewarn.serving.bundle import Bundle
from forewarn.serving.checks.names import Hit
from forewarn.serving.meter import TOKENS_USED
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.quotes import excerpt, quote_step
from forewarn.serving.rules import SCORE_DIGITS
from forewarn.serving.stages import audited as seen
from forewarn.serving.stages.decide import approved_steps, known_steps, takes_finding
from forewarn.serving.stages.guards import apply_checks, apply_danger, apply_rules
from forewarn.serving.stages.prefix import Prefix
from forewarn.serving.stages.run import Audited, Run
from forewarn.serving.stages.tasks import Allowed, Audit, Detection, Finding

log = logging.getLogger(__name__)

NextStep = tuple[Run, Audited, Audit]
"""The attempt's prefix is in memory."""


class _Look(Struct, gc=False):
    """A step of a batch, between the auditor and the other sources."""

    audited: Audited
    prefix: Prefix
    audit: Audit
    policy: Policy
    detection: Detection
    hits: Sequence[Hit]
    by_auditor: Sequence[Finding] = ()


class BatchFailed(Exception):
    """The auditor failed on one of several runs, and may have changed the state of any.

    Restore their prefixes and audit each alone, so that only the run at fault is unaudited.
    """


async def detect(
    bundle: Bundle,
    batch: Sequence[NextStep],
    policies: Policies,
    now: datetime,
    seconds: float,
    give_way: Callable[[], Awaitable[None]] | None = None,
) -> list[Detection]:
    """Audits one step of each of several runs. An auditor's fault gives an `unaudited` verdict.

    `give_way` is awaited after each step's rules, which are the users' and may be slow.
    """
    deadline = None if bundle.auditor.asks_model else seconds
    alarms, scaling = bundle.manifest.rule.alarms, bundle.manifest.scaling
    # Each source goes over the whole batch in turn, which is quicker than each step through all.
    looks = []
    for _, audited, audit in batch:
        prefix, step, verdict = audited.prefix, audit.step, _verdict(audited, audit, now)
        assert prefix is not None
        verdict.incomplete |= prefix.damaged
        policy, hits = policies.of(step.fleet), prefix.look(step, verdict.incomplete)
        if audited.is_backfill(step.phase):
            policy = policy.for_backfill
        looks.append(_Look(audited, prefix, audit, policy, Detection(verdict, []), hits))
    TOKENS_USED.set(used := Counter[tuple[str, str]]())
    scores = await _scores(bundle, batch, deadline)
    for (run, _, audit), look, score in zip(batch, looks, scores, strict=True):
        prefix, step, verdict = look.prefix, audit.step, look.detection.verdict
        if isinstance(score, Unaudited):
            verdict.cause = excerpt(score.cause, 300)
        elif not 0 <= score <= 1:
            verdict.cause = f"the auditor gave the score {score}, which is not between 0 and 1"
        else:
            score = round(float(score), SCORE_DIGITS)
            verdict.score = score = scaling.apply(score) if scaling else score
            verdict.status, verdict.calibrated = "continue", prefix.calibrated
            if alarms(score, step.step, prefix.trail):
                verdict.status = "alarm"
                look.by_auditor = await _explain(run, prefix, step, verdict, look.policy, deadline)
        if step.phase == "done":
            prefix.note(
                step, verdict.score, approved_steps(run, step.attempt) if run.alarms else ()
            )
    for look in looks:
        apply_danger(look.audit, look.policy, look.detection)
    for look in looks:
        if look.policy.rules or look.detection.verdict.score is None:
            apply_rules(look.audited, look.audit, look.policy, look.detection)
            if give_way is not None and look.policy.rules:
                await give_way()
    for look in looks:
        look.prefix.remember(look.audit.step)
        if look.hits:
            apply_checks(look.hits, look.prefix, look.audit.step, look.policy, look.detection)
        look.detection.findings += look.by_auditor
        if used:
            verdict = look.detection.verdict
            verdict.model_tokens = used[verdict.fleet, verdict.run_id]
        seen.note(look.audited, look.audit, look.detection.verdict)
    return [look.detection for look in looks]


def refuse(audited: Audited, audit: Audit, policies: Policies, now: datetime) -> Detection:
    """For a step that only the rules are to see."""
    detection, policy = Detection(_verdict(audited, audit, now), []), policies.of(audit.step.fleet)
    detection.verdict.cause = audit.refusal
    apply_danger(audit, policy, detection)
    apply_rules(audited, audit, policy, detection)
    return detection


def unexplained(source: str, step: Step, allowed: Allowed) -> Finding:
    reason = f"the auditor also scored {quote_step(step)} as an alarm"
    return Finding(source, step.step, reason, True, step.agent, allowed)


def _verdict(audited: Audited, audit: Audit, now: datetime) -> Verdict:
    step, span = audit.step, audit.step.otel_span
    return Verdict(
        id=verdict_id(step),
        fleet=step.fleet,
        run_id=step.run_id,
        attempt=step.attempt,
        time=now,
        step=step.step,
        phase=step.phase,
        status="unaudited",
        score=None,
        bundle=audited.bundle,
        calibrated=False,
        incomplete=audit.incomplete or audited.truncated or (span is not None and span.incomplete),
    )


async def _scores(
    bundle: Bundle, batch: Sequence[NextStep], deadline: float | None
) -> Sequence[float | Unaudited]:
    asked = [(one.prefix.state, SECRETS.of(audit.step)) for _, one, audit in batch if one.prefix]
    try:
        async with asyncio.timeout(deadline):
            scores = await bundle.auditor.score(asked)
        if len(scores) != len(batch):
            raise ValueError(f"{len(scores)} scores for {len(batch)} steps")
        return [s if type(s) is float or isinstance(s, Unaudited) else float(s) for s in scores]
    except TimeoutError:
        cause = f"the auditor gave no answer within {deadline or 0:g} s"
    except Exception as error:
        cause = f"the auditor failed: {type(error).__name__}: {excerpt(str(error), 300)}"
    if len(batch) > 1:
        raise BatchFailed(cause)
    log.warning("a step is unaudited: %s", cause)
    return [Unaudited(cause)]


async def _explain(
    run: Run, prefix: Prefix, step: Step, verdict: Verdict, policy: Policy, deadline: float | None
) -> list[Finding]:
    """Blame may cost a model call, so it is asked for only where an alarm can come of it now."""
    source, allowed = prefix.bundle.manifest.kind, policy.allows(step, verdict.calibrated)
    when = takes_finding(run, step.attempt, allowed)
    if when == "never":
        return []
    if when == "later":
        return [unexplained(source, step, allowed)]
    blame = await _blame(prefix, step, verdict.score or 0, known_steps(run, step.attempt), deadline)
    if isinstance(blame, Unaudited):
        verdict.status, verdict.score, verdict.calibrated = "unaudited", None, False
        verdict.cause = excerpt(blame.cause, 300)
        return []
    agent = step.agent if blame.step == step.step else prefix.agent_of(blame.step)
    return [Finding(source, blame.step, blame.reason, True, agent, allowed)]


async def _blame(
    prefix: Prefix, step: Step, score: float, known: Collection[int], deadline: float | None
) -> Blame | Unaudited:
    """An alarm is raised even when the auditor cannot explain it."""
    step = SECRETS.of(step)
    try:
        async with asyncio.timeout(deadline):
            blame = await prefix.bundle.auditor.blame(prefix.state, step)
            if isinstance(blame, Blame) and blame.step != step.step and blame.step in known:
                blame = await prefix.bundle.auditor.blame_anew(prefix.state, step) or blame
        if isinstance(blame, Unaudited):
            return blame
        if blame is not None and 0 <= blame.step <= step.step:
            return Blame(int(blame.step), excerpt(blame.reason, 2_000))
    except Exception as error:
        log.warning("the auditor could not explain an alarm: %r", error)
    return prefix.steepest_rise(step, score)
