import asyncio
import contextlib
from collections import Counter

import pytest

from forewarn.serving.engines.interface import ModelError, Unavailable
from forewarn.serving.remote import pool as pools
from forewarn.serving.remote import replica
from forewarn.serving.remote.limiter import Limiter
from forewarn.serving.remote.pool import Pool, Route


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(replica, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(pools, "_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(pools, "GRACE_SECONDS", 0.3)


class Fake:
    def __init__(self, name):
        self.name, self.asked, self.at_once, self.most = name, [], 0, 0
        self.fault, self.seconds, self.pings = None, 0, True

    async def run(self, question, _seconds):
        self.asked.append(question)
        self.at_once += question != "trial"
        self.most = max(self.most, self.at_once)
        try:
            await asyncio.sleep(self.seconds)
        finally:
            self.at_once -= question != "trial"
        if self.fault:
            raise self.fault
        return self.name

    async def ping(self):
        if not self.pings:
            raise Unavailable(f"{self.name} is gone")

    async def close(self):
        pass


def with_pool(job, names="a", requests=64, seconds=5):
    async def run():
        servers = [Fake(name) for name in names]
        pool = Pool(servers, "trial", requests=requests, seconds=seconds)
        async with pool.watching(), asyncio.timeout(30):
            return await job(pool, *servers)

    return asyncio.run(run())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def test_runs_spread_stay_and_move_only_with_their_replica():
    async def job(pool, a, b, c):
        routes = [Route(f"run-{n}") for n in range(90)]

        async def homes():
            return [await pool.run("step", route) for route in routes]

        first = await homes()
        assert min(Counter(first).values()) > 15 and await homes() == first
        b.fault = Unavailable("down")
        moved = await homes()
        assert all(
            new == old != "b" or old == "b" != new for old, new in zip(first, moved, strict=True)
        )
        b.fault = None
        await until(lambda: b.asked[-1] == "trial")
        await asyncio.sleep(0.05)
        assert await homes() == moved, "their prefixes are no longer on b"
        assert [await pool.run("step", Route(route.key)) for route in routes] == first
        return first

    assert with_pool(job, "abc") == with_pool(job, "abc")


def test_the_breaker_opens_spares_the_server_and_closes_by_itself():
    async def job(pool, server):
        server.fault = Unavailable("broken")
        for number in range(50):
            with pytest.raises(Unavailable, match="broken"):
                await pool.run("step", Route(str(number)))
        assert server.asked.count("step") <= 7 and pool.outage == "broken"
        server.fault = None
        await until(lambda: pool.outage is None)
        assert await pool.run("step", Route()) == "a"

    with_pool(job)


def failing_on(server, bad):
    run = server.run

    async def picky(question, seconds):
        if question in bad:
            raise Unavailable("out of memory")
        return await run(question, seconds)

    server.run = picky


def test_one_run_that_the_server_cannot_bear_shuts_out_no_other(monkeypatch):
    monkeypatch.setattr(pools, "GRACE_SECONDS", 0)

    async def job(pool, server):
        failing_on(server, ["bad"])
        for _ in range(5):
            await asyncio.gather(
                *(pool.run("bad", Route("c")) for _ in "12"), return_exceptions=True
            )
            assert await pool.run("good", Route("d")) == "a"

    with_pool(job)


def test_a_server_that_passes_its_trial_and_fails_all_else_is_an_outage_for_a_while():
    async def job(pool, server):
        failing_on(server, ["step"])
        await asyncio.gather(*(pool.run("step", Route(k)) for k in "abcd"), return_exceptions=True)
        await asyncio.sleep(0.1)
        assert server.asked.count("trial") > 1 and pool.outage == "out of memory"
        await until(lambda: pool.outage is None)

    with_pool(job, seconds=0.5)


def test_a_blip_costs_no_backlog(monkeypatch):
    monkeypatch.setattr(pools, "GRACE_SECONDS", 5)

    async def job(pool, server):
        server.fault = Unavailable("blip")
        asyncio.get_running_loop().call_later(0.1, setattr, server, "fault", None)
        asked = (pool.run("step", Route(str(n))) for n in range(300))
        assert (await asyncio.gather(*asked, return_exceptions=True)).count("a") >= 296

    with_pool(job)


def test_an_outage_shows_with_no_traffic():
    async def job(pool, a, b):
        a.pings = False
        await asyncio.sleep(0.1)
        assert pool.outage is None
        b.pings = False
        await until(lambda: pool.outage == "a is gone")
        b.pings = True
        await until(lambda: pool.outage is None)

    with_pool(job, "ab")


@pytest.mark.timeout(10)
def test_it_closes_although_a_ping_swallows_its_cancellation():
    async def job(_, server):
        pinged = asyncio.Event()

        async def ping():
            if not pinged.is_set():
                pinged.set()
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(60)

        server.ping = ping
        return await pinged.wait()

    assert with_pool(job)


def test_a_refused_request_is_not_repeated_and_opens_nothing():
    async def job(pool, server):
        server.fault = ModelError("too long")
        for _ in range(5):
            with pytest.raises(ModelError):
                await pool.run("step", Route())
        assert server.asked.count("step") == 5 and pool.outage is None

    with_pool(job)


def test_a_replica_that_hangs_leaves_time_for_another():
    async def job(pool, a, b):
        a.seconds = 60
        assert await pool.run("step", Route(last="a")) == "b"
        b.seconds = 60
        with pytest.raises(Unavailable, match="no answer within"):
            await pool.run("step", Route())
        assert a.at_once == b.at_once == 0

    with_pool(job, "ab", seconds=0.6)


def test_requests_in_flight_are_bounded_and_a_backlog_is_not_lost():
    async def job(pool, server):
        server.seconds = 0.02
        assert await asyncio.gather(*(pool.run(n, Route()) for n in range(600))) == ["a"] * 600
        assert server.most == 8

    with_pool(job, requests=8, seconds=1)  # the backlog takes longer than the deadline


def test_the_limit_follows_the_time_that_answers_take():
    async def job():
        limiter, inside, seen = Limiter(16, deadline=10), [], []

        async def request(seconds):
            async with limiter.slot():
                inside.append(seconds)
                await asyncio.sleep(0)
                seen.append(len(inside))
                limiter.answered(seconds)
                inside.pop()

        for seconds, most in ((1, 16), (4, 16), (6, 2), (4, 2), (1, 16)):
            await asyncio.gather(*(request(seconds) for _ in range(200)))
            assert limiter.allowed == most == max(seen[-40:])

    asyncio.run(job())
