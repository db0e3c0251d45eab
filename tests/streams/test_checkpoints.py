"""What a checkpoint spares a rebuild, and what it must not hold."""

import asyncio

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.ids import alarm_id
from forewarn.schemas.tombstones import run_digest
from forewarn.serving.bundle import Bundle
from forewarn.serving.manifest import Calibration, Scope
from forewarn.serving.policy.policy import Policy
from forewarn.serving.rules import FRESH, ScoreHistory
from forewarn.streams.worker.recovery import checkpoint, parts
from tests.support import spans
from tests.support.auditors import Obedient, manifest
from tests.support.memory import Worker, in_memory
from tests.support.runs import event
from tests.support.worker import run_async

LONG = [event("start", task="t"), event("step", step=0), event("step", step=1, result=0.9)]
PAUSE = event("decision", alarm_id=alarm_id(LONG[-1], "obedient"), action="pause")


async def traffic(w, name, count=20):
    for run in (f"{name}{n}" for n in range(count)):
        await w.send(event("start", run), event("step", run, step=0), event("end", run, steps=1))


def needed(w):
    """All that the last commit points to, decrypted."""
    return b"".join(
        parts._opened(record.value, number, part)
        for part in w.partition.bookmark.parts.values()
        for number, record in enumerate(
            r for r in w.kafka.topics["t.checkpoints"] if r.key == part.name.encode()
        )
    )


@run_async
async def test_a_rebuild_reads_no_closed_run_and_still_knows_their_copies(monkeypatch):
    monkeypatch.setattr(parts, "_RECORD_BYTES", 200)
    async with in_memory() as w:
        await w.send(*LONG, PAUSE)
        for turn in range(33):
            await traffic(w, f"brief{turn}-")
            await w.checkpoint()
        assert len(w.partition.bookmark.parts) <= 2 + 5
        before, w.kafka.read_count = len(w.output("verdicts")), 0
        await w.restart()
        for turn in range(33):
            await traffic(w, f"brief{turn}-")
        assert (w.kafka.read_count, len(w.output("verdicts"))) == (0, before)
        assert await w.gate(event("step", step=2)) == "pause"
        assert w.bundle.auditor.scored[-1] == ("r", 2, ["t", 0, 1])


@run_async
async def test_a_lost_checkpoint_costs_only_reading(caplog):
    async with in_memory() as w:
        await w.send(*LONG, PAUSE)
        await w.checkpoint()
        w.kafka.topics["t.checkpoints"][-1] = None
        await w.restart()
        assert await w.gate(event("step", step=2)) == "pause"
        assert "without its checkpoint" in caplog.text


@run_async
async def test_one_that_is_cut_while_the_auditor_works_has_that_work():
    async with in_memory() as w:
        w.append(event("start"), event("step", step=0, result="hang"), LONG[-1])
        await w.read()
        writing = asyncio.create_task(w.checkpoint())
        await asyncio.sleep(0.05)
        w.append(event("step", step=2))
        await w.read()
        w.bundle.auditor.released.set()
        await writing
        assert (w.partition.bookmark.steps, w.kafka.commit[0]) == (1, 2)
        await w.restart()
        assert await w.gate(event("step", step=3)) is None, "its alarm waits for a decision"
        assert w.bundle.auditor.scored[-1] == ("r", 3, ["", 0, 1, 2])


@run_async
async def test_a_new_attempt_takes_over_from_a_closed_one_and_from_the_one_before():
    async with in_memory() as w:
        await w.send(*LONG, event("end", steps=2))
        await w.checkpoint()
        await w.send(event("start", attempt=1, from_step=1), event("step", attempt=1, step=1))
        await w.checkpoint()
        w.kafka.topics["t.steps"][:] = [None] * len(w.kafka.topics["t.steps"])
        await w.restart()
        await w.send(event("start", attempt=2, from_step=2), event("step", attempt=2, step=2))
        assert w.bundle.auditor.scored[-1] == ("r", 2, ["t", 0, 1])
        assert not any(incomplete for (incomplete,) in w.output("verdicts", "incomplete"))


