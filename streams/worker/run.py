"""One attempt in a worker: its place in the order, its prefix, and the work that waits for it."""

from datetime import UTC, datetime

from forewarn.schemas.events import Decision, Enforcement, Start
from forewarn.schemas.ids import RunKey, intervention_id
from forewarn.schemas.records import Intervention, Verdict
from forewarn.serving.audit import Check, unaudited
from forewarn.serving.bundle import Bundle
from forewarn.serving.prefix import Prefix
from forewarn.streams.worker.ordering import Audit, Begin, Close, Effect, Order, Refuse, Retag
from forewarn.streams.worker.progress import Marks, Span

Work = Effect | Decision | Enforcement
Queued = tuple[Work, Span, int]
"""With the span that waits for it, and roughly the bytes that it keeps in memory."""

_NEW = Order()
_NO_TAGS: dict[str, str] = {}


class Run:
    __slots__ = ("due", "key", "last", "opened", "order", "prefix", "queue", "scheduled", "tags")

    def __init__(self, key: RunKey, opened: Marks) -> None:
        self.key = key
        self.opened = opened
        """All of the run's events and verdicts lie at these offsets or later."""
        self.last = opened.steps
        """The offset of its latest event."""
        self.due = 0.0
        """When the worker's clock next writes a timer for it."""
        self.order = _NEW
        self.prefix: Prefix | None = None
        self.tags = _NO_TAGS
        self.queue: list[Queued] = []
        self.scheduled = False

    def check(self, audit: Audit, bundle: Bundle) -> Check:
        # Only a pending step can come before the prefix has begun.
        return Check(self.prefix or self._bare_prefix(bundle), audit.step, audit.incomplete)

    def apply(self, work: Work, bundle: Bundle) -> Verdict | Intervention | None:
        """Does the work that needs no auditor, and returns the record that comes of it."""
        match work:
            case Begin(None):
                self.prefix = self._bare_prefix(bundle)
            case Begin(Start() as start):
                self.prefix = Prefix(bundle, start)
                self.tags = self.prefix.tags
            case Retag(start):
                self.tags = start.tag_map
                if self.prefix is not None:
                    self.prefix.tags = self.tags
            case Close():
                self.prefix = None
            case Refuse(step, cause):
                return unaudited(bundle, step, cause, datetime.now(UTC), incomplete=True)
            case Decision() | Enforcement():
                self._rearm(work)
                return self._intervention(work)
        return None

    def _bare_prefix(self, bundle: Bundle) -> Prefix:
        fleet, run_id, attempt = self.key
        prefix = Prefix(bundle, Start(fleet=fleet, run_id=run_id, attempt=attempt))
        prefix.calibrated = False  # its `agent_version` is unknown
        return prefix

    def _rearm(self, answer: Decision | Enforcement) -> None:
        """A run that goes on by `warn` or `resume` can get another alarm."""
        if (
            isinstance(answer, Decision)
            and answer.action in ("warn", "resume")
            and answer.mode != "shadow"
            and self.prefix is not None
            and self.prefix.open_alarm == answer.alarm_id
        ):
            self.prefix.open_alarm = None

    def _intervention(self, answer: Decision | Enforcement) -> Intervention:
        fleet, run_id, attempt = self.key
        alarm_id = answer.alarm_id or ""
        record = Intervention(
            id="",
            fleet=fleet,
            run_id=run_id,
            attempt=attempt,
            time=datetime.now(UTC),
            alarm_id=alarm_id,
            action=answer.action,
            state=answer.state if isinstance(answer, Enforcement) else "requested",
            reason=answer.reason,
            tags=self.tags,
        )
        record.id = intervention_id(alarm_id, record.action, record.state)
        if isinstance(answer, Decision):
            record.by, record.mode, record.arm = answer.by, answer.mode, answer.arm
        return record
