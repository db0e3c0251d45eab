"""How far a fleet may be ahead of the workers while the gate is in use."""

import asyncio

import pytest

from forewarn.gateway import pacing
from forewarn.gateway.pacing import SLICE_EVENTS, SLICES_AHEAD, Pacer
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
    assert len(workers.receipts) == SLICES_AHEAD
    assert len(workers.sent) < (SLICES_AHEAD + 1) * SLICE_EVENTS
    await workers.post("quiet", count, size)
    workers.receipts[0]()
    await workers.post("noisy", count, size)


@run_async
async def test_a_large_request_goes_in_slices_and_at_its_deadline_whole(monkeypatch):
    monkeypatch.setattr(pacing, "REQUEST_SECONDS", 0.2)
    workers = Workers()
    posting = asyncio.create_task(workers.post("noisy", 10 * SLICE_EVENTS))
    await asyncio.sleep(0.05)
    assert len(workers.sent) == SLICES_AHEAD * SLICE_EVENTS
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
