"""Each real framework against a real `forewarn up`."""

import pytest

from forewarn_sdk import Forewarn, RunStopped
from tests.sdk.frameworks import TASK, LangGraph, OpenAIAgents, PydanticAI
from tests.support.enforcing import FLEET, Case
from tests.support.processes import eventually

pytestmark = pytest.mark.parametrize("framework", [LangGraph, OpenAIAgents, PydanticAI])


def both_states(*actions):
    return sorted((action, state) for action in actions for state in ("requested", "enforced"))


@pytest.fixture
def begin(enforcing, threads):
    with Forewarn(enforcing.url, fleet=FLEET, timeout=30, on_fault="stop", max_pause=90) as client:

        def begin(clerk):
            run = client.run(TASK)

            def play():
                with run:
                    return clerk.play()

            return Case(enforcing, run.id), threads.submit(play)

        yield begin
    assert client.dropped == 0


def test_a_dangerous_call_is_held_and_then_stopped(framework, begin):
    clerk = framework([40], [900], ["Done."])
    case, playing = begin(clerk)
    (alarm,) = case.reaches("pause")
    assert not playing.done()
    case.decide(alarm, "stop")
    assert isinstance(playing.exception(60), RunStopped)
    assert clerk.refunded == [40]
    case.reaches("stop")
    assert case.history() == both_states("pause", "stop")


def test_two_parallel_calls_need_an_approval_each_and_only_one(framework, begin):
    clerk = framework([900, 800], [5], ["Done."])
    case, playing = begin(clerk)
    first, second = case.reaches("pause", count=2)
    case.decide(first, "resume")
    case.reaches("resume", "requested")
    assert (clerk.refunded, playing.done()) == ([], False)
    case.decide(second, "resume")
    # The refund of 5 is gated after both results, so a second pause on either would hold it.
    assert playing.result(60) == "Done."
    assert sorted(clerk.refunded) == [5, 800, 900]
    case.reaches("resume", count=2)
    eventually(lambda: len(case.rows("steps")) == 4)
    assert case.history() == both_states("pause", "pause", "resume", "resume")


def test_a_person_rolls_a_paused_run_back_and_then_warns_it(framework, begin):
    clerk = framework([40], [900], [600], ["Done."])
    case, playing = begin(clerk)
    (first,) = case.reaches("pause")
    case.decide(first, "rollback")
    (second,) = set(case.reaches("pause", count=2)) - {first}
    case.decide(second, "warn")
    assert playing.result(60) == "Done."
    assert clerk.refunded == [40, 600]
    *kept, hint, paid, warning = clerk.seen[-1]
    assert (kept, paid) == ([TASK, "paid 40"], "paid 600")
    assert "step 1" in hint.lower() and "step 1" in warning.lower()
    case.reaches("warn")
    assert set(both_states("rollback", "warn")) < set(case.history())
