"""One attempt in a worker: its place in the order, its prefix, and the work that waits for it."""

from array import array
from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from forewarn.schemas.events import Decision, Enforcement, Start, Step
from forewarn.schemas.ids import RunKey, alarm_id, intervention_id
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.serving.audit import Check
from forewarn.serving.bundle import Bundle
from forewarn.serving.prefix import Prefix
from forewarn.serving.quotes import quote_step
from forewarn.streams.acting.policy import Policy
from forewarn.streams.asks import Ask, Reply
from forewarn.streams.worker.findings import (
    Findings,
    FullVerdict,
    Raised,
    as_alarm,
    by_policy,
    in_full,
)
from forewarn.streams.worker.ordering import Audit, Begin, Close, Effect, Order, Retag
from forewarn.streams.worker.orders import Orders
from forewarn.streams.worker.progress import Marks, Pointer, Span
from forewarn.streams.worker.screen import ERASED

if TYPE_CHECKING:
    from forewarn.streams.worker.shadows import Trial


class Inherit(NamedTuple):
    """Begins an attempt whose earlier ones lie at these offsets."""

    start: Start
    partition: int
    offsets: range
    checkpoint: Pointer | None


class Expired(NamedTuple):
    """A pause reached its deadline."""

    pause: Decision


class Question(NamedTuple):
    """A gate call."""

    ask: Ask
    step: int
    reused: bool
    """Another call was checked under its number."""
    kept: bool
    """False past the limit on open runs, where no decision can reach the run."""
    ordered: Collection["Run"] = ()
    """The run's attempts that were ever paused or stopped, if those bind the asker."""


class Answered(NamedTuple):
    """Tells a gateway what came of the decision that it sent."""

    ask: Ask
    reply: Reply


Work = Effect | Inherit | Decision | Enforcement | Expired | Question | Answered
Queued = tuple[Work, Span, int]
"""With the span that waits for it, and roughly the bytes that it keeps in memory."""

_NEW = Order()
_NO_TAGS: dict[str, str] = {}
_canonical = msgspec.json.Encoder(order="sorted").encode


