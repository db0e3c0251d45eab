"""How far a fleet may be ahead of the workers while the gate is in use."""

import asyncio

import pytest

from forewarn.gateway import pacing
from forewarn.gateway.pacing import SLICE_EVENTS, Pacer
from forewarn.gateway.throttle import Throttle, Throttled
from forewarn.serving.policy.policy import Policies, Policy
from tests.support.worker import run_async


class Workers:
    def __init__(self, mode="enforce", alive=True):
        self.sent, self.receipts = [], []
        self.throttle = Throttle(Policies({"guarded": Policy(mode)}))
        self._pacer = Pacer(self, self.throttle, lambda: alive)

    def receipt(self, _fleet, received):
        self.receipts.append(received)
        return "an ask"

    async def post(self, fleet, count, size=0):
        async def send(items, _ask):
            self.sent += items

        await self._pacer.publish(range(count), {fleet: count}, size, send)


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(pacing, "WAIT_SECONDS", 0.02)


@pytest.mark.parametrize(("count", "size"), [(SLICE_EVENTS, 0), (1, 400_000), (10, 0)])
@run_async
async def test_a_fleet_that_gets_no_receipts_is_refused_and_no_other_is(count, size):
    workers = Workers()
    with pytest.raises(Throttled, match="'noisy' is sending faster"):
        for _ in range(1_000):
            await workers.post("noisy", count, size)
    assert len(workers.receipts) == 1
    assert len(workers.sent) < 2 * SLICE_EVENTS
    await workers.post("quiet", count, size)
    workers.receipts[0]()
    await asyncio.sleep(pacing.LONGEST_REST_SECONDS)
    await workers.post("noisy", count, size)


@run_async
async def test_a_large_request_goes_in_slices_and_at_its_deadline_whole(monkeypatch):
    monkeypatch.setattr(pacing, "REQUEST_SECONDS", 0.2)
    workers = Workers()
    posting = asyncio.create_task(workers.post("noisy", 10 * SLICE_EVENTS))
    await asyncio.sleep(0.05)
    assert len(workers.sent) == SLICE_EVENTS
    await posting
    assert workers.sent == list(range(10 * SLICE_EVENTS))


@run_async
async def test_nothing_is_held_back_without_workers_or_until_the_gate_is_used():
    for workers in (Workers(alive=False), Workers("shadow")):
        await workers.post("noisy", 100 * SLICE_EVENTS)
        assert not workers.receipts
    workers.throttle.admit({"other": 1}, 1, "gate", calls=1)
    await workers.post("noisy", SLICE_EVENTS)
    assert workers.receipts


@run_async
async def test_after_a_late_receipt_a_fleet_rests(monkeypatch):
    monkeypatch.setattr(pacing, "PROMPT_SECONDS", -60)
    monkeypatch.setattr(pacing, "LONGEST_REST_SECONDS", 60)
    workers = Workers()
    await workers.post("noisy", SLICE_EVENTS)
    workers.receipts[0]()
    with pytest.raises(Throttled):
        await workers.post("noisy", SLICE_EVENTS)


@run_async
async def test_small_requests_that_waited_together_share_the_next_slice(monkeypatch):
    monkeypatch.setattr(pacing, "WAIT_SECONDS", 5)
    workers = Workers()
    await workers.post("noisy", SLICE_EVENTS)
    await workers.post("noisy", SLICE_EVENTS - 1)
    waiting = asyncio.gather(*(workers.post("noisy", 1) for _ in range(50)))
    await asyncio.sleep(0.01)
    workers.receipts[0]()
    while len(workers.receipts) < 2:
        await asyncio.sleep(0.01)
    workers.receipts[1]()
    await waiting
    assert (len(workers.receipts), len(workers.sent)) == (2, 2 * SLICE_EVENTS + 49)
