"""What a fleet's rules remember of an attempt. A fleet whose rules ask for none of it has none."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from forewarn.schemas.events import Start, Step
from forewarn.serving.policy.facts import START, TOTALS, facts_of, for_cel

PAST_STEPS = 5_000
PAST_BYTES = 8 * 2**20
"""Of the fields that the rules name, as JSON."""


class Usage(NamedTuple):
    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0

    @classmethod
    def of(cls, step: Step) -> "Usage":
        tokens = (step.tokens_in or 0) + (step.tokens_out or 0)
        return cls(int(bool(step.tool)), tokens, step.cost or 0, step.seconds or 0)

    def plus(self, others: Iterable["Usage"]) -> "Usage":
        return Usage(*map(sum, zip(self, *others, strict=True)))


class Past:
    """A step's past is the steps with lower numbers.

    At the gate it is all the others that have come, whatever their numbers, since calls that are
    made side by side arrive in any order, and each must count against those that come after it.
    """

    __slots__ = ("_bytes", "_done", "_pending", "_steps", "fault", "reads", "start")

    def __init__(self, start: Start | None, reads: frozenset[str]) -> None:
        """`reads` has the run's variables that the rules read, and the fields of `past`'s steps."""
        self.reads = reads
        self.start = {n: for_cel(getattr(start, n, None) or "") for n in START if n in reads}
        self.fault: str | None = None
        """Why `past` is not known."""
        self._steps: dict[int, tuple[dict[str, Any], int]] = {}
        self._bytes = 0
        self._done = Usage()
        self._pending: dict[int, Usage] = {}

    def add(self, step: Step) -> None:
        """A finished step takes the place of its pending one."""
        if step.phase == "pending":
            self._pending[step.step] = Usage.of(step)
        else:
            self._pending.pop(step.step, None)
            self._done = self._done.plus([Usage.of(step)])
        if "past" not in self.reads or self.fault:
            return
        facts = self._facts(step)
        size = len(msgspec.json.encode(facts))
        self._bytes += size - self._steps.get(step.step, (None, 0))[1]
        self._steps[step.step] = facts, size
        if len(self._steps) > PAST_STEPS or self._bytes > PAST_BYTES:
            limit = f"{PAST_STEPS:,} steps or {PAST_BYTES // 2**20} MiB"
            self.fault, self._steps = f"the run's past is over its limit of {limit}", {}

    def steps(self, step: Step, held: Sequence[Step]) -> list[dict[str, Any]]:
        """`held` are finished steps that wait behind a gap, and have not been added yet."""
        known = {number: facts for number, (facts, _) in self._steps.items()}
        known |= {other.step: self._facts(other) for other in held}
        return [known[number] for number in sorted(known) if _precedes(number, step)]

    def totals(self, step: Step, held: Sequence[Step]) -> dict[str, Any]:
        others = self._pending | {other.step: Usage.of(other) for other in held}
        earlier = (usage for number, usage in others.items() if _precedes(number, step))
        totals = self._done.plus([Usage.of(step), *earlier])
        return dict(zip(TOTALS, map(for_cel, totals), strict=True))

    def _facts(self, step: Step) -> dict[str, Any]:
        return facts_of(step, (name[5:] for name in self.reads if name.startswith("past.")))


def _precedes(number: int, step: Step) -> bool:
    return number != step.step if step.phase == "pending" else number < step.step