class Run:
    __slots__ = (
        "began",
        "bundle",
        "bytes_before",
        "digests",
        "due",
        "findings",
        "key",
        "last",
        "offsets",
        "opened",
        "order",
        "orders",
        "prefix",
        "queue",
        "scheduled",
        "size",
        "tags",
        "trial",
    )

    def __init__(self, key: RunKey, opened: Marks, bundle: Bundle) -> None:
        self.key = key
        self.bundle = bundle
        self.opened = opened
        """All of the run's events and verdicts lie at these offsets or later."""
        self.last = opened.steps
        """The offset of its latest event."""
        self.offsets = array("q")
        """Of every record about it. A run's attempts share them."""
        self.bytes_before = self.size = 0
        """The partition's bytes before it, and its own."""
        self.began = float("inf")
        """The time of its first record, until an erasure."""
        self.due = 0.0
        """When the worker's clock next writes a timer for it."""
        self.order = _NEW
        self.orders: Orders | None = None
        """As of the latest record, like `order`. The rest is as of the work that is done."""
        self.digests: dict[int, int] | None = None
        self.findings: Findings | None = None
        self.prefix: Prefix | None = None
        self.trial: Trial | None = None
        self.tags = _NO_TAGS
        self.queue: list[Queued] = []
        self.scheduled = False

    @property
    def is_paused(self) -> bool:
        return self.orders is not None and bool(self.orders.pauses)

    @property
    def is_held(self) -> bool:
        halt = self.orders.halt if self.orders else None
        return self.is_paused or (halt is not None and halt.action == "stop")

    def ensure_findings(self) -> Findings:
        self.findings = self.findings or Findings()
        return self.findings

    def reuses_number(self, step: Step) -> bool:
        """The first copy of a step stands, so another call under its number would go unchecked."""
        digest = hash(_canonical((step.tool, step.arguments, step.message)))
        self.digests = self.digests or {}
        return self.digests.setdefault(step.step, digest) != digest

    def begin(self, prefix: Prefix) -> None:
        self.prefix, self.tags = prefix, prefix.tags

    def forget_text(self) -> None:
        """Its orders stand, and its later steps are audited with no prefix."""
        self.began, self.trial = float("inf"), None
        if self.prefix is not None:
            open_alarm, self.prefix = self.prefix.open_alarm, self._bare_prefix()
            self.prefix.open_alarm, self.prefix.truncated = open_alarm, True
            self.prefix.tags = self.tags
        if self.orders is not None:
            self.orders.forget_reasons()
        if self.findings is not None:
            for alarm in self.findings.withheld.values():
                alarm.reason = ERASED
            self.findings.by_id = {
                alarm: found._replace(raised=replace(found.raised, reason=ERASED))
                for alarm, found in self.findings.by_id.items()
            }

    def check(self, audit: Audit) -> Check:
        # Only a pending step can come before the prefix has begun.
        return Check(self.prefix or self._bare_prefix(), audit.step, audit.incomplete)

    def conclude(
        self, step: Step, verdict: Verdict, alarm: Alarm | None, policy: Policy
    ) -> tuple[Verdict, list[Alarm]]:
        """The records of an audited step, once the fleet's rules have seen it too."""
        if self.findings is not None and alarm is None:
            self._withhold(step, verdict)
        if verdict.status == "continue" and not policy.rules:
            return verdict, []
        others, faults = by_policy(step, verdict, policy, self.tags)
        if verdict.status == "continue" and not others and not faults:
            return verdict, []
        found = [(raised, as_alarm(step, verdict, raised, self.tags)) for raised in others]
        if alarm is not None and self.ensure_findings().is_forgiven(alarm):
            self._close_alarm(alarm.id)
        elif alarm is not None:
            found.append((Raised.of_auditor(alarm), alarm))
        new = [
            (r, a) for r, a in found if self.ensure_findings().add(a.id, step.step, step.phase, r)
        ]
        return in_full(verdict, [r for r, _ in new], faults), [a for _, a in new]

    def recall(self, step: Step, verdict: FullVerdict | None, prefix: Prefix | None) -> None:
        """Takes in what `conclude` gave, in this worker or another."""
        open_alarm = prefix.open_alarm if prefix else None
        if prefix is not None:
            prefix.recall(step, verdict)
            if verdict is not None and verdict.raised is not None:
                own = (alarm_id(step, r.source) for r in verdict.raised if r.by_auditor)
                prefix.open_alarm = next(own, open_alarm)
        for raised in (verdict and verdict.raised) or ():
            self.ensure_findings().add(alarm_id(step, raised.source), step.step, step.phase, raised)
        # With no alarm open, the auditor's was raised or forgiven, and so not withheld.
        if verdict and self.findings and (open_alarm or verdict.status != "alarm"):
            self._withhold(step, verdict)

    def _next_withheld(self) -> Alarm | None:
        """After a decision: the alarm of a gated call that had to wait for the last to close."""
        findings, prefix = self.findings, self.prefix
        while findings and findings.withheld and prefix and prefix.open_alarm is None:
            alarm = findings.withheld.pop(min(findings.withheld))
            raised = Raised.of_auditor(alarm)
            if not findings.is_forgiven(alarm) and findings.add(
                alarm.id, alarm.step, "pending", raised
            ):
                prefix.open_alarm = alarm.id
                return alarm
        return None

    @property
    def _source(self) -> str:
        return self.prefix.bundle.manifest.kind if self.prefix else ""

    def _withhold(self, step: Step, verdict: Verdict) -> None:
        withheld = self.ensure_findings().withheld
        if step.phase == "done":
            withheld.pop(step.step, None)
        elif verdict.status == "alarm":
            reason = f"the auditor also scored {quote_step(step)} as an alarm"
            raised = Raised(self._source, step.step, reason, True)
            withheld[step.step] = as_alarm(step, verdict, raised, self.tags)

    def apply(self, work: Work) -> list[Intervention | Alarm]:
        """Does the work that concerns no step, and returns the records that come of it."""
        if (intervention := self._apply(work)) is None:
            return []
        return [intervention, alarm] if (alarm := self._next_withheld()) else [intervention]

    def _apply(self, work: Work) -> Intervention | None:
        match work:
            case Begin(None):
                self.prefix = self._bare_prefix()
            case Begin(Start() as start):
                self.begin(Prefix(self.bundle, start))
            case Retag(start):
                self.tags = start.tag_map
                if self.prefix is not None:
                    self.prefix.tags = self.tags
            case Close():
                self.prefix = self.trial = None
            case Decision():
                if work.action in ("warn", "resume") and work.mode != "shadow":
                    alarm = work.alarm_id or ""
                    step = self.ensure_findings().forgive(alarm, resumed=work.action == "resume")
                    if step is not None and self.prefix is not None:
                        self.prefix.excused += (step,)
                    self._close_alarm(alarm)
                return self._intervention(work, "requested")
            case Enforcement():
                return self._intervention(work, work.state)
            case Expired(pause):
                return self._intervention(pause, "expired")
        return None

    def _bare_prefix(self) -> Prefix:
        fleet, run_id, attempt = self.key
        prefix = Prefix(self.bundle, Start(fleet=fleet, run_id=run_id, attempt=attempt))
        prefix.calibrated = False  # its `agent_version` is unknown
        return prefix

    def _close_alarm(self, alarm: str) -> None:
        """The run went on, so its auditor may raise another."""
        if self.prefix is not None and self.prefix.open_alarm == alarm:
            self.prefix.open_alarm = None

    def _intervention(
        self,
        answer: Decision | Enforcement,
        state: Literal["requested", "enforced", "failed", "expired"],
    ) -> Intervention:
        fleet, run_id, attempt = self.key
        alarm = answer.alarm_id or ""
        record = Intervention(
            id=intervention_id(alarm, answer.action, state),
            fleet=fleet,
            run_id=run_id,
            attempt=attempt,
            time=datetime.now(UTC),
            alarm_id=alarm,
            action=answer.action,
            state=state,
            reason=answer.reason,
            tags=self.tags,
        )
        if isinstance(answer, Decision):
            record.by, record.mode, record.arm = answer.by, answer.mode, answer.arm
        return record
