"""Checks and rules over the past, in a worker with a controller's decisions."""

import itertools

import msgspec
import pytest

from forewarn.serving.policy import past
from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import Rule
from forewarn.serving.stages.decide import CountedAlarm
from forewarn.streams.acting.decider import Decider
from tests.support.memory import in_memory
from tests.support.runs import event
from tests.support.worker import run_async

START = event("start", task="Refund the lamps")
THREE = Rule("three", 'tool == "refund" && past.filter(s, s.tool == "refund").size() >= 3')
CALLS = Rule("three", 'tool == "refund" && run.calls > 3')
UNREAD = Rule(
    "unread",
    'tool == "refund" && !past.exists(s, s.tool == "get" && s.result.id == arguments.order)',
)


def enforcing(*rules, action="pause", **settings):
    return {"default": Policy("enforce", action, rules=rules, **settings)}


def step(number, tool="look", **fields):
    return event("step", step=number, tool=tool, **{"arguments": {}, "result": "ok"} | fields)


def refund(number, **fields):
    return step(number, "refund", **{"arguments": {"order": number}, "result": None} | fields)


async def control(w):
    """Answers the new alarms as a controller would, and returns every action so far."""
    answered = {name for (name,) in w.output("interventions", "alarm_id")}
    for fields in w.output("alarms"):
        if (alarm := msgspec.convert(fields, CountedAlarm)).id not in answered:
            await w.send(Decider().decide(alarm, w.context.policies.of("default"), 0))
    return [action for (action,) in w.output("interventions", "action")]


async def recover(w, how):
    if how != "stays":
        await (w.checkpoint() if how == "checkpoint" else w.commit())
        await w.restart()


@pytest.mark.parametrize("how", ["stays", "log", "checkpoint"])
@pytest.mark.parametrize("rule", [THREE, CALLS], ids=["past", "totals"])
@pytest.mark.parametrize("numbers", [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0), (2, 4, 0, 3, 1)])
@run_async
async def test_of_five_parallel_refunds_three_pass(numbers, rule, how):
    async with in_memory(enforcing(rule)) as w:
        await w.send(START)
        for number in numbers[:3]:
            assert await w.gate(refund(number)) == "continue"
            await recover(w, how)
        for number in numbers[3:]:
            assert await w.gate(refund(number)) != "continue"
        assert await control(w) == ["pause", "pause"]
        await w.send(*(refund(number, result="paid") for number in range(5)))
        assert w.output("alarms", "step") == [(numbers[3],), (numbers[4],)]


@run_async
async def test_steps_without_numbers_and_a_result_behind_a_gap_are_in_the_past():
    async with in_memory(enforcing(UNREAD, THREE)) as w:
        await w.send(START)
        assert await w.gate(step(0, "slow")) == "continue"
        await w.send(step(1, "get", result='{"id": 2}'))
        assert await w.gate(refund(2)) == "continue"
    async with in_memory(enforcing(THREE)) as w:
        await w.send(START)
        for name in "abcd":
            await recover(w, "checkpoint")
            await w.gate(event("step", tool="refund", call_id=name))
        assert w.output("alarms", "step") == [(3,)]


@run_async
async def test_only_rules_that_need_the_past_keep_it_and_an_edit_finds_it_in_the_log():
    async with in_memory(enforcing(Rule("big", "arguments.amount > 500"))) as w:
        await w.send(START, step(0, "get", result={"id": 1}, thought="A long thought"))
        audited = w.partition.runs.live["default/r"].audited[0]
        assert audited.prefix.past is None
        w.context.policies.fleets = enforcing(UNREAD)
        assert await w.gate(refund(1)) == "continue"
        assert audited.prefix.past.steps(refund(1), ())[0].keys() == {"step", "tool", "result"}
        assert await w.gate(refund(2)) is None


@run_async
async def test_a_rollback_keeps_the_past_before_its_step():
    async with in_memory(enforcing(UNREAD, Rule("task", 'task == ""'))) as w:
        await w.send(START, step(0, "get", result={"id": 1}), step(1, "get", result={"id": 2}))
        await w.send(event("start", attempt=1, from_step=1))
        assert await w.gate(refund(1, attempt=1)) == "continue"
        assert await w.gate(refund(2, attempt=1)) is None


@run_async
async def test_past_its_limit_a_rule_holds_the_calls_that_it_names(monkeypatch):
    monkeypatch.setattr(past, "PAST_STEPS", 2)
    async with in_memory(enforcing(THREE)) as w:
        await w.send(START, *(step(n, arguments={"n": n}) for n in range(3)))
        assert await w.gate(step(3)) == "continue"
        await w.gate(refund(4))
        assert await control(w) == ["pause"]
        assert "over its limit" in w.output("alarms")[0]["reason"]