@run_async
async def test_an_erased_run_keeps_its_pause_and_none_of_its_text():
    secret, erased = {"message": "private", "result": 0.9, "tool": "private"}, {}
    async with in_memory(erased=erased) as w:
        for run in ("r", "closed"):
            await w.send(event("start", run, task="private"), event("step", run, step=0, **secret))
        await w.send(event("step", step=2, **secret), event("end", "closed", steps=1))
        alarm = alarm_id(event("step", step=0), "obedient")
        await w.send(event("decision", alarm_id=alarm, action="pause", reason="private"))
        for key, value in spans.records(spans.tool(1, "c", "private", "private")):
            w.kafka.send("t.steps", key, value)
        await w.send()
        await w.checkpoint()
        before = w.kafka.commit
        assert needed(w).count(b"private") > 8
        erased |= {run_digest("default", run): w.kafka.now for run in ("r", "closed", spans.TRACE)}
        assert w.checkpoints.is_due()
        await w.checkpoint()
        assert b"private" not in needed(w)
        w.kafka.now += 1
        for commit in (w.kafka.commit, before, (-1, "")):
            w.kafka.commit = commit
            await w.restart()
            await w.send()
            reply = await w.ask(event("step", step=len(w.output("replies")) + 5, phase="pending"))
            assert reply.answer.action == "pause" and b"private" not in msgspec.json.encode(reply)
            assert w.bundle.auditor.scored[-1][2] == [""]
        assert len(w.output("alarms")) == 2


@run_async
async def test_a_rebuilt_prefix_has_its_scores_and_under_another_bundle_no_promise():
    promise = Calibration(promise="confident", far=0.05, scopes=(Scope("default"),))
    described = manifest(promise, rule=ScoreHistory(1, (0.0,) * 20, 9))
    async with in_memory(bundle=Bundle("b1", described, Obedient())) as w:
        scores = enumerate([0.2, "refuse", 0.6, 0.1])
        await w.send(event("start"), *(event("step", step=n, result=s) for n, s in scores))
        await w.commit()
        other = Worker(bundle=Bundle("b2", described, Obedient()), kafka=w.kafka)
        other.context.router.cache.obtain = lost
        for worker, calibrated in ((w, True), (other, False)):
            prefix = (await worker.restart()).partition.runs.live["default/r"].audited[0].prefix
            assert prefix.trail == FRESH.after(0.2).after(0.6).after(0.1)
            assert prefix.calibrated is calibrated


async def lost(_):
    raise ForewarnError("the store has no such bundle")


@run_async
async def test_an_old_layer_does_not_make_the_broker_keep_every_checkpoint_since(monkeypatch):
    monkeypatch.setattr(checkpoint, "LOG_BYTES", 1_000)
    async with in_memory() as w:
        await traffic(w, "brief")
        await w.send(event("start", task="x" * 5_000))
        for _ in range(50):
            await w.checkpoint()
        oldest = min(part.first for part in w.partition.bookmark.parts.values())
        assert sum(len(r.value) for r in w.kafka.topics["t.checkpoints"][oldest:]) < 6 * len(
            needed(w)
        )


@run_async
async def test_a_rebuild_gives_a_forgotten_run_s_namesake_its_own_alarm():
    async with in_memory({"default": Policy("enforce")}, closed_seconds=1) as w:
        await w.send(event("start"), event("step", step=0, phase="pending"), event("end", steps=0))
        for _ in range(3):
            await w.wait(2)
        call = event("step", step=0, tool="drop", result=0.9)
        assert await w.gate(event("start", task="another"), call) is None
        await w.commit()
        assert await (await w.restart()).gate(call) is None


@run_async
async def test_a_call_that_format_1_withheld_is_still_held():
    calls = [event("step", step=n, phase="pending", result=0.9) for n in range(2)]
    answer = {"alarm_id": alarm_id(calls[0], "obedient")}
    async with in_memory({"default": Policy("enforce")}) as w:
        await w.send(event("start"), *calls, event("decision", action="pause", **answer))
        await w.commit()
        verdicts, old = w.kafka.topics["t.verdicts"], w.output("verdicts")[1] | {"raised": []}
        verdicts[1] = verdicts[1]._replace(value=msgspec.json.encode(old))
        await (await w.restart()).send(event("decision", action="resume", **answer))
        assert await w.gate(calls[1]) is None and w.output("alarms", "step") == [(0,), (1,)]
