"""The rules by which fleets share a gateway, on a clock that the test moves."""

import contextlib
from collections import Counter

import pytest

from forewarn.gateway import throttle
from forewarn.gateway.throttle import MODEST_RATE, Throttle, Throttled
from forewarn.serving.policy.policy import Policies, Policy


class Bench:
    def __init__(self, rate=None):
        self.now = self.lag = 0.0
        self.policies = Policies()
        self.throttle = Throttle(self.policies, rate, lambda: self.lag / 100_000, lambda: self.now)

    def offer(self, rates, seconds, drain=float("inf")):
        """Ten requests a second from each fleet. Returns the events a second that were taken."""
        taken = Counter()
        for _ in range(10 * seconds):
            self.now += 0.1
            self.lag = max(0, self.lag - drain / 10)
            for fleet, rate in rates.items():
                with contextlib.suppress(Throttled):
                    self.throttle.admit({fleet: rate // 10}, 1)()
                    taken[fleet] += rate // 10
                    self.lag += rate // 10
        return {fleet: taken[fleet] / seconds for fleet in rates}


def test_each_fleet_has_its_own_limit_and_an_edit_counts_at_once():
    bench, rates = Bench(100), {"noisy": 1_000, "quiet": 90}
    assert bench.offer(rates, 100) == {"noisy": pytest.approx(102, abs=1), "quiet": 90}
    bench.throttle.admit({"noisy": 1}, 1, "gate")
    bench.policies.fleets = {"noisy": Policy(events_per_second=2_000)}
    assert bench.offer(rates, 10) == rates


def test_a_request_above_the_burst_passes_and_is_paid_for():
    bench = Bench(10)
    bench.throttle.admit({"big": 1_005}, 1)()
    for _ in range(3):  # a refusal charges neither fleet
        with pytest.raises(Throttled, match="'big' is over its limit of 10") as refusal:
            bench.throttle.admit({"small": 50, "big": 1}, 1)
    bench.throttle.admit({"small": 1}, 1)()
    assert bench.offer({"big": 10}, refusal.value.seconds - 1) == {"big": 0}
    bench.now += 1
    bench.throttle.admit({"big": 1_005}, 1)


def test_a_backlog_slows_the_loudest_to_what_the_workers_manage():
    bench, rates = Bench(), {"noisy": 50_000, "busy": 2_000, "quiet": 50}
    taken = bench.offer(rates, 300, drain=10_000)
    assert (taken["busy"], taken["quiet"]) == (2_000, 50)
    assert taken["noisy"] == pytest.approx(8_000, rel=0.15) and bench.lag < 400_000
    bench.offer(rates, 5)
    assert bench.offer(rates, 5) == rates


def test_with_no_worker_a_modest_fleet_goes_on():
    bench, rates = Bench(), {"noisy": 5_000, "modest": 90}
    bench.lag = 10**6
    assert bench.offer(rates, 30, drain=0)["modest"] == 90
    assert bench.offer(rates, 100, drain=0) == pytest.approx(
        {"noisy": MODEST_RATE, "modest": 90}, 0.1
    )


@pytest.mark.parametrize(
    ("size", "calls", "room"), [(2**20, 0, throttle.WAITING_BYTES // 2**20), (1, 1, 19_000)]
)
def test_a_fleet_leaves_others_as_much_room_as_it_holds(size, calls, room):
    shared = Throttle()

    def fill(fleet):
        held = []
        with pytest.raises(Throttled, match="has its share"):
            for _ in range(room):
                held.append(shared.admit({fleet: 1}, size, "gate", calls=calls))
        return held

    noisy, second = fill("noisy"), fill("second")
    assert (len(noisy), len(second)) == (room // 2, room // 4)
    for release in noisy + second:
        release()
    assert len(fill("noisy")) == room // 2


def test_endless_names_take_bounded_memory_and_gain_nothing(monkeypatch):
    monkeypatch.setattr(throttle, "ACCOUNTS", 10)
    bench = Bench(10)
    assert sum(bench.offer({f"f{n}": 10 for n in range(1_000)}, 1).values()) < 150
    assert len(bench.throttle._accounts) == 11
    bench.offer({"last": 10}, 10)
    assert len(bench.throttle._accounts) == 1
