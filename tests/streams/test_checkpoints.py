"""A rebuild from a checkpoint gives what the whole log gives."""

import random

import msgspec
import pytest

from forewarn.schemas.ids import alarm_id
from forewarn.schemas.tombstones import run_digest
from forewarn.streams.worker import checkpoints
from forewarn.streams.worker.carrying import carry
from forewarn.streams.worker.checkpoints import Log
from forewarn.streams.worker.timers import TIMER_KEY, Timer
from tests.support.auditors import obedient_bundle
from tests.support.runs import event
from tests.support.tenure import append, output, run_async, worker
from tests.support.topics import produce

PATIENCE = {"gap_bytes": 20_000}


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVING_BYTES", 1_000)
    monkeypatch.setattr(checkpoints, "_PIECE_BYTES", 200)


def state(partition):
    def of(run):
        orders = run.orders and (list(run.orders.pauses), run.orders.halt, run.orders.decided)
        live = not run.order.closed and run.prefix
        found = live and run.findings and {a: f[:3] for a, f in run.findings.by_id.items()}
        prefix = live and (run.prefix.state, run.prefix.open_alarm, run.prefix.truncated)
        return run.order, run.last, run.tags, orders, found, prefix

    return {key: of(run) for key, run in partition.runs.items()}


async def traffic(hands, name, alongside):
    """Runs that come, go and are forgotten, and share their records with `alongside`."""
    records = []
    for n, other in enumerate(alongside):
        own = [event("start", f"{name}{n}", task="x" * 4_000), event("end", f"{name}{n}", steps=0)]
        records.append((None, msgspec.json.encode([*own, other])))
    produce(hands.broker.servers, "t.steps", records, partition=0)
    await hands.take_all()
    runs = hands.tenure.partitions[0].runs
    over = [
        Timer(type="expire", run=key, mark=run.last)
        for key, run in runs.items()
        if key[1].startswith(name) or (key[0], key[1], key[2] + 1) in runs
    ]
    produce(hands.broker.servers, "t.steps", [(TIMER_KEY, msgspec.json.encode(over))], partition=0)
    await hands.take_all()


def long_lived(seed):
    chance, lives = random.Random(seed), []
    for name in ("paused", "stopped", "gapped", "heir", "closed"):
        steps = [event("step", name, step=n, result=0.9 if n == 2 else 0.1) for n in range(6)]
        life = [event("start", name, task=name, tags={"job": name}), *steps]
        alarm = alarm_id(steps[2], "obedient")
        if action := {"paused": "pause", "stopped": "stop"}.get(name):
            life.append(event("decision", name, alarm_id=alarm, action=action))
        elif name == "gapped":
            del life[2]
        elif name == "heir":
            life.append(event("start", name, attempt=1, from_step=2))
            life.append(event("step", name, attempt=1, step=2, result=0.2))
        else:
            life.append(event("end", name, steps=6))
        lives.append(life)
    while lives := [life for life in lives if life]:
        yield chance.choice(lives).pop(0)


@pytest.mark.parametrize("seed", range(2))
@run_async
async def test_runs_are_rebuilt_alike_from_checkpoint_to_checkpoint(broker, seed):
    events, written = list(long_lived(seed)), set()
    for at in range(0, len(events) + 14, 14):
        async with worker(broker, obedient_bundle(), **PATIENCE) as hands:
            partition = hands.tenure.partitions[0]
            if at:
                assert partition.checkpoint.id in written
                assert state(partition) == before  # noqa: F821
            copies = [events[0]] * 14
            await traffic(hands, f"brief{at}-", (events[at : at + 14] + copies)[:14])
            await carry(partition, hands.kit)
            written.add((await hands.commit()).checkpoint.id)
            before = state(partition)  # noqa: F841
    assert len(written) == 4

    async with worker(broker, bundle := obedient_bundle(), **PATIENCE) as hands:
        partition = hands.tenure.partitions[0]
        log = await Log.open(hands.kit, 0, partition.checkpoint)
        assert b"brief" not in b"".join([r.value async for r in log.steps(0, partition.position)])
        assert [run.key[1] for run in partition.paused] == ["paused"]
        append(broker, event("start", "heir", attempt=2, from_step=3))
        append(broker, event("step", "heir", attempt=2, step=3))
        await hands.take_all()
    assert bundle.auditor.scored == [("heir", 3, ["", 0, 1, 2])]


@run_async
async def test_a_lost_checkpoint_costs_only_reading(broker, monkeypatch):
    async with worker(broker, obedient_bundle()) as hands:
        await traffic(hands, "brief", list(long_lived(0)))
        monkeypatch.setattr(checkpoints.Checkpoint, "pieces", lambda _: [b"damaged"])
        await carry(hands.tenure.partitions[0], hands.kit)
        assert (await hands.commit()).checkpoint
        before = state(hands.tenure.partitions[0])
    async with worker(broker, obedient_bundle()) as hands:
        assert hands.tenure.partitions[0].checkpoint is None
        assert state(hands.tenure.partitions[0]) == before


@run_async
async def test_an_erased_run_keeps_its_pause_and_none_of_its_text(broker):
    step = event("step", step=0, result=0.9, message="private")
    pause = event("decision", alarm_id=alarm_id(step, "obedient"), action="pause", reason="private")
    erased = {}
    async with worker(broker, obedient_bundle(), erased=erased) as hands:
        await traffic(hands, "brief", [event("start", task="private"), step, pause])
        partition = hands.tenure.partitions[0]
        assert "private" in repr(state(partition))
        erased[run_digest("default", "r")] = (await hands.records())[-1].timestamp
        partition.forget_erased()
        assert "private" not in repr(state(partition))
        await carry(partition, hands.kit)
        assert "private" not in repr(
            (await Log.open(hands.kit, 0, partition.checkpoint)).checkpoint
        )
    # With no commit, the next worker goes through the whole log again.
    async with worker(broker, bundle := obedient_bundle(), erased=erased) as hands:
        append(broker, event("step", step=1))
        await hands.take_all()
        assert [run.key[1] for run in hands.tenure.partitions[0].paused] == ["r"]
    assert bundle.auditor.scored == [("r", 1, [""])]
    assert len(output(broker, "alarms")) == 1
