"""What must outlast `forewarn up` itself, on both brokers."""

import contextlib
import hashlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from forewarn_sdk import Forewarn, RunStopped
from infra.kafka.local import free_port
from tests.support import spans
from tests.support.processes import Up, eventually, forewarn, fresh_prefix
from tests.support.topics import read_topic

POLICY = """
[fleets.default]
mode = "enforce"
action = "pause"
max_per_minute = 2

[[fleets.default.rules]]
name = "key-read"
when = 'tool == "read_file" && result.contains("PRIVATE KEY")'
"""
GUESS = {"tool": "cancel", "arguments": {"order_id": "A12345"}}


class Site:
    """One `forewarn up` after another, at one address."""

    def __init__(self, stack, folder, **settings):
        self._start = lambda: stack.enter_context(Up(folder, *flags, tables=POLICY, **settings))
        flags = ("--port", str(free_port()))
        self.up = self._start().ready()

    def restart(self, blow):
        self.up.process.send_signal(blow)
        assert self.up.process.wait(60) == (0 if blow == signal.SIGTERM else -blow)
        self.up = self._start().ready()

    def pause_of(self, run_id):
        where = f"run_id = '{run_id}' AND action = 'pause' AND state = 'enforced'"
        found = eventually(lambda: self.up.rows(f"SELECT * FROM interventions WHERE {where}"))
        return found[0]["alarm_id"]


def step(run_id, number, **fields):
    return {"type": "step", "run_id": run_id, "step": number, **fields}


@pytest.mark.parametrize("broker", ["embedded", "apache-kafka"])
def test_a_real_agent_s_pause_and_stop_outlast_a_clean_stop_and_a_kill(broker, request, tmp_path):
    kafka = request.getfixturevalue("kafka") if broker == "apache-kafka" else None
    with contextlib.ExitStack() as stack:
        threads, mailed = stack.enter_context(ThreadPoolExecutor()), []
        site = Site(stack, tmp_path, kafka=kafka, topic_prefix=fresh_prefix(), span_seconds=1)
        client = stack.enter_context(Forewarn(site.up.url))

        def mail(run):
            with run.gate("send_mail", {"to": "a@example.com"}):
                mailed.append(run.id)

        def guesses(run_id):
            start = {"type": "start", "run_id": run_id, "task": "Cancel my order"}
            return site.up.gate([start, step(run_id, 0), step(run_id, 1), step(run_id, 2, **GUESS)])

        held = client.run(run_id="held")
        held.step("read_file", {"path": "id_rsa"}, result="-----BEGIN PRIVATE KEY-----")
        waiting = threads.submit(mail, held)
        stack.callback(held.end)
        alarm = site.pause_of("held")
        assert [guesses(f"capped-{n}")["action"] for n in range(3)] == [
            "pause",
            "pause",
            "continue",
        ]

        for turn, blow in enumerate((signal.SIGTERM, signal.SIGKILL)):
            mail(stopped := client.run(run_id=f"stopped-{turn}"))
            reply = site.up.post(f"/v1/runs/{stopped.id}/stop", {"by": "ada", "reason": "enough"})
            assert reply.status_code == 200, reply.text
            call = spans.tool(2, "c", turn, "paid", trace=f"{turn + 1:032x}")
            session = spans.traces(call, resource={"forewarn.run_id": "session"})
            headers = {"Content-Type": "application/json"}
            assert site.up.post("/v1/traces", session, headers=headers).status_code == 200
            site.up.send([{"type": "start", "run_id": f"last-{turn}"}, step(f"last-{turn}", 0)])

            restarting = threads.submit(site.restart, blow)
            eventually(lambda: not site.up.is_healthy())
            with pytest.raises(RunStopped, match="ada says: enough"):
                mail(stopped)  # it waits the restart out
            restarting.result()
            assert site.up.gate(step("held", 7))["alarm_id"] == alarm and not waiting.done()
            if not turn:
                assert guesses("capped-3")["action"] == "continue", "the cap began again"

        assert mailed == ["stopped-0", "stopped-1"]
        assert site.up.decide(alarm, "resume").status_code == 200
        waiting.result(30)
        assert mailed[2:] == ["held"]
        forewarn("decide", "--run", "held", "stop", "--url", site.up.url)
        with pytest.raises(RunStopped):
            mail(held)
        expected = [("last-0", 0), ("last-1", 0), ("session", 0), ("session", 1)]
        for view in ("steps", "verdicts"):
            sql = (
                f"SELECT run_id, step FROM {view} WHERE match(run_id, 'last|session') ORDER BY ALL"
            )
            eventually(lambda sql=sql: [tuple(r.values()) for r in site.up.rows(sql)] == expected)


def test_erasure_reaches_the_embedded_broker_s_files_with_and_without_a_running_system(tmp_path):
    def marker(name):
        """It shares nothing with the others, or compression would hide it."""
        return hashlib.sha256(name.encode()).hexdigest()[:16]

    def traces_of(name):
        files = (tmp_path / "forewarn-data/broker").iterdir()
        return any(marker(name).encode() in file.read_bytes() for file in files)

    def send(up, name):
        text = marker(name)
        start = {"type": "start", "run_id": name, "subject": name, "task": text}
        read = step(name, 0, tool="read_file", arguments=text, result="PRIVATE KEY")
        assert up.gate([start, read, step(name, 1, message=text)])["action"] == "pause"

    def on_topics(up, name):
        names = "steps verdicts alarms interventions replies checkpoints"
        records = [read_topic(up.kafka, f"forewarn.{topic}") for topic in names.split()]
        return marker(name) in repr(records)

    with Up(tmp_path, tables=POLICY) as up:
        up.ready()
        for name in ("zelda", "yuri", "xena"):
            send(up, name)
        up.wait_for("interventions", "default", 3)
        assert traces_of("zelda") and on_topics(up, "zelda")
        forewarn("erase", "--subject", "zelda", "--url", up.url)
        eventually(lambda: not traces_of("zelda"))
        # The others' text is now in encrypted checkpoints alone, which the last answers show.
        up.gate(step("yuri", 2, message=marker("yuri")))
        assert not on_topics(up, "zelda") and on_topics(up, "yuri")
        up.stop()
    assert traces_of("yuri")
    assert json.loads(forewarn("erase", "--subject", "yuri", "--json", cwd=tmp_path).stdout)["runs"]
    assert not traces_of("yuri")
    with Up(tmp_path, tables=POLICY) as up:
        up.ready()
        assert not on_topics(up, "yuri")
        answers = {name: up.gate(step(name, 3)) for name in ("zelda", "yuri", "xena")}
        assert {answer["action"] for answer in answers.values()} == {"pause"}
        assert [name for name, a in answers.items() if marker(name) in a["reason"]] == ["xena"]
