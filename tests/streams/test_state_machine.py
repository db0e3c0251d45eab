"""An alarm's states, and a whole worker under random steps, decisions, timers and restarts."""

import random
from datetime import UTC, datetime
from typing import get_args

import msgspec
import pytest

from forewarn.schemas.ids import alarm_id, alarm_origin
from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import Rule
from forewarn.serving.stages import decide, gate
from forewarn.serving.stages.alarm_states import TRANSITIONS, Move, State
from forewarn.serving.stages.decide import CountedAlarm
from forewarn.serving.stages.run import Run, pack, unpack
from forewarn.streams.acting.decider import Decider
from forewarn.streams.asks import Ask
from tests.support.memory import Worker, in_memory
from tests.support.runs import event
from tests.support.worker import run_async

NOW = datetime.now(UTC)
ALARM, OTHER = (alarm_id(event("step", step=n), "rule") for n in range(2))
PATHS = {
    "raised": [],
    "recorded": ["record"],
    "warned": ["warn"],
    "paused": ["pause"],
    "answered": ["pause", "resume"],
    "overtaken": ["pause", "overtake"],
    "resumed": ["resume"],
    "rolled back": ["rollback"],
    "stopped": ["stop"],
}


def move(run, name):
    """Says whether anything but `none` was requested."""
    if name == "expire":
        return bool(decide.expire(run, ALARM, "stop", NOW))
    alarm, action = (OTHER, "rollback") if name == "overtake" else (ALARM, name)
    decision = event("decision", alarm_id=alarm, action="none" if name == "record" else action)
    ruling = decide.take_decision(run, alarm_origin(alarm), decision, NOW)
    return any(one.alarm_id == ALARM and one.action != "none" for one in ruling.records)


def test_the_table_has_every_state_and_only_a_decision_or_its_deadline_ends_a_pause():
    assert set(TRANSITIONS) == set(get_args(State)) == {*PATHS, "expired"}
    assert "record" not in TRANSITIONS["paused"] and not TRANSITIONS["stopped"]


@pytest.mark.parametrize("name", get_args(Move))
@pytest.mark.parametrize("state", PATHS)
def test_each_move_from_each_state_goes_where_the_table_says(state, name):
    run = Run("default/r")
    decide.take_decision(run, alarm_origin(ALARM), event("decision", alarm_id=ALARM), NOW)
    life = run.alarms.all[ALARM]
    life.state, run.alarms.open[ALARM] = "raised", None
    for earlier in PATHS[state]:
        move(run, earlier)
    assert life.state == state
    requested, expected = move(run, name), TRANSITIONS[state].get(name, state)
    assert life.state == {"expired": "answered"}.get(expected, expected)
    assert requested == (name in TRANSITIONS[state] and name not in ("record", "overtake"))
    told = gate.answer(run, 0, 0, Policy("enforce"), 0)
    assert (told is None) == (life.state == "raised" and name != "overtake")
    assert (told is not None and told.action == "pause") == (life.state == "paused")


RULES = (Rule("hold", 'tool == "hold"', "pause"), Rule("undo", 'tool == "undo"', "rollback"))
LIMITS = {"open_runs": 2, "closed_seconds": 30, "idle_seconds": 60, "gap_bytes": 1_500}


class Actuator:
    """Knows only the interventions, as a user's program would."""

    def __init__(self):
        self.seen, self.paused, self.stopped, self.undone = set(), {}, set(), set()

    def read(self, records):
        for one in records:
            new = one["id"] not in self.seen
            self.seen.add(one["id"])
            if not new or one["state"] != "requested" or one["mode"] == "shadow":
                continue
            run, action = one["run_id"], one["action"]
            if action == "pause":
                self.paused[one["alarm_id"]] = (run, one["attempt"])
            elif action in ("resume", "warn", "rollback", "stop"):
                self.paused.pop(one["alarm_id"], None)
            if action == "stop":
                self.stopped.add(run)
            elif action == "rollback":
                self.undone.add(at := (run, one["attempt"]))
                self.paused = {alarm: held for alarm, held in self.paused.items() if held != at}

    def holds(self, run):
        return run in self.stopped or any(run == held for held, _ in self.paused.values())


def state_of(w, names):
    """But for what is known to the live worker alone: with which call a warning went out."""
    found = {}
    for name in names:
        live = w.partition.runs.live.get(key := f"default/{name}")
        if state := pack(live) if live else w.partition.runs.summaries.get(key):
            run = unpack(state)
            for life in run.alarms.all.values() if run.alarms else ():
                life.warned_at = None
            prefixes = (
                {n: s.prefix.state for n, s in live.audited.items() if s.prefix} if live else {}
            )
            for seen in run.audited.values():
                seen.bundle = ""
            found[name] = (msgspec.to_builtins(run), bool(live), prefixes)
    return found, w.partition.order.quota.taken, w.partition.decide.paused


