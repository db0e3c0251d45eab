"""The part of `detect` that needs no model: the checks, the built-in rule, and a fleet's rules."""

from collections.abc import Sequence

from forewarn.schemas.events import Step
from forewarn.schemas.ids import rule_in_id
from forewarn.serving.checks.names import SOURCES, Hit
from forewarn.serving.dangerous.rule import find_danger
from forewarn.serving.policy.facts import OF_THE_RUN
from forewarn.serving.policy.past import Past
from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import (
    DANGEROUS_COMMAND,
    UNAUDITED,
    Match,
    RuleInput,
    is_settled_at_the_gate,
)
from forewarn.serving.stages.order import read_step
from forewarn.serving.stages.prefix import Prefix
from forewarn.serving.stages.run import Audited
from forewarn.serving.stages.tasks import Allowed, Audit, Detection, Finding

_FAULTS_NAMED = 5


def apply_danger(audit: Audit, policy: Policy, detection: Detection) -> None:
    """The built-in rule."""
    if policy.dangerous_commands == "off":
        return
    for step in (*map(read_step, audit.held), audit.step) if audit.held else (audit.step,):
        if reason := find_danger(step):
            finding = Finding(DANGEROUS_COMMAND, step.step, reason, False, step.agent)
            detection.findings.append(finding)


def apply_rules(audited: Audited, audit: Audit, policy: Policy, detection: Detection) -> None:
    """The fleet's rules, and `unaudited`. The verdict names those that could not be evaluated."""
    step, verdict, findings = audit.step, detection.verdict, detection.findings
    faults = _judge(audited, audit, policy, findings) if policy.rules else ()
    if verdict.score is None and policy.unaudited != "continue":
        reason = f"it is unaudited: {verdict.cause}"
        findings.append(Finding(UNAUDITED, step.step, reason, False, step.agent))
    if faults:
        causes = [verdict.cause, *(match.fault for match in faults[:_FAULTS_NAMED])]
        verdict.cause = "; ".join(filter(None, causes))
        detection.undecided = [match.rule for match in faults]


def apply_checks(
    hits: Sequence[Hit], prefix: Prefix, step: Step, policy: Policy, detection: Detection
) -> None:
    detection.findings += _of_hits(hits, prefix, policy, policy.allows(step, True), step)


def guard_end(audited: Audited, policy: Policy) -> list[Finding]:
    """For an attempt that has finished."""
    prefix = audited.prefix
    if prefix is None or prefix.checker is None or audited.truncated:
        return []
    return _of_hits(prefix.checker.at_end(), prefix, policy, "notify", None)


def _of_hits(
    hits: Sequence[Hit], prefix: Prefix, policy: Policy, allowed: Allowed, step: Step | None
) -> list[Finding]:
    findings = []
    for check, blamed, reason, ongoing in hits:
        if prefix.heeds(check, policy):
            # Steps may come out of order, and an alarm cannot blame a later one than its own.
            own = step is not None and blamed >= step.step
            number, agent = (step.step, step.agent) if step and own else (blamed, None)
            agent = agent if own else prefix.agent_of(number)
            rest = agent, allowed, None, ongoing, prefix.budgets(check)
            findings.append(Finding(SOURCES[check], number, reason, False, *rest))
    return findings


def _judge(audited: Audited, audit: Audit, policy: Policy, findings: list[Finding]) -> list[Match]:
    held = [*map(read_step, audit.held)]
    step, prefix, tags, rules = audit.step, audited.prefix, audited.tags or {}, policy.rules
    past = prefix.past if prefix else None
    if past is None or not policy.remembers <= past.reads:
        past = Past(None, policy.remembers)
        past.fault = f"the run's past is not kept: {audit.refusal}"
    elif audited.truncated:
        past.fault = "some of the run's earlier steps are no longer known"
    if audited.pending and step.step in audited.pending and step.phase == "done":
        rules = tuple(rule for rule in rules if not is_settled_at_the_gate(rule))
    # A held step meets the rules over the run in its turn, when what came before it is known.
    early = [r for r in rules if r.condition.reads.isdisjoint(OF_THE_RUN)] if held else []
    asked = [
        (RuleInput(one, policy.reads - OF_THE_RUN, tags, past), early) for one in held if early
    ]
    kind, faults = prefix.bundle.manifest.kind if prefix else None, []
    for scene, some in (*asked, (RuleInput(step, policy.reads, tags, past, held), rules)):
        for match in filter(None, map(scene.judge, some)):
            if match.reason:
                number, agent, in_id = (
                    scene.step.step,
                    scene.step.agent,
                    rule_in_id(match.rule, kind),
                )
                findings.append(
                    Finding(match.rule, number, match.reason, False, agent, in_id=in_id)
                )
            if match.fault and scene.step is step:
                faults.append(match)
    return faults
