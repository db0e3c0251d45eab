"""An attempt's events, in the log's order, become its steps in their own order.

What a clock decides arrives as `give_up` or `rest`, by way of a timer in the log. So the same log
always gives the same state and the same tasks, which each function appends to `tasks`.
"""

import msgspec

from forewarn.schemas import limits
from forewarn.schemas.digests import Novelty
from forewarn.schemas.events import UNNUMBERED, End, Start, Step
from forewarn.serving.stages.decode import ERASED
from forewarn.serving.stages.numbering import number_of
from forewarn.serving.stages.run import KEPT_ATTEMPTS, Order, Run
from forewarn.serving.stages.tasks import Audit, Begin, Close, Retag, Task

HELD_STEPS_PER_RUN = 10_000

read_step = msgspec.json.Decoder(Step).decode


class Refused(Exception):
    """The event is past a limit, and has left no trace."""


def begin(run: Run, attempt: int) -> Order:
    if len(run.orders) >= KEPT_ATTEMPTS:
        run.orders.pop(next((n for n, o in run.orders.items() if o.status != "open"), -1), None)
    order = run.orders[attempt] = Order()
    return order


def take(
    order: Order,
    event: Start | Step | End,
    place: int,
    tasks: list[Task],
    full: str | None = None,
    asked: bool = False,
) -> Novelty:
    """A step without a number gets one.

    `full` says why no further attempt can be opened, and `asked` that an agent waits at the gate.
    """
    unnumbered = False
    if type(event) is Step:
        if event.call_id is ERASED and event.phase == "pending":
            return "copy"
        if unnumbered := event.step == UNNUMBERED:
            _number(order, event, asked)
    elif type(event) is Start and full and order.status == "idle":
        if order.digests.task is None:
            tasks.append(Retag(event))  # for the rules
        raise Refused(full)
    if (novelty := order.digests.take(event)) != "new":
        if asked and order.held:  # it has had its audit, so the rules see those steps no other way
            give_up(order, event.attempt, tasks)
        return novelty
    if order.status != "open" and (order.status == "idle" or unnumbered):
        order.status, order.digests.ended = "idle" if full else "open", type(event) is End
        if full:
            order.keep_as("unsure")
    if type(event) is Step:
        _step(order, event, place, tasks, full)
    elif type(event) is Start:
        _start(order, event, place, tasks)
    elif type(event) is End:
        _end(order, event, tasks)
    return novelty


def give_up(order: Order, attempt: int, tasks: list[Task]) -> None:
    """Goes on without whatever is missing."""
    if not order.waiting:
        return
    order.incomplete |= order.next is None or bool(order.held)
    if order.next is None:
        tasks.append(Begin(attempt))
        order.next = 0
    for number in sorted(order.held or ()):
        _let_out(order, number, order.incomplete, tasks)
        order.next = number + 1
    if order.end == -1:
        _close(order, attempt, tasks)
    else:
        _release(order, attempt, tasks)


def rest(order: Order, attempt: int, tasks: list[Task]) -> None:
    """The attempt has been silent for long. Each step that it still holds gets its verdict."""
    give_up(order, attempt, tasks)
    if order.status == "open":
        ended = order.end is not None
        _close(order, attempt, tasks)
        if not ended:
            order.status = "idle"
            order.keep_as("resting")


def erase(order: Order) -> None:
    if order.held:
        order.held = dict.fromkeys(order.held, (0, b""))


def _number(order: Order, step: Step, asked: bool) -> None:
    if order.digests.steps >= limits.STEPS_PER_RUN:
        raise Refused(f"its run has {limits.STEPS_PER_RUN:,} steps, the limit")
    step.step = number_of(order, step, asked)
    is_trace = step.otel_span is not None and step.otel_span.trace_id == step.run_id
    order.keep_as("unsure" if is_trace else "resting")


def _step(order: Order, step: Step, place: int, tasks: list[Task], full: str | None) -> None:
    number, due, held, pending = step.step, order.next, order.held, step.phase == "pending"
    incomplete, refusal = order.incomplete or number != due, None
    if order.status == "closed":
        refusal = "it came after its run had ended"
    elif order.status == "idle":
        refusal = full
        if not pending:
            order.next, order.incomplete = max(due or 0, number + 1), True
    elif pending:
        # It is checked against the prefix as it stands, and waits for nothing.
        if number != due and order.digests.find(number, True) and number not in (held or ()):
            refusal = "it came after the step was done"
    elif number == due:
        order.next = number + 1
    elif due is None or number > due:
        held = order.held = held or {}
        held[number] = place, b"" if step.call_id is ERASED else msgspec.json.encode(step)
        if len(held) > HELD_STEPS_PER_RUN:
            give_up(order, step.attempt, tasks)
        return
    # One that was given up, as a slow parallel call may be, joins the prefix where it arrives.
    if step.call_id is not ERASED:
        unread = [text for _, text in held.values() if text] if held and pending else ()
        tasks.append(Audit(step, place, incomplete or refusal is not None, refusal, unread))
    if held or order.end is not None:
        _release(order, step.attempt, tasks)


def _start(order: Order, start: Start, place: int, tasks: list[Task]) -> None:
    if start.task is ERASED:
        start.task, order.digests.task = "", None  # so that a copy is not taken for another run's
    if order.next is not None or order.status == "closed":
        tasks.append(Retag(start))
        return
    tasks.append(Begin(start.attempt, start, place))
    order.first = order.next = start.from_step
    for number in sorted(n for n in order.held or () if n < order.first):
        _let_out(order, number, True, tasks)
    _release(order, start.attempt, tasks)


def _end(order: Order, end: End, tasks: list[Task]) -> None:
    order.finished = end.status == "finished"
    if order.status != "open":
        order.status = "closed"
    elif order.names is not None:  # its steps come in the log's order, so none is behind this
        order.end = -1
        give_up(order, end.attempt, tasks)
    else:
        order.end = -1 if end.steps is None else end.steps
        _release(order, end.attempt, tasks)


def _release(order: Order, attempt: int, tasks: list[Task]) -> None:
    """Lets out the held steps that are now due, and closes the attempt if that was all of them."""
    if order.next is None:
        return
    while order.held and order.next in order.held:
        _let_out(order, order.next, order.incomplete, tasks)
        order.next += 1
    count = -1 if order.end is None or order.held else order.end
    if 0 <= count <= order.next and order.digests.done >= count - order.first:
        _close(order, attempt, tasks)


def _let_out(order: Order, number: int, incomplete: bool, tasks: list[Task]) -> None:
    assert order.held is not None
    place, text = order.held.pop(number)
    order.held = order.held or None
    if text:
        tasks.append(Audit(read_step(text), place, incomplete))


def _close(order: Order, attempt: int, tasks: list[Task]) -> None:
    whole = order.end is not None and order.end <= (order.next or 0)
    tasks.append(Close(attempt, order.finished and whole))
    order.status, order.end = "closed", None
