import copy

from hypothesis import given
from hypothesis import strategies as st

from forewarn.streams.worker import ordering
from forewarn.streams.worker.ordering import Audit, Order, Refuse, expire, fold, give_up
from tests.support.runs import event

START = event("start", task="t")


def step(number, **fields):
    return event("step", step=number, **fields)


def play(*inputs):
    order, effects = Order(), []
    for item in inputs:
        order, more = item(order) if callable(item) else fold(order, item)
        effects += more
    return order, effects


def told(*inputs):
    """The effects in short: a step's number, with ? if it is incomplete and ! if it is refused."""

    def short(effect):
        if isinstance(effect, Audit):
            return f"{effect.step.step}{'?' * effect.incomplete}"
        return f"{effect.step.step}!" if isinstance(effect, Refuse) else type(effect).__name__

    return " ".join(map(short, play(*inputs)[1]))


@given(st.integers(0, 12), st.data())
def test_any_order_and_any_repeats_give_the_same_effects(count, data):
    events = [START, *map(step, range(count)), event("end", steps=count)]
    disturbed = data.draw(st.permutations(events + data.draw(st.lists(st.sampled_from(events)))))
    assert play(*disturbed) == play(*events)
    assert told(*events).split() == ["Begin", *map(str, range(count)), "Close"]


anything = st.one_of(
    st.builds(step, st.integers(0, 6), phase=st.sampled_from(["done", "done", "pending"])),
    st.builds(lambda n: event("start", from_step=n), st.integers(0, 3)),
    st.builds(lambda n: event("end", steps=n), st.none() | st.integers(0, 7)),
    st.just(give_up),
)


@given(st.lists(anything, max_size=25))
def test_whatever_happens_each_step_gets_one_verdict_a_phase(inputs):
    order, effects = play(*inputs, expire)
    sent = {(i.step, i.phase) for i in inputs if hasattr(i, "phase")}
    judged = [(e.step.step, e.step.phase) for e in effects if isinstance(e, Audit | Refuse)]
    assert sorted(judged) == sorted(sent)
    assert order.closed


@given(st.lists(anything, max_size=12), anything)
def test_the_fold_changes_nothing_that_it_is_given(inputs, last):
    order, _ = play(*inputs)
    held, before = dict(order.held), copy.copy(order)
    last(order) if callable(last) else fold(order, last)
    assert (order, dict(order.held)) == (before, held)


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
