import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
from prometheus_client import REGISTRY
from standardwebhooks.webhooks import Webhook

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.records import Notice
from forewarn.streams import notices
from forewarn.streams.kafka import broker as brokers
from forewarn.streams.webhooks import post, role, sender
from forewarn.streams.webhooks.endpoint import Endpoint
from infra.kafka.local import free_port
from tests.support.processes import eventually, fresh_prefix
from tests.support.topics import produce, read_topic
from tests.support.webhooks import SECRET, TOKEN, intervention, receiver


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(role, "RELOAD_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0.01)


def to(server, **fields):
    return Endpoint(url=getattr(server, "url", server), secret=SECRET, **fields)


@contextlib.contextmanager
def running(broker, endpoints):
    webhooks = role.Webhooks(broker, lambda: dict(endpoints))
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(webhooks.run)
        try:
            yield webhooks
        finally:
            webhooks.stop()
            job.result(30)


def send(broker, *records):
    records = [intervention(r) if isinstance(r, str) else r for r in records]
    produce(broker.servers, broker.topics.interventions, records)


def dead_letters(broker):
    topic = broker.topics.dead_letters
    return [json.loads(value) for _, value in read_topic(broker.servers, topic)]


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"forewarn_webhook_{name}", labels)


def test_posts_are_signed_and_retried_in_order_whatever_another_endpoint_does(broker):
    with (
        receiver(500, (429, {"Retry-After": "1"}), (503, {"Retry-After": "soon"})) as flaky,
        receiver("hang") as stuck,
    ):
        send(broker, "before")
        endpoints = {"flaky": to(flaky), "stuck": to(stuck)}
        with running(broker, endpoints) as webhooks:
            send(broker, "a", (b"f/r", b"{oops"), intervention("quiet", action="none"), "b")
            eventually(lambda: "b" in flaky.names())
            assert (stuck.names(), webhooks.fault) == (["a"], None)
            stuck.released.set()
    assert flaky.names() == ["a", "a", "a", "a", "b"]
    assert flaky.posts[2].at - flaky.posts[1].at >= 1
    for each in flaky.posts:
        assert Webhook(SECRET).verify(each.body, each.headers)["type"] == "intervention.requested"
    assert len({each.headers["webhook-id"] for each in flaky.posts}) == 2
    assert metric("posts_total", endpoint="flaky", result="failed") == 3


