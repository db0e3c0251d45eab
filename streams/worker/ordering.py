"""The fold: a run's events, in the log's order, become its steps in their own order.

It is pure. No clock is in it, so folding the log again gives the same state and the same effects.
What a clock decides reaches it as `give_up` or `expire`, by way of a timer in the log.
"""

from collections.abc import Mapping
from types import MappingProxyType

from msgspec import Struct
from msgspec.structs import replace

from forewarn.schemas.events import End, Start, Step

HELD_STEPS_PER_RUN = 10_000

_NOTHING_HELD: Mapping[int, Step] = MappingProxyType({})


class Order(Struct, frozen=True, gc=False):
    """Where one attempt stands."""

    next: int | None = None
    """The step that is due, or None while `start` is."""
    first: int = 0
    held: Mapping[int, Step] = _NOTHING_HELD
    done: int = 0
    """A bit for each step that has come, so that its copies are known."""
    checked: int = 0
    """The same for pending steps."""
    started: bool = False
    incomplete: bool = False
    end: End | None = None
    closed: bool = False

    @property
    def waiting(self) -> bool:
        """Whether `give_up` has work to do. An `end` with no count may have overtaken steps."""
        return bool(self.held) or (self.end is not None and self.end.steps is None)


class Begin(Struct, frozen=True, gc=False):
    """The prefix begins, from nothing if its `start` is missing."""

    start: Start | None


class Retag(Struct, frozen=True, gc=False):
    """A `start` came after the run had gone on without it. Only its tags can still serve."""

    start: Start


class Audit(Struct, frozen=True, gc=False):
    step: Step
    incomplete: bool


class Refuse(Struct, frozen=True, gc=False):
    """The step's verdict is `unaudited`."""

    step: Step
    cause: str


class Close(Struct, frozen=True, gc=False):
    """The prefix is no longer needed."""


Effect = Begin | Retag | Audit | Refuse | Close
Folded = tuple[Order, list[Effect]]


def fold(order: Order, event: Start | Step | End) -> Folded:
    if isinstance(event, Step):
        return _step(order, event) if event.phase == "done" else _pending(order, event)
    if isinstance(event, Start):
        return _start(order, event)
    if order.end is not None or order.closed:
        return order, []
    return _release(replace(order, end=event), [])


def give_up(order: Order) -> Folded:
    """Goes on without whatever is missing."""
    if not order.waiting:
        return order, []
    effects: list[Effect] = [Begin(None)] if order.next is None else []
    due = order.next or 0
    incomplete = order.incomplete or order.next is None or bool(order.held)
    for number in sorted(order.held):
        effects.append(Audit(order.held[number], incomplete))
        due = number + 1
    order = replace(order, next=due, held=_NOTHING_HELD, incomplete=incomplete)
    if order.end is not None and order.end.steps is None:
        return _close(order, effects)
    return _release(order, effects)


def expire(order: Order) -> Folded:
    """Ends the run now. Each step that it still holds gets its verdict first."""
    order, effects = give_up(order)
    return (order, effects) if order.closed else _close(order, effects)


def _start(order: Order, start: Start) -> Folded:
    if order.started:
        return order, []
    if order.next is not None or order.closed:
        return replace(order, started=True), [Retag(start)]
    first = start.from_step
    effects: list[Effect] = [Begin(start)]
    effects += [Audit(order.held[number], True) for number in sorted(order.held) if number < first]
    held = {number: step for number, step in order.held.items() if number >= first}
    order = replace(order, started=True, first=first, next=first, held=held)
    return _release(order, effects)


def _step(order: Order, step: Step) -> Folded:
    bit = 1 << step.step
    if order.done & bit:
        return order, []
    done = order.done | bit
    if order.closed:
        return replace(order, done=done), [Refuse(step, "it came after its run had ended")]
    if step.step == order.next:
        order = replace(order, done=done, next=step.step + 1)
        return _release(order, [Audit(step, order.incomplete)])
    if order.next is not None and step.step < order.next:
        # It was given up, as a slow parallel call may be. It joins the prefix where it arrives.
        return _release(replace(order, done=done), [Audit(step, True)])
    order = replace(order, done=done, held={**order.held, step.step: step})
    return give_up(order) if len(order.held) > HELD_STEPS_PER_RUN else (order, [])


def _pending(order: Order, step: Step) -> Folded:
    """A pending step is checked against the prefix as it stands, and waits for nothing."""
    bit = 1 << step.step
    if order.checked & bit:
        return order, []
    effect: Effect = Audit(step, order.incomplete or step.step != order.next)
    if order.closed:
        effect = Refuse(step, "it came after its run had ended")
    elif order.done & bit and step.step not in order.held:
        effect = Refuse(step, "it came after the step was done")
    return replace(order, checked=order.checked | bit), [effect]


def _release(order: Order, effects: list[Effect]) -> Folded:
    """Lets out the held steps that are now due, and closes the run if that was all of them."""
    due = order.next
    if due is None:
        return order, effects
    if due in order.held:
        held = dict(order.held)
        while due in held:
            effects.append(Audit(held.pop(due), order.incomplete))
            due += 1
        order = replace(order, next=due, held=held)
    end = order.end
    if end is not None and end.steps is not None and due >= end.steps and not order.held:
        counted = (1 << end.steps) - 1
        if not (counted & ~order.done) >> order.first:
            return _close(order, effects)
    return order, effects


def _close(order: Order, effects: list[Effect]) -> Folded:
    return replace(order, closed=True, end=None, held=_NOTHING_HELD), [*effects, Close()]
