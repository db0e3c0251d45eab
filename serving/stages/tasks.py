"""What passes from stage to stage. Each run's tasks are done in the order that they were made."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from forewarn.schemas.events import Start, Step
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.records import Verdict
from forewarn.serving.checks.names import CHECK_OF

PLACE_BITS = 17
"""An event's place in the log is its record's offset, shifted by this, plus its index there."""

Allowed = Literal["record", "notify", "act"]
"""The most that its fleet's policy would do about a finding of the auditor or a check."""


class Begin(Struct, gc=False):
    """An attempt's prefix begins, from nothing if its `start` is missing."""

    attempt: int
    start: Start | None = None
    place: int = 0


class Retag(Struct, gc=False):
    """A `start` came after its attempt had gone on without it. Only its tags can still serve."""

    start: Start


class Audit(Struct, gc=False):
    """With a `refusal`, only the rules see the step, and its verdict is `unaudited`."""

    step: Step
    place: int
    incomplete: bool
    refusal: str | None = None
    held: Sequence[bytes] = ()
    """For a pending step, the finished ones that wait behind a gap. No call may pass before the
    rules have seen those too."""


class Close(Struct, gc=False):
    """The auditor may let go of the attempt's prefix. With `finished`, the checks see its end."""

    attempt: int
    finished: bool = False


Task = Begin | Retag | Audit | Close


class Finding(Struct, frozen=True, omit_defaults=True, gc=False):
    """Grounds for an alarm on a step, from the auditor, a check or a rule."""

    source: str
    blamed_step: int
    reason: str
    by_auditor: bool
    agent: str | None = None
    allowed: Allowed = "record"
    in_id: str | None = None
    """What stands for its source in its alarm's id, where another source has the same name."""
    ongoing: bool = False
    """A check only goes on with what it has just found."""
    budgeted: bool = False
    """It is a check's, and the bundle's promise covers it."""

    def __post_init__(self) -> None:
        force_setattr(self, "agent", self.agent and SECRETS.of(self.agent))

    @property
    def by_check(self) -> bool:
        return self.source in CHECK_OF


class Detection(Struct, gc=False):
    verdict: Verdict
    findings: list[Finding]
    undecided: Sequence[str] = ()
    """The names of the rules that could not be evaluated."""
