"""Pauses through a worker's death, with several gateways, and settings that change under them."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from standardwebhooks import Webhook

from forewarn.schemas.ids import alarm_origin
from infra.kafka.local import free_port
from tests.support.bundles import ROGUE, ROGUE_THRESHOLD, variant
from tests.support.models import judge_of
from tests.support.processes import Up, eventually, forewarn, fresh_prefix
from tests.support.topics import read_topic
from tests.support.webhooks import SECRET, receiver

AUDITING = 'action = "pause"\nact_uncalibrated = true'


def policy(tool="refund", settings=""):
    return f"""
[fleets.default]
mode = "enforce"
{settings}
[[fleets.default.rules]]
name = "no-{tool}"
when = 'tool == "{tool}"'
action = "pause"
"""


def call(run_id, step=0, tool="refund", **fields):
    return {"type": "step", "run_id": run_id, "step": step, "tool": tool, **fields}


def test_pauses_outlast_their_worker_and_of_two_decisions_one_stands(kafka, tmp_path):
    shared = {"kafka": kafka, "topic_prefix": fresh_prefix(), "partitions": 2}
    shared["auditor"] = str(variant(tmp_path, ROGUE_THRESHOLD).folder)
    others = ("--role", "gateway", "--role", "controller", "--role", "recorder")
    runs = [f"r{n}" for n in range(12)]
    with contextlib.ExitStack() as stack:
        one, two, victim = (
            stack.enter_context(Up(tmp_path, *flags, tables=policy(settings=AUDITING), **shared))
            for flags in (others, ("--role", "gateway"), ("--role", "worker"))
        )
        for process in (victim, one, two):
            process.ready()
        first = {r: one.gate([{"type": "start", "run_id": r}, call(r)], wait=60) for r in runs}
        assert {answer["action"] for answer in first.values()} == {"pause"}
        heir = [
            call("heir", 0, "ls"),
            {"type": "start", "run_id": "heir", "attempt": 1, "from_step": 1},
        ]
        one.send([{"type": "start", "run_id": "heir"}, *heir])
        rogues = [call("rogue", n, arguments={"n": n}, **ROGUE) for n in (2, 3)]
        one.send([{"type": "start", "run_id": "rogue"}])
        suspected = [one.gate(rogue)["alarm_id"] for rogue in rogues]
        assert two.decide(first[runs.pop()]["alarm_id"], "stop").status_code == 200
        # So that the next worker has to rebuild the pauses, and cannot just read them again.
        eventually(lambda: one.rows("SELECT count() AS n FROM interventions")[0]["n"] == 14)
        eventually(lambda: one.metric("forewarn_worker_lag_records") == 0)
        victim.process.kill()
        assert "no answer" in two.gate(call("r0"), status=503, wait=0.3)["error"]

        # It has no rules, so all that it knows of them comes from the log.
        no_rules = '[fleets.default]\nmode = "enforce"'
        stack.enter_context(Up(tmp_path, "--role", "worker", tables=no_rules, **shared))
        for run in runs:
            again = two.gate(call(run), wait=60)
            assert again | {"expires_in": 0} == first[run] | {"expires_in": 0}
            assert again["expires_in"] < first[run]["expires_in"] - 5
        assert two.gate(call("r11", 1, "ls"))["action"] == "stop"
        assert two.gate(call("heir", 1, "ls", attempt=1))["action"] == "continue"

        assert two.decide(suspected[0], "resume").status_code == 200
        withheld = two.gate(rogues[1])
        assert (withheld["action"], withheld["blamed_step"]) == ("pause", 3)

        together = threading.Barrier(2)

        def decide(gateway, run, action):
            together.wait(30)
            return gateway.decide(first[run]["alarm_id"], action).status_code

        standing = {}
        with ThreadPoolExecutor(2) as threads:
            for run in runs:
                statuses = list(threads.map(decide, (one, two), [run] * 2, ("resume", "stop")))
                assert sorted(statuses) == [200, 409]
                standing[run] = "resume" if statuses[0] == 200 else "stop"
                told = one.gate(call(run))["action"]
                assert told == {"resume": "continue", "stop": "stop"}[standing[run]]
        one.wait_for("interventions", "default", 27)
        inherited = one.rows("SELECT incomplete FROM verdicts WHERE attempt = 1")
    assert inherited == [{"incomplete": False}]
    records = [json.loads(value) for _, value in read_topic(kafka, f"{one.prefix}.interventions")]
    answers = [(r["run_id"], r["action"]) for r in records if r["action"] != "pause"]
    assert sorted(answers) == sorted([*standing.items(), ("r11", "stop"), ("rogue", "resume")])


def test_settings_reload_and_unaudited_steps_get_what_the_owner_chose(tiny, tmp_path):
    judge_of(tiny, bundle := tmp_path / "judge")
    away = {"auditor": str(bundle), "triton": f"127.0.0.1:{free_port()}"}
    with Up(tmp_path, tables=policy(), **away) as up:
        up.ready()

        def edit(tables, result):
            counter = f'forewarn_settings_reloads_total{{result="{result}"}}'
            before = up.metric(counter)
            up.configure(tables)
            eventually(lambda: up.metric(counter) > before)

        def answers(run_id):
            return [
                up.gate(call(run_id + tool, tool=tool))["action"] for tool in ("refund", "mail")
            ]

        assert answers("a") == ["pause", "continue"]
        edit(policy("mail"), "taken")
        assert answers("b") == ["continue", "pause"]
        edit(policy().replace("tool ==", "tool ="), "refused")
        assert answers("c") == ["continue", "pause"]
        assert "the old settings stand" in (log := up.log.read_text()) and "`no-refund`" in log

        edit(policy(settings='unaudited = "stop"'), "taken")
        stopped = up.gate(call("d", tool="ls"))
        assert (stopped["action"], alarm_origin(stopped["alarm_id"]).source) == (
            "stop",
            "unaudited",
        )
        assert "Triton at" in stopped["reason"]


def test_a_webhook_from_the_settings_hears_of_a_pause_even_at_a_stop(tmp_path):
    with receiver(503) as server:
        hook = f'[webhooks.ops]\nurl = "{server.url}"\nsecret = "{SECRET}"'
        with Up(tmp_path, tables=policy() + hook, open_runs=1) as up:
            alarm = up.ready().gate(call("hooked"))["alarm_id"]
            # Another attempt is in the same partition, and so past the limit.
            assert up.gate(call("hooked", tool="ls", attempt=1))["action"] == "pause"
            up.stop()
    assert server.names() == [alarm, alarm]
    assert Webhook(SECRET).verify(server.posts[1].body, server.posts[1].headers)


def test_a_stop_answers_a_paused_call_that_is_waiting(tmp_path):
    with Up(tmp_path, tables=policy()) as up, ThreadPoolExecutor() as threads:
        alarm = up.ready().gate(call("waits"))["alarm_id"]
        waiting = threads.submit(
            up.gate, call("waits", step=1, tool="ls"), paused_by=alarm, wait=60
        )
        up.wait_for("steps", "default", 2)
        up.process.terminate()
        assert waiting.result(20)["action"] == "pause"
        assert up.process.wait(60) == 0


def test_the_live_pilot_tells_two_fleets_apart():
    fleets = json.loads(forewarn("demo", "--scenario", "pilot", "--json").stdout)["fleets"]
    advice = {name: report["advice"] for name, report in fleets.items()}
    assert advice == {"demo-stuck": "intervene", "demo-patient": "do-not-intervene"}