@pytest.mark.parametrize("how", ["stays", "log", "checkpoint"])
@pytest.mark.parametrize("result", ["ok", "refuse"], ids=["audited", "unaudited"])
@run_async
async def test_a_check_acts_with_no_calibration_and_no_score(result, how):
    async with in_memory(enforcing()) as w:
        await w.send(START)
        for number in range(4):
            await w.send(step(number, result=result))
            await recover(w, how)
        assert await control(w) == ["pause"]
        answer = (await w.ask(step(4, phase="pending"))).answer
        assert (answer.action, answer.blamed_step) == ("pause", 0) and "a loop" in answer.reason


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_per_run": 9}, [(3, "warn"), (7, "warn"), (11, "warn")]),
        ({"min_step": 5, "max_per_run": 9}, [(3, "none"), (5, "warn"), (7, "warn"), (11, "warn")]),
        ({"max_per_run": 2}, [(3, "warn"), (7, "warn"), (11, "none")]),
        ({"action": "notify"}, [(3, "notify")]),
        ({"mode": "shadow"}, [(3, "none")]),
        ({"mode": "pilot", "pilot_share": 1e-9}, [(3, "none")]),
        ({"checks": {"loop": False}}, []),
    ],
)
@run_async
async def test_a_loop_that_goes_on_under_the_fleets_restraints(settings, expected):
    policy = Policy(**{"mode": "enforce", "action": "warn"} | settings)
    async with in_memory({"default": policy}) as w:
        await w.send(START)
        for number in range(12):
            await w.send(step(number))
            actions = await control(w)
        assert [
            *zip(itertools.chain(*w.output("alarms", "step")), actions, strict=True)
        ] == expected


@run_async
async def test_alarms_side_by_side_stay_within_the_cap():
    async with in_memory(enforcing(action="pause", min_step=0, max_per_run=2)) as w:
        await w.send(START, *(step(n, arguments={"id": f"K{n}9001"}) for n in range(4)))
        assert await control(w) == ["pause", "pause", "none", "none"]


@pytest.mark.parametrize(("gated", "second"), [(False, "none"), (True, "warn")])
@run_async
async def test_no_second_warning_comes_before_the_agent_could_heed_the_first(gated, second):
    async with in_memory(enforcing(action="warn", min_step=0, max_per_run=9)) as w:
        await w.send(START)
        for n in range(2):
            call = step(n, arguments={"id": f"K{n}9001"})
            asked = [msgspec.structs.replace(call, phase="pending", result=None)] * gated
            await w.send(*asked, call)
        assert await control(w) == ["warn", second]


@pytest.mark.parametrize("how", ["stays", "log", "checkpoint", "rests"])
@run_async
async def test_an_alarm_at_the_end_only_notifies(how):
    async with in_memory(enforcing(), idle_seconds=10) as w:
        await w.send(START, step(0), step(1, result=None, error="jammed", agent="potter"))
        await (w.wait(11) if how == "rests" else recover(w, how))
        await w.send(event("end", steps=2))
        assert w.output("alarms", "source", "step", "agent") == [
            ("check:ended-on-error", 1, "potter")
        ]
        assert await control(w) == ["notify"]
        assert not w.partition.runs.live


@pytest.mark.parametrize("end", [{"status": "crashed", "steps": 1}, {"steps": 2}])
@run_async
async def test_no_ending_is_judged_that_is_not_the_agents_own(end):
    async with in_memory(enforcing(), idle_seconds=10) as w:
        await w.send(START, step(0, result=None, error="jammed"), event("end", **end))
        await w.wait(11)
        assert not w.partition.runs.live and w.output("alarms") == []


@pytest.mark.parametrize(
    ("policy", "actions"),
    [
        (Policy("enforce", max_per_run=0), ["pause"]),
        (Policy("pilot", pilot_share=1e-9), ["pause"]),
        (Policy("enforce", dangerous_commands="stop"), ["stop"]),
        (Policy("enforce", dangerous_commands="off"), []),
        (Policy(), ["none"]),
    ],
)
@run_async
async def test_a_dangerous_command_is_held_by_default_outside_shadow_mode(policy, actions):
    async with in_memory({"default": policy}) as w:
        await w.gate(START, step(0, "bash", arguments={"command": "rm -rf /"}, result=None))
        assert await control(w) == actions
        assert w.output("alarms", "source") == [("rule:dangerous-command",)] * len(actions)


@run_async
async def test_an_alarm_names_no_agent_for_a_step_that_never_came():
    async with in_memory(gap_seconds=1) as w:
        await w.send(START, step(0, agent="a"), step(2, agent="a"))
        await w.wait(2)
        prefix = w.partition.runs.live["default/r"].audited[0].prefix
        assert [prefix.agent_of(number) for number in range(3)] == ["a", None, "a"]