async def play(seed):
    chance, names, actuator, told = random.Random(seed), "abc", Actuator(), []
    policy = Policy(
        "enforce",
        chance.choice(["pause", "pause", "warn", "stop"]),
        act_uncalibrated=True,
        max_per_run=2,
        pause_seconds=100,
        on_expiry=chance.choice(["stop", "resume"]),
        rules=RULES,
    )
    fleets, decider, counts = {"default": policy}, Decider(), {}

    def any_step(run):
        attempt = int(chance.random() < 0.15)
        count = counts[run, attempt] = counts.get((run, attempt), -1) + chance.choice([1, 1, 1, 2])
        number = (
            {"call_id": str(count)} if run == "c" else {"step": max(0, count - chance.randrange(2))}
        )
        tool = chance.choice(["ls"] * 12 + ["hold", "hold", "undo"])
        score = chance.choice([0.1] * 6 + [0.9, "refuse"])
        return event("step", run, attempt=attempt, tool=tool, result=score, **number)

    async with in_memory(fleets, **LIMITS) as w:
        for _ in range(50):
            run, alarms, ask = chance.choice(names), w.output("alarms"), None
            kind = chance.choices(
                ["start", "step", "gate", "end", "controller", "person", "stop", "copy", "time"],
                [2, 5, 7, 1, 6, 2, 0.15, 2, 2],
            )[0]
            before = len(w.output("interventions")), len(w.output("replies"))
            if kind == "start":
                attempt = chance.randrange(2)
                w.append(event("start", run, attempt=attempt, from_step=attempt, task="t"))
            elif kind in ("step", "gate"):
                step = any_step(run)
                if kind == "gate":
                    step.phase, ask = "pending", Ask(f"{run}{len(told)}.{before}", 0, 60)
                w.append(step, ask=ask and msgspec.json.encode(ask))
            elif kind == "end":
                w.append(event("end", run, steps=chance.choice([None, 2])))
            elif kind == "controller" and alarms:
                chosen = [msgspec.convert(one, CountedAlarm) for one in alarms[-3:]]
                w.append(*(decider.decide(alarm, policy, w.kafka.now) for alarm in chosen))
            elif kind == "person" and alarms:
                one, action = chance.choice(alarms), chance.choice([*get_args(Move)[1:6], "resume"])
                w.append(event("decision", one["run_id"], alarm_id=one["id"], action=action))
            elif kind == "stop":
                w.append(event("decision", run, action="stop"))
            elif kind == "copy" and w.kafka.topics["t.steps"]:
                again = chance.choice(w.kafka.topics["t.steps"])
                w.kafka.send("t.steps", again.key, again.value)
            else:
                w.tick(chance.choice([1, 11, 45, 120]))
            await w.send()

            actuator.read(w.output("interventions")[before[0] :])
            for reply in w.kafka.topics["t.replies"][before[1] :]:
                action, name = msgspec.json.decode(reply.value)["answer"]["action"], reply.key[:1]
                told.append((action, actuator.holds(name.decode())))
                assert told[-1] not in (("continue", True), ("warn", True)), "a held run went on"
                assert told[-1] != ("pause", False), "a run was paused that nothing holds"

            # A second worker is built at every point, and now and then the first is killed.
            committed = w.kafka.commit
            await (w.checkpoint() if chance.random() < 0.15 else w.commit())
            other = await Worker(fleets, kafka=w.kafka.copy(), **LIMITS).restart()
            (rebuilt, *rest), (live, *others) = state_of(other, names), state_of(w, names)
            assert rest == others and rebuilt.keys() == live.keys()
            for name, (state, is_live, prefixes) in live.items():
                assert rebuilt[name][:2] == (state, is_live)
                assert prefixes.items() <= rebuilt[name][2].items()
            assert not other.bundle.auditor.scored
            other.kill()
            if chance.random() < 0.1:
                w.kafka.commit = chance.choice([committed, w.kafka.commit])
                await w.restart()
                await w.send()
    return told


@pytest.mark.parametrize("first", range(0, 120, 40))
@run_async
async def test_no_held_run_goes_on_and_a_rebuild_equals_the_live_worker(first):
    told = [action for seed in range(first, first + 40) for action, _ in await play(seed)]
    assert min(map(told.count, ("continue", "pause", "rollback", "stop"))) >= 5
