"""All that is kept of a run, in three parts. Each part is changed by one stage alone.

These types are stored in checkpoints, field by field. Add a field only at the end, with a default.
"""

import struct
from collections.abc import Iterator
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from forewarn.schemas.digests import Digests
from forewarn.schemas.fields import Arm, Mode, Phase
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.records import Verdict
from forewarn.serving.stages.alarm_states import State
from forewarn.serving.stages.prefix import Prefix
from forewarn.serving.stages.tasks import Finding

Kind = Literal["closed", "unsure", "resting", "stopped"]
"""Why a run that is not open is remembered, from the least reason to the most.

A `resting` one has been idle, or is numbered here, and may go on after any time. So may an `unsure`
one, but there can be very many: it is a single trace, or came past the limit on open runs.
"""
KINDS: tuple[Kind, ...] = get_args(Kind)

KEPT_ATTEMPTS = 128
"""Beyond these, a run forgets its oldest attempt that is not open, but for its alarms."""
AUDITED_STEP = struct.Struct("<qIi")
"""Its place in the log, its number, and its score in millionths or one of these two."""
UNSCORED, INHERITED = -1, -2


class Order(Struct, array_like=True, gc=False):
    """Where one attempt stands."""

    digests: Digests = msgspec.field(default_factory=Digests)
    status: Literal["open", "idle", "closed"] = "idle"
    """An idle attempt has no prefix in memory, and opens with its next event."""
    next: int | None = None
    """The step that is due, or None while `start` is."""
    first: int = 0
    held: dict[int, tuple[int, bytes]] | None = None
    """The steps that came early, each with its place, as JSON."""
    held_since: int = 0
    """How many bytes its partition had had when it began to wait."""
    incomplete: bool = False
    end: int | None = None
    """Once `end` has come, its count of steps, or -1 if it had none."""
    names: bytearray | None = None
    """What the steps that came without a number are known by."""
    kept: Kind = "closed"
    """It only ever moves to a later kind."""
    finished: bool = False
    """What its `end` said."""

    def keep_as(self, kind: Kind) -> None:
        self.kept = max(self.kept, kind, key=KINDS.index)

    @property
    def waiting(self) -> bool:
        """An `end` with no count may have overtaken steps."""
        return bool(self.held) or self.end == -1


class Audited(Struct, array_like=True, gc=False):
    """What the auditor has seen of one attempt. The rest is enough to restore `prefix`."""

    bundle: str
    """Its id. After a rebuild it is empty until the attempt's first verdict."""
    tags: dict[str, str] | None = None
    starts: tuple[int, ...] = ()
    """The places of its own `start`, and of those of the attempts that it took over from."""
    steps: bytearray = bytearray()
    """An `AUDITED_STEP` for each, in the prefix's order."""
    open: bool = True
    truncated: bool = False
    """It lacks steps that it should have taken over, or that have been erased."""
    mixed: bool = False
    """Another bundle scored some of them, so no promise covers it."""
    prefix: Prefix | None = None
    """It is never stored."""
    pending: dict[int, int] | None = None
    """By number, the places of the steps that have asked the gate and are not done."""
    backfill: bool = False

    def is_backfill(self, phase: Phase = "done") -> bool:
        """A step that asks the gate is live, whatever its run's `start` says."""
        return self.backfill and phase == "done"

    def places(self) -> Iterator[int]:
        yield from self.starts
        yield from (place for place, _, _ in AUDITED_STEP.iter_unpack(self.steps))
        yield from (self.pending or {}).values()


class AlarmLife(Struct, array_like=True, gc=False):
    """One alarm. A decision may come for one that this worker has not raised."""

    attempt: int
    step: int
    state: State = "raised"
    since: float = 0
    """When it was raised or paused, in Unix time."""
    finding: Finding | None = None
    gated: bool = False
    actions: tuple[str, ...] = ()
    """Those that stood. `by`, `reason`, `mode` and `arm` are of the last."""
    by: str | None = None
    reason: str | None = None
    mode: Mode | None = None
    arm: Arm | None = None
    warned_at: int | None = None
    """The gated step with which its warning went out."""


class Alarms(Struct, array_like=True, gc=False):
    """Of all the run's attempts. Each is named by its id."""

    all: dict[str, AlarmLife] = {}
    open: dict[str, None] = {}
    """Those that wait for a decision, hold a pause, or have a warning to deliver."""
    stop: str | None = None
    rollbacks: dict[int, str] = {}
    latest: dict[int, str] = {}
    """By attempt, the auditor's last."""
    withheld: list[tuple[Verdict, Finding]] = []
    """The auditor's findings that came while its last alarm was open."""
    approved: dict[int, list[int]] = {}
    """By attempt, the gated steps that were let through in spite of an alarm."""
    acted: int = 0
    """How many alarms of the auditor and the checks the controller has acted on."""
    of_checks: dict[int, dict[str, str]] = {}
    """By attempt and source, each check's last."""

    def latest_of(self, attempt: int) -> AlarmLife | None:
        return self.all.get(self.latest.get(attempt, ""))

    @property
    def pauses(self) -> dict[str, AlarmLife]:
        return {name: self.all[name] for name in self.open if self.all[name].state == "paused"}


class Run(Struct, array_like=True, eq=False, gc=False):
    key: str
    """FLEET/RUN_ID."""
    # The order stage's.
    last: int = 0
    """The offset of its latest event."""
    began: float | None = None
    """The time of the first record whose text it may hold."""
    orders: dict[int, Order] = {}
    # The detect stage's.
    audited: dict[int, Audited] = {}
    # The decide stage's.
    alarms: Alarms | None = None

    @property
    def names(self) -> tuple[str, str]:
        fleet, _, run_id = self.key.partition("/")
        return fleet, run_id

    @property
    def is_paused(self) -> bool:
        return self.alarms is not None and bool(self.alarms.pauses)

    @property
    def is_stopped(self) -> bool:
        return self.alarms is not None and self.alarms.stop is not None

    def tags(self, attempt: int) -> dict[str, str]:
        """As they go out."""
        return SECRETS.of(((audited := self.audited.get(attempt)) and audited.tags) or {})


pack = msgspec.msgpack.Encoder(enc_hook=lambda _prefix: None).encode
unpack = msgspec.msgpack.Decoder(Run).decode
