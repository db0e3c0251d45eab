import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from forewarn.serving.stages import order as ordering
from forewarn.serving.stages.order import give_up, rest, take
from forewarn.serving.stages.run import Order
from forewarn.serving.stages.tasks import Audit
from tests.support.runs import event

START = event("start", task="t")


def step(number, **fields):
    return event("step", step=number, **fields)


def play(*inputs):
    order, tasks = Order(), []
    for item in inputs:
        item(order, 0, tasks) if callable(item) else take(order, replace(item), 0, tasks)
    return order, tasks


def told(*inputs):
    """The tasks in short: a step's number, with ? if it is incomplete and ! if it is refused."""

    def short(task):
        if isinstance(task, Audit):
            return f"{task.step.step}{'!' if task.refusal else '?' * task.incomplete}"
        return type(task).__name__

    return " ".join(map(short, play(*inputs)[1]))


@given(st.integers(0, 12), st.data())
def test_any_order_and_any_repeats_give_the_same_effects(count, data):
    events = [START, *map(step, range(count)), event("end", steps=count)]
    disturbed = data.draw(st.permutations(events + data.draw(st.lists(st.sampled_from(events)))))
    assert play(*disturbed)[1] == play(*events)[1]
    assert told(*events).split() == ["Begin", *map(str, range(count)), "Close"]


anything = st.one_of(
    st.builds(step, st.integers(0, 6), phase=st.sampled_from(["done", "done", "pending"])),
    st.shared(st.builds(lambda n: event("start", from_step=n), st.integers(0, 3))),
    st.builds(lambda n: event("end", steps=n), st.none() | st.integers(0, 7)),
    st.just(give_up),
)


@given(st.lists(anything, max_size=25))
def test_whatever_happens_each_step_gets_one_verdict_a_phase(inputs):
    order, effects = play(*inputs, rest)
    sent = {(i.step, i.phase) for i in inputs if hasattr(i, "phase")}
    judged = [(e.step.step, e.step.phase) for e in effects if isinstance(e, Audit)]
    assert sorted(judged) == sorted(sent)
    assert order.status != "open" and not order.held


def test_a_gap_holds_steps_until_it_is_given_up():
    assert told(START, step(0), step(2), step(4)) == "Begin 0"
    assert told(START, step(0), step(2), step(4), give_up, step(5)) == "Begin 0 2? 4? 5?"


def test_a_step_that_was_given_up_is_audited_when_it_comes():
    assert told(START, step(1), give_up, step(0), step(0)) == "Begin 1? 0?"


def test_step_0_waits_for_start():
    assert told(step(0)) == ""
    assert told(step(0), give_up, START, step(1)) == "Begin 0? Retag 1?"


def test_an_end_with_no_count_leaves_time_for_steps_that_it_overtook():
    assert told(START, event("end"), step(0), give_up, step(1)) == "Begin 0 Close 1!"


def test_an_end_with_a_count_waits_for_a_step_that_was_given_up():
    events = [START, step(0), step(2), event("end", steps=3), give_up, give_up]
    assert told(*events) == "Begin 0 2?"
    assert told(*events, step(1)) == "Begin 0 2? 1? Close"


def test_a_pending_step_neither_waits_nor_advances():
    pending = step(1, phase="pending")
    assert told(START, pending, pending, step(0), step(1)) == "Begin 1? 0 1"


def test_a_new_attempt_starts_at_from_step():
    start, end = event("start", from_step=3), event("end", steps=5)
    assert told(step(3), start, step(4), end) == "Begin 3 4 Close"


def test_a_run_holds_a_limited_number_of_steps(monkeypatch):
    monkeypatch.setattr(ordering, "HELD_STEPS_PER_RUN", 2)
    assert told(START, step(1), step(2), step(3)) == "Begin 1? 2? 3?"


def asked(tool="ls", **fields):
    return event("step", tool=tool, phase="pending", **fields)


def did(tool="ls", **fields):
    return event("step", tool=tool, **fields)


SPAN = {"trace_id": "a" * 32, "span_id": "b" * 16, "part": "p"}
A, B = {"call_id": "a"}, {"call_id": "b"}


@pytest.mark.parametrize(
    ("steps", "numbers"),
    [
        ([asked(**A), asked(**B), did(**B), did(**A)], "0p 1p 0 1"),
        ([asked(**A), asked(**A), did(**A), did(**A), asked(**A)], "0p 0"),
        ([did(**A), asked(**A), did(**B)], "0 0p 1"),
        ([asked(arguments=1, **A), did(**A)], "0p 0"),
        ([asked(**A), asked("rm", **A), did("rm", **A), did(**A)], "0p 1p 0 1"),
        ([did(result=1, **A), did(result=2, **A)], "0 1"),
        ([asked(), asked(), did(), asked(), did()], "0p 0 1p 1"),
        ([did(), did(), did()], "0 1 2"),
        ([did(time=1, **A), did(time=2, **A), did(time=1, **A)], "0 1"),
        ([asked(agent="lead"), asked(agent="intern"), did(agent="intern")], "0p 1p"),
        ([step(0, tool="ls", phase="pending"), did(otel_span=SPAN), did(otel_span=SPAN)], "0p 0"),
        ([did(time=1), did(time=1), did(time=2), did("cat", time=2)], "0 1 2"),
        ([did(), event("end"), did(), event("end")], "0 1"),
    ],
    ids=[
        "parallel calls",
        "copies",
        "the result first",
        "a result without its arguments",
        "two calls with one id",
        "one id in a loop",
        "asking again with no id",
        "a loop with no id",
        "one id at two times",
        "two agents",
        "a span's result for a numbered call",
        "copies with a time",
        "going on after the end",
    ],
)
def test_steps_without_a_number(steps, numbers):
    audits = [task for task in play(START, *steps)[1] if isinstance(task, Audit)]
    assert " ".join(f"{a.step.step}{'p' * (a.step.phase == 'pending')}" for a in audits) == numbers
    assert not any(audit.refusal for audit in audits if audit.step.phase == "done")