def test_what_cannot_be_posted_is_a_dead_letter_for_each_endpoint(broker, monkeypatch, caplog):
    monkeypatch.setattr(sender, "RETRY_SECONDS", 0.3)
    monkeypatch.setattr(sender, "LONGEST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(post, "POST_SECONDS", 1)
    with (
        receiver() as elsewhere,
        receiver((307, {"Location": elsewhere.url})) as moved,
        receiver(410) as gone,
        receiver(then=(503, {"Retry-After": "9" * 400})) as busy,
        receiver(then="hang") as silent,
    ):
        causes = {
            "moved": (moved, "307, and redirects are not followed"),
            "gone": (gone, "it answered 410"),
            "busy": (busy, "it answered 503"),
            "silent": (silent, "no answer within 1 s"),
            "closed": (f"http://127.0.0.1:{free_port()}/{TOKEN}", "Connection refused"),
            "plain": (elsewhere.url.replace("http", "https"), "cannot connect"),
        }
        with running(broker, {name: to(place) for name, (place, _) in causes.items()}):
            send(broker, "a")
            eventually(lambda: len(dead_letters(broker)) == len(causes))
            assert metric("failing", endpoint="gone") == 1
    letters = {letter["id"].rpartition("/")[2]: letter for letter in dead_letters(broker)}
    for name, (_, cause) in causes.items():
        assert f"the webhook {name} " in letters[name]["cause"]
        assert cause in letters[name]["cause"]
    assert (len(gone.posts), elsewhere.posts) == (1, [])
    assert "the webhook gone is failing" in caplog.text
    assert TOKEN not in f"{letters} {caplog.text}"


def test_endpoints_are_added_mended_and_removed_while_it_runs(broker):
    endpoints = {}
    later = {"Retry-After": formatdate(time.time() + 999)}
    with receiver(then=(503, later)) as wrong, receiver() as right, running(broker, endpoints):
        send(broker, "before")
        endpoints["late"] = to(wrong)
        eventually(lambda: metric("failing", endpoint="late") == 0)
        send(broker, "a")
        eventually(lambda: metric("failing", endpoint="late") == 1)
        time.sleep(0.2)  # our own back-off would have tried again by now
        endpoints["late"] = to(right)
        eventually(right.names, seconds=30)
        del endpoints["late"]
        eventually(lambda: metric("failing", endpoint="late") is None)
        send(broker, "after")
    assert (wrong.names(), right.names()) == (["a"], ["a"])


def test_what_a_stop_leaves_on_the_embedded_broker_is_posted_after_the_next_start(tmp_path):
    with receiver(200, then=(503, {"Retry-After": "60"})) as server:
        with brokers.embedded("t", tmp_path) as broker, running(broker, {"ops": to(server)}):
            send(broker, "posted", "retried", "waiting")
            eventually(lambda: "retried" in server.names())
        server.then = 200
        with brokers.embedded("t", tmp_path) as broker, running(broker, {"ops": to(server)}):
            eventually(lambda: "waiting" in server.names())
            assert dead_letters(broker) == []
    assert server.names() == ["posted", "retried", "retried", "waiting"]


def test_a_notice_reaches_only_the_endpoints_that_ask_for_it(broker):
    figures = {"budget": 0.05, "rate": 0.2, "low": 0.1, "high": 0.3, "runs": 90, "known": 60}
    scope = {"fleet": "<!here>", "agent_version": None, "bundle": "b", "of": "successful"}
    notice = Notice(
        id="n", time=datetime.now(UTC), state="over", number=1, days=7, **figures, **scope
    )
    with receiver() as usual, receiver() as asking, receiver() as slack:
        endpoints = {"usual": to(usual), "asking": to(asking, notices=True, actions=())}
        endpoints["slack"] = to(slack, notices=True, format="slack", states=())
        with running(broker, endpoints):
            notices.publish(broker, notice)
            send(broker, "a")
            eventually(lambda: usual.posts and asking.posts and slack.posts)
    assert usual.names() == ["a"]
    ((signed,), (message,)) = asking.posts, slack.posts
    assert Webhook(SECRET).verify(signed.body, signed.headers)["type"] == "drift.over"
    assert b"20.0% (10.0% to 30.0%)" in message.body and b"<!here>" not in message.body


def test_a_secret_that_is_not_set_stops_the_start(broker):
    endpoint = Endpoint(url="http://127.0.0.1/", secret_env="NO_SUCH_SECRET")
    with pytest.raises(ForewarnError, match=r"webhook ops .* NO_SUCH_SECRET is not set"):
        role.Webhooks(broker, lambda: {"ops": endpoint})


def test_on_apache_kafka_a_later_process_posts_what_an_earlier_one_did_not(kafka):
    broker = brokers.connect(kafka, fresh_prefix(), 2)
    with running(broker, {"at once": to(f"http://127.0.0.1:{free_port()}/")}):
        pass  # the new topic's partitions may have no leader yet
    send(broker, "before")
    with receiver(200, 400, then=(503, {"Retry-After": "60"})) as server:
        endpoints = {"ops": to(server)}
        with running(broker, endpoints):
            pass  # too short to join its group
        send(broker, "while down", "refused", "retried")
        with running(broker, endpoints):
            eventually(lambda: "retried" in server.names())
        server.then = 200
        with running(broker, endpoints):
            send(broker, "last")
            eventually(lambda: "last" in server.names())
    assert server.names() == ["while down", "refused", "retried", "retried", "last"]
    assert [letter["cause"][-3:] for letter in dead_letters(broker)] == ["400"]
