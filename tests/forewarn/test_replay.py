"""`forewarn replay` against a history that has runs under the file's ids."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from forewarn.client import connected
from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.replay.follower import Follower
from forewarn.replay.results import read_tallies
from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.schemas.runs import Run
from forewarn.serving.store import BundleStore
from forewarn.streams.conflicts import Conflicts
from forewarn.streams.kafka.record import Record
from tests.support.runs import event
from tests.support.site import alarm, answer, issue, serving, verdict, write


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        History.in_folder(folder) as history,
        serving(history, BundleStore(folder / "b")) as served,
    ):
        yield served


def run(name, task, *messages):
    steps = [event("step", name, step=n, message=text) for n, text in enumerate(messages)]
    return Run(event("start", name, task=task), steps)


def record(history, whole, mask=NO_MASK):
    conflicts, batch, now = Conflicts(history), Batch(), datetime.now(UTC)
    conflicts.recall([whole.key])
    for item in whole.masked(mask).events():
        conflicts.add_event(batch, item, Record("steps", 0, 0, b"", b"", now.timestamp()))
    for step in whole.steps:
        conflicts.add_verdict(batch, verdict(step, 0.1))
    batch.write(history)


def follow(site, whole, meanwhile=lambda: None):
    """What was to be sent, what was reported, and the summary."""

    async def go():
        async with connected(site.url) as client:
            follower = Follower(client, Mock(), (told := []).append)
            new, _ = await follower.expect([whole])
            meanwhile()
            return new, told, await asyncio.wait_for(follower.follow(asyncio.sleep(0)), 30)

    return asyncio.run(go())


@pytest.mark.parametrize("other", [("u", "a", "b"), ("t", "a", "c"), ("t", "a"), ("t", *"abc")])
def test_a_different_run_under_a_known_id_is_reported_and_not_sent(site, other):
    record(site.history, run("known", "t", "a", "b"))
    new, (told,), summary = follow(site, run("known", *other))
    assert not new and "a different run under the run_id 'known'" in told
    assert (summary.runs, summary.already_in_history) == (0, 0)


def test_a_copy_is_known_as_one_although_history_has_it_masked(site):
    whole = run("masked", "Write to ada@example.com", "plain", "Dear ada@example.com")
    record(site.history, whole, Mask(["emails"]))
    new, told, summary = follow(site, whole)
    assert (new, told, summary.already_in_history) == ([], [], 1)


def test_a_run_that_the_recorder_refuses_is_not_waited_for(site):
    ours = run("raced", "ours", "a", "b")
    _, (told,), _ = follow(
        site, ours, lambda: [record(site.history, one) for one in (run("raced", "t", "a"), ours)]
    )
    assert "dead-letters list" in told


def test_a_token_for_one_fleet_can_tell_too(site, tmp_path, monkeypatch):
    monkeypatch.setenv("FOREWARN_TOKEN", issue(tmp_path / "t.toml", "ci", "read", "default"))
    record(site.history, run("scoped", "t", "a"))
    with serving(site.history, site.store, tokens=tmp_path / "t.toml") as guarded:
        assert follow(guarded, run("scoped", "t", "a"))[2].already_in_history == 1
        assert follow(guarded, run("scoped", "t", "b"))[1]


def test_a_stop_with_no_alarm_answers_none(site):
    step = event("step", "stopped", step=0)
    write(site.history, step, raised := alarm(step), answer(alarm(step, "stop"), "stop"))

    async def counts():
        async with connected(site.url) as client:
            (tally,) = (await read_tallies(client, [("default", "stopped", 0)])).values()
        return tally.interventions, tally.answered

    assert asyncio.run(counts()) == (1, 0)
    write(site.history, answer(raised, "none"))
    assert asyncio.run(counts()) == (2, 1)
