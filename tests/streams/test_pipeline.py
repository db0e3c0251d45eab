"""A worker's partition on a real broker, fed by hand where Faust would feed it."""

import asyncio

import msgspec

from forewarn.schemas.ids import alarm_id
from forewarn.streams.asks import HEADER, Ask
from forewarn.streams.worker import pipeline
from forewarn.streams.worker.recovery import checkpoint
from tests.support.auditors import obedient_bundle
from tests.support.runs import event
from tests.support.topics import producer, read_topic
from tests.support.worker import append, output, run_async, until, worker


def asking(broker, item, ask):
    client, headers = producer(broker.servers), [(HEADER, msgspec.json.encode(ask))]
    client.produce("t.steps", msgspec.json.encode(item), partition=0, headers=headers)
    assert client.flush(30) == 0


@run_async
async def test_a_slow_run_delays_no_other_and_holds_the_commit(broker):
    append(broker, event("start", "slow"), event("start", "quick"))
    async with worker(broker, bundle := obedient_bundle(batch_size=1)) as hands:
        append(broker, event("step", "slow", step=0, result="hang"), event("step", "slow", step=1))
        append(broker, *(event("step", "quick", step=n) for n in range(3)))
        await hands.fetch()
        await until(lambda: len(output(broker, "verdicts")) == 3)
        assert {verdict["run_id"] for verdict in output(broker, "verdicts")} == {"quick"}
        assert (await hands.commit())[0] == 2
        bundle.auditor.released.set()
        await hands.take_all()
        assert (await hands.commit())[0] == 7
        assert [v["step"] for v in output(broker, "verdicts") if v["run_id"] == "slow"] == [0, 1]


@run_async
async def test_nothing_is_committed_before_its_verdict_is_delivered(broker):
    append(broker, event("start"), event("step", step=0))
    async with worker(broker, bundle := obedient_bundle()) as hands:
        hands.context.producer.poll = lambda: None  # the broker's answers go unheard
        await hands.fetch()
        await until(lambda: bundle.auditor.scored)
        committing = asyncio.create_task(hands.commit())
        await asyncio.sleep(0.3)
        assert (await hands.scanner.committed("t.steps", 0))[0] < 0
        del hands.context.producer.poll
        assert (await committing)[0] == 2


@run_async
async def test_fetches_that_are_skipped_or_repeated_are_taken_once_in_order(broker):
    append(broker, event("start"), *(event("step", step=n) for n in range(5)))
    async with worker(broker, bundle := obedient_bundle()) as hands:
        hands.cursors[0] = 6
        await hands.fetch(start=4)
        assert (hands.cursors, bundle.auditor.scored) == ({0: 0}, [])
        await hands.take_all()
        await hands.take_all()
    assert [step for _, step, _ in bundle.auditor.scored] == [0, 1, 2, 3, 4]


@run_async
async def test_a_rebuild_restores_runs_from_a_checkpoint_and_the_log(broker, monkeypatch):
    monkeypatch.setattr(checkpoint, "LOG_BYTES", 1)
    rising = [event("step", "rising", step=n, agent=f"a{n}", result=n * 0.4) for n in range(2)]
    append(broker, event("start", "rising", task="the task"), rising[0], event("start", "alarmed"))
    append(broker, event("start", "closed", tags={"job": "j"}), event("end", "closed", steps=0))
    append(broker, event("start", "held"), event("step", "held", step=1))
    async with worker(broker, obedient_bundle()) as hands:
        await hands.take_all()
        await until(lambda: hands.partition.bookmark.steps == 7)
        monkeypatch.setattr(checkpoint, "LOG_BYTES", 10**9)
        append(broker, rising[1], event("step", "alarmed", step=0, result=0.9))
        await hands.take_all()
        offset, bookmark = await hands.commit()
        assert (offset, bookmark.steps) == (9, 7)

    async with worker(broker, bundle := obedient_bundle()) as hands:
        append(
            broker,
            event("step", "rising", step=2, result=0.6),
            event("step", "alarmed", step=1, result=0.9),
            event("step", "held", step=0),
            event("decision", "closed", alarm_id=alarm_id(event("step", "closed", step=0), "x")),
        )
        await hands.take_all()
    assert sorted(bundle.auditor.scored) == [
        ("alarmed", 1, ["", 0]),
        ("held", 0, [""]),
        ("held", 1, ["", 0]),
        ("rising", 2, ["the task", 0, 1]),
    ]
    alarms = [(a["run_id"], a["blamed_step"], a["agent"]) for a in output(broker, "alarms")]
    assert alarms == [("alarmed", 0, None), ("rising", 1, "a1")]
    assert [i["tags"] for i in output(broker, "interventions")] == [{"job": "j"}]


@run_async
async def test_a_kept_partition_answers_through_a_rebalance_and_is_not_rebuilt(broker):
    append(broker, event("start"))
    async with worker(broker, obedient_bundle()) as hands:
        await hands.take_all()
        before = hands.partition
        await hands.assignment.revoke(1)
        asking(broker, event("step", step=0, phase="pending"), Ask("a", 0, 10))
        await until(lambda: output(broker, "replies"))
        await hands.assign(0)
        assert hands.partition is before and hands.cursors == {0: 2}

        # It is another matter if some other worker has had it meanwhile.
        await hands.assignment.revoke(1)
        async with worker(broker, obedient_bundle()) as other:
            await other.commit()
        await hands.assign(0)
        assert hands.partition is not before


@run_async
async def test_a_receipt_waits_until_its_fleet_has_room_and_no_other_does(broker, monkeypatch):
    monkeypatch.setattr(pipeline, "FLEET_BYTES", 100)
    append(broker, event("start", fleet="slow"), event("step", fleet="slow", step=0, result="hang"))
    for fleet in ("slow", "quick"):
        asking(broker, event("start", "more", fleet=fleet), Ask(fleet, 0, 60, fleet=fleet))

    def receipts():
        return [key for key, _ in read_topic(broker.servers, "t.replies")]

    async with worker(broker, bundle := obedient_bundle()) as hands:
        await hands.fetch()
        await until(receipts)
        await asyncio.sleep(0.1)
        assert receipts() == [b"quick"]
        bundle.auditor.released.set()
        await until(lambda: receipts() == [b"quick", b"slow"])
