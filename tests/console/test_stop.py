"""Stopping a run with no alarm: the route, the command, and what history and the page show."""

import json

import pytest

from forewarn.history.pauses import open_pauses
from forewarn.schemas.events import Decision
from forewarn.streams.asks import Reply
from forewarn.streams.kafka.broker import BrokerUnavailable
from tests.console.test_pages import words
from tests.support.commands import command
from tests.support.runs import event
from tests.support.site import Worker, alarm, answer, bearing, issue, serving, write


@pytest.fixture
def worker(site):
    with serving(site.history, site.store, replies=(worker := Worker())) as worker.site:
        yield worker


def stop_of(step, state="requested", **fields):
    return answer(alarm(step, "stop"), "stop", state, **fields)


@pytest.mark.parametrize(
    ("reply", "status", "told"),
    [
        (Reply(alarm_id="given"), 200, '{"alarm_id":"given"}'),
        (Reply(refusal="unknown", unknown_run=True), 404, "unknown"),
        (Reply(refusal="it has ended"), 409, "it has ended"),
        (Reply(), 503, "upgrade"),
        (BrokerUnavailable("no answer"), 503, "may yet take effect"),
    ],
)
def test_the_route_tells_what_the_worker_said(worker, reply, status, told):
    worker.reply = reply
    response = worker.site.client.post("/v1/runs/a/stop/b/stop")
    assert response.status_code == status and told in response.text
    assert worker.asked == [Decision(run_id="a/stop/b", action="stop")]


def test_a_bad_request_reaches_no_worker(worker):
    post = worker.site.client.post
    for path in (f"{'r' * 257}/stop", "r/stop?fleet=a/b"):
        assert post(f"/v1/runs/{path}").status_code == 400
    for body in (b"{", b"[]", b'{"by": 1}'):
        assert post("/v1/runs/r/stop", content=body).status_code == 400
    assert not worker.asked
    assert "no run 'r/stop'" in worker.site.page("/v1/runs/r/stop", 404)


def test_a_token_signs_its_stop_and_stays_in_its_fleets(site, tmp_path):
    tokens, worker = tmp_path / "tokens.toml", Worker()
    lead, reader = issue(tokens, "lead", "decide", "mine"), issue(tokens, "reader", "read")
    write(site.history, event("start", "seen"))
    with serving(site.history, site.store, tokens=tokens, replies=worker) as guarded:
        for secret, fleet, status in [(lead, "", 403), (reader, "mine", 403), (lead, "mine", 200)]:
            path, body = f"/v1/runs/r/stop?fleet={fleet}", {"by": "ada", "reason": "why"}
            assert (
                guarded.client.post(path, json=body, headers=bearing(secret)).status_code == status
            )
        page = guarded.client.get("/run?id=seen", headers=bearing(reader))
        assert page.status_code == 200 and "data-action" not in page.text
    assert [(d.fleet, d.by, d.reason) for d in worker.asked] == [("mine", "lead/ada", "why")]


@pytest.mark.parametrize("run_id", ["..", "stop", "a/../b?c#d&e=%41+ é\n"])
def test_the_command_stops_a_run_of_any_name(worker, run_id):
    flags = ("--fleet", "a&b c", "--by", "ada", "--url", worker.site.url, "--json")
    told = json.loads(command("decide", "--run", run_id, "stop", *flags).stdout)
    assert (told["alarm_id"], told["run_id"]) == ("given", run_id)
    assert worker.asked == [Decision(fleet="a&b c", run_id=run_id, action="stop", by="ada")]


def test_the_command_stops_nothing_unless_it_is_told_to(worker):
    for arguments in (["--run", "r"], ["--run", "r", "resume"], ["--run", "r", "id", "stop"]):
        command("decide", *arguments, "--url", worker.site.url, status=1)
    assert not worker.asked


def test_a_resumed_run_can_be_stopped_and_its_page_then_shows_that(site):
    raised = alarm(step := event("step", "resumed", step=0))
    write(site.history, step, raised, answer(raised, "pause"), answer(raised, "resume"))
    assert 'data-run="resumed"' in site.page("/run", id="resumed")
    assert 'data-run="resumed"' in site.page("/alarms")
    write(site.history, stop_of(step, by="ada", reason="<i>enough</i>"))
    page = site.page("/run", id="resumed")
    assert "data-action" not in page and "<i>" not in page
    assert "Stop requested by ada" in words(page) and "<i>enough</i>" in words(page)
    write(site.history, stop_of(step, "enforced"))
    assert "Stopped by ada" in words(site.page("/run", id="resumed"))


def test_a_run_is_open_until_its_latest_attempt_ends_whatever_shadow_would_do(site):
    step = event("step", "twice", step=0, attempt=1)
    write(site.history, event("end", "twice"), step, stop_of(step, mode="shadow"))
    assert "data-action" in site.page("/run", id="twice", attempt=0)
    write(site.history, event("end", "twice", attempt=1))
    assert "data-action" not in site.page("/run", id="twice")


def test_a_pause_shows_on_later_attempts_and_a_stop_there_ends_it(site):
    def waiting():
        return "later" in [pause.run_id for pause in open_pauses(site.history)]

    first, second = (event("step", "later", step=0, attempt=n) for n in (0, 1))
    write(site.history, first, second, raised := alarm(first), answer(raised, "pause"))
    assert waiting() and "is paused" in words(site.page("/run", id="later"))
    write(site.history, stop_of(second))
    assert not waiting()
    assert "in attempt 1" in words(site.page("/run", id="later", attempt=0))
